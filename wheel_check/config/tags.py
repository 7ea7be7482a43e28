"""Reads the versions out of git tags, and works out which tags are about this project."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

# A number without a v and without a dot, as in build-1234, is not a version.
_VERSION_START = re.compile(r"(?i)(?<![^-_/@=])(?=v\d|\d+\.\d)")
_GENERAL_WORDS = {"release", "releases", "rel", "version", "ver", "v", "stable", "rc", "tag", "tags", "python", "py"}


class VersionTag(NamedTuple):
    """A tag with a version in it. `owner` is the name before the version, as in `pkg-v1.2`, or ""."""

    name: str
    owner: str
    version: Version


def parse_tags(tags: Iterable[str]) -> list[VersionTag]:
    """Return the tags that have a version in them."""
    return [parsed for tag in tags if (parsed := _parse_tag(tag))]


def own_tags(tags: Collection[VersionTag], names: Iterable[str]) -> list[VersionTag]:
    """Return the tags with one of the project's names in them, or else those with no name."""
    owners = {_owner(name) for name in names} - {""}
    return [tag for tag in tags if tag.owner in owners] or [tag for tag in tags if not tag.owner]


def _parse_tag(tag: str) -> VersionTag | None:
    for start in _VERSION_START.finditer(tag):
        rest = tag[start.start() :]
        # What follows the version, as in v1.2-cu130, is dropped piece by piece.
        ends = [len(rest), *reversed([separator.start() for separator in re.finditer(r"[-_+/]", rest)])]
        for end in ends:
            with suppress(InvalidVersion):
                return VersionTag(tag, _owner(tag[: start.start()]), Version(Version(rest[:end]).public))
    return None


def _owner(text: str) -> str:
    return "-".join(word for word in re.findall(r"[a-z0-9]+", text.lower()) if word not in _GENERAL_WORDS)
