"""Chooses the old nightlies that `publish.keep` removes. Any doubt keeps a file."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from packaging.version import Version

from wheel_check.formats.release_files import release_of, variant_of, wheel_names


def expired(channels: Mapping[str, str], keep: int, uploaded: Collection[str]) -> set[str]:
    """Return the files of all but the newest `keep` nightly versions, for each local label among the `uploaded` files.

    `channels` has one project's files in the order of publishing, each with the channel that it was published in, if
    that is known. Other labels are left alone: their variant may have failed for a while, or have another `keep`.
    The uploaded versions stay, and so does the last wheel for each Python and platform.
    """
    files: dict[Version, list[str]] = defaultdict(list)
    for name in channels:
        if release := release_of(name):
            files[release[1]].append(name)
    ours = {release[1] for name in uploaded if (release := release_of(name))}
    nightlies = [version for version, names in files.items() if all(_is_nightly(version, channels[n]) for n in names)]
    old: set[str] = set()
    for variant in set(map(variant_of, ours)):
        # A commit's hash has no order, so versions that differ only in their label stay in the order of publishing.
        versions = sorted((version for version in nightlies if variant_of(version) == variant), key=_public)
        needed = _last_for_each_machine(name for version in versions for name in files[version])
        old.update(name for version in set(versions[:-keep]) - ours for name in files[version] if name not in needed)
    return old


def _last_for_each_machine(files: Iterable[str]) -> set[str]:
    """Return the wheels that no later one can stand in for, since it is for another Python or platform."""
    last = {wheel.tags: (position, wheel) for position, wheel in enumerate(wheel_names(files))}.values()
    return {
        wheel.file
        for position, wheel in last
        if not any(later > position and wheel.competes_with(other) for later, other in last)
    }


def _is_nightly(version: Version, channel: str) -> bool:
    """Return whether a file is a nightly. A calendar version looks like a stable one, so only its channel can tell."""
    if channel in ("stable", "rc"):
        return False
    is_rc = version.pre is not None and version.pre[0] == "rc"
    return version.is_devrelease or (channel == "nightly" and not is_rc)


def _public(version: Version) -> Version:
    return Version(version.public)
