"""Compares the files of a run with what an index has."""

from collections.abc import Iterator

from wheel_check.run.findings import Finding
from wheel_check.run.record import Artifact
from wheel_check.stages.publish import rules
from wheel_check.stages.publish.simple_index import Index


def listed_for(index: Index, files: list[Artifact], *, download: bool = False) -> dict[str, dict[str, str]]:
    """Return, for each file's name, the names and hashes of all files of its project on the index."""
    projects = {file.name: release[0] for file in files if (release := rules.release_of(file.name))}
    pages = {project: index.files(project, projects, download=download) for project in set(projects.values())}
    return {file.name: pages.get(projects.get(file.name, ""), {}) for file in files}


def compare(index: Index, files: list[Artifact], channel: str) -> Iterator[Finding]:
    """Report the files that the index has already, with the same or other bytes."""
    listed = listed_for(index, files)
    for file in files:
        yield from rules.check_against_index(file, listed[file.name], channel)
