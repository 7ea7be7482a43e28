"""Chooses the old nightlies that `publish.keep` removes. Any doubt keeps a file."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from packaging.version import Version

from wheel_check.stages.publish.rules import release_of

# What changes from night to night in a local label: a commit's hash, a time or a date.
_CHANGING_PART = re.compile(r"(?<![^.])20\d\d\.\d\d?\.\d\d?(?![^.])|(?<![^.])[0-9a-f]{7,}(?![^.])|g[0-9a-f]{7,}|\d{8,}")


def expired(channels: Mapping[str, str], keep: int, uploaded: Collection[str]) -> set[str]:
    """Return the files of all but the newest `keep` nightly versions, for each local label among the `uploaded` files.

    `channels` has one project's files in the order of publishing, each with the channel that it was published in, if
    that is known. Other labels are left alone: their variant may have failed for a while, or have another `keep`.
    The uploaded versions stay.
    """
    files: dict[Version, list[str]] = defaultdict(list)
    for name in channels:
        if release := release_of(name):
            files[release[1]].append(name)
    ours = {release[1] for name in uploaded if (release := release_of(name))}
    nightlies = [version for version, names in files.items() if all(_is_nightly(version, channels[n]) for n in names)]
    old: set[Version] = set()
    for label in set(map(_label, ours)):
        # A commit's hash has no order, so versions that differ only in their label stay in the order of publishing.
        old.update(sorted((version for version in nightlies if _label(version) == label), key=_public)[:-keep])
    return {name for version in old - ours for name in files[version]}


def _label(version: Version) -> str:
    return _CHANGING_PART.sub("", version.local or "")


def _is_nightly(version: Version, channel: str) -> bool:
    """Return whether a file is a nightly. A calendar version looks like a stable one, so only its channel can tell."""
    if channel in ("stable", "rc"):
        return False
    is_rc = version.pre is not None and version.pre[0] == "rc"
    return version.is_devrelease or (channel == "nightly" and not is_rc)


def _public(version: Version) -> Version:
    return Version(version.public)
