"""Parses the names of published files, and tells which wheels are for the same variant, Python and kind of machine."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from wheel_check.formats.policy import parse_platform

# A date such as 2027.1.2 or a commit's hash between dots, or anywhere git's short description or a time.
_COMMIT_OR_TIME = re.compile(r"(?<![^.])(20\d\d\.\d\d?\.\d\d?|(g|git|sha)?[0-9a-f]{7,})(?![^.])|g[0-9a-f]{7,}|\d{8,}")


class WheelName(NamedTuple):
    """The parts of a wheel's file name."""

    file: str
    project: str
    version: Version
    tags: frozenset[Tag]

    @property
    def variant(self) -> str:
        """The part of the local label that is the same in each release."""
        return variant_of(self.version)

    @property
    def systems(self) -> set[str]:
        """The platforms without their versions, such as manylinux_x86_64, win_amd64 or any."""
        platforms = {tag.platform: parse_platform(tag.platform) for tag in self.tags}
        return {
            f"{'musllinux' if linux.family == 'musllinux' else 'manylinux'}_{linux.cpu}"
            if linux
            else re.sub(r"^macosx_\d+_\d+", "macosx", tag)
            for tag, linux in platforms.items()
        }

    @property
    def pythons(self) -> set[str]:
        """The oldest Python for each tag, such as cp39, cp313t or py3."""
        return {
            tag.abi.rstrip("mu") if tag.abi.startswith("cp") else re.sub(r"^py2\d*", "py3", tag.interpreter)
            for tag in self.tags
        }

    def runs_on_python(self, python: str) -> bool:
        """Return whether the wheel's tags allow a Python that is written as in `pythons`."""
        own = {(tag.interpreter, tag.abi) for tag in self.tags}
        if not (found := re.fullmatch(r"(?:cp|py)3(\d+)(t?)", python)):
            return python in self.pythons or ("py3", "none") in own
        version, abi = (3, int(found[1])), f"cp3{found[1]}{found[2]}"
        allowed = (*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, f"cp3{found[1]}", ["any"]))
        return any((tag.interpreter, tag.abi) in own for tag in allowed)

    def runs_on_system(self, system: str) -> bool:
        """Return whether the wheel's tags allow a system that is written as in `systems`."""
        return not self.systems.isdisjoint(("any", system))

    def competes_with(self, other: "WheelName") -> bool:
        """Return whether some machine could install either of the two."""
        pairs = ((self, other), (other, self))
        share_python = any(one.runs_on_python(python) for one, two in pairs for python in two.pythons)
        return share_python and any(one.runs_on_system(system) for one, two in pairs for system in two.systems)


def variant_of(version: Version) -> str:
    """Return a version's local label without the commit, the date or the time."""
    return ".".join(filter(None, _COMMIT_OR_TIME.sub("", version.local or "").split(".")))


def release_of(file: str) -> tuple[str, Version] | None:
    """Return the project and version in a file name, or None if it does not parse."""
    try:
        return (parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[:2]
    except (InvalidWheelFilename, InvalidSdistFilename):
        return None


def wheel_names(files: Iterable[str]) -> list[WheelName]:
    """Return the parts of those file names that are a wheel's."""
    names = []
    for file in files:
        try:
            project, version, _, tags = parse_wheel_filename(file)
        except InvalidWheelFilename:
            continue
        names.append(WheelName(file, project, version, tags))
    return names


def last_release(wheel: WheelName, published: Iterable[WheelName]) -> list[WheelName]:
    """Return the wheels of the release that this wheel's users upgrade from, or [] if its variant has none.

    That is the highest version up to the wheel's own, and for a final version the highest final one. Only if there is
    none does a higher version or a pre-release count.
    """

    def rank(name: WheelName) -> tuple[bool, bool, Version]:
        public = Version(name.version.public)
        return public <= Version(wheel.version.public), wheel.version.is_prerelease or not public.is_prerelease, public

    same_variant = [name for name in published if name.variant == wheel.variant]
    best = max(map(rank, same_variant), default=None)
    return [name for name in same_variant if rank(name) == best]


def predecessor(wheel: WheelName, published: Iterable[WheelName]) -> WheelName | None:
    """Return the published wheel that this one replaces for its users, or None."""
    release = last_release(wheel, filter(wheel.competes_with, published))
    return max(release, key=lambda name: (name.pythons == wheel.pythons, name.systems == wheel.systems), default=None)
