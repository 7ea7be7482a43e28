"""Compares the files of a run with what a destination has."""

from collections.abc import Collection, Iterator

from wheel_check.formats.release_files import release_of
from wheel_check.run.findings import Finding
from wheel_check.run.record import Artifact
from wheel_check.stages.publish import rules
from wheel_check.stages.publish.destination import LONG, Destination, Timeouts


def listed_for(
    destination: Destination, names: Collection[str], timeouts: Timeouts = LONG
) -> dict[str, dict[str, str]]:
    """Return, for each of these file names, the names and hashes of all published files of its project.

    A published file with one of these names is downloaded and hashed if the index gives no hash.
    """
    projects = {name: release[0] for name in names if (release := release_of(name))}
    pages: dict[str, dict[str, str]] = {}
    for project in set(projects.values()):
        pages[project] = {
            name: destination.sha256(link, timeouts) if name in names and not link.sha256 else link.sha256
            for name, link in destination.files(project, timeouts).items()
        }
    return {name: pages.get(projects.get(name, ""), {}) for name in names}


def compare(
    destination: Destination, files: list[Artifact], channel: str, timeouts: Timeouts = LONG
) -> Iterator[Finding]:
    """Report the files that the destination has already, with the same or other bytes."""
    listed = listed_for(destination, [file.name for file in files], timeouts)
    for file in files:
        yield from rules.check_against_index(file, listed[file.name], channel)
        if file.name not in listed[file.name] and (release := release_of(file.name)):
            stored = destination.unlisted_hash(release[0], file.name, timeouts)
            if stored and stored != file.sha256:
                yield rules.conflict(file.name, stored, file.sha256)
