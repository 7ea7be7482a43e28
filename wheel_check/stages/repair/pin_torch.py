"""Narrows the torch requirement of wheels to the versions that their binaries can load."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheel_check.formats import torch_abi
from wheel_check.formats.elf import Elf
from wheel_check.formats.metadata import Metadata, with_dynamic, with_requirements
from wheel_check.formats.policy import numbers
from wheel_check.formats.wheel import Wheel
from wheel_check.run.findings import Finding
from wheel_check.stages.repair import rules
from wheel_check.util.text import join_truncated


@dataclass(frozen=True)
class Pinned:
    """A finding about the torch requirement, and the new metadata if it must change."""

    finding: Finding
    metadata: bytes | None = None


class TorchPin:
    """The torch requirement for a set of wheels. `built_with` is the build's torch, or "" if that is unknown.

    Installers read the requirements of one file of a release and apply them to all. So if one wheel of a release needs
    the pin, all its wheels get it, whatever their Python.
    """

    def __init__(self, built_with: str) -> None:
        try:
            self._version: Version | None = Version(built_with)
        except InvalidVersion:
            self._version = None
        self._unstable: dict[tuple[str, str], str] = {}  # for each release, a binary that uses the unstable ABI

    def add(self, metadata: Metadata, binaries: Mapping[str, Elf]) -> None:
        """Take one wheel of the set into account. Add all of them before asking for changes."""
        if _torch_requirements(metadata):
            for member, elf in binaries.items():
                if torch_abi.unstable_symbol(elf):
                    self._unstable.setdefault(metadata.release, member)

    @property
    def is_needed(self) -> bool:
        """Whether some wheel uses the unstable ABI of a known torch."""
        return bool(self._unstable and self._version)

    def for_wheel(self, wheel: Wheel) -> Pinned | None:
        """Return the change to a wheel's METADATA, or None if its requirements are right."""
        binary = self._unstable.get(wheel.metadata.release)
        if not binary:
            return None
        if not self._version:
            if not any(map(torch_abi.accepts_several_minors, _torch_requirements(wheel.metadata))):
                return None
            message = "the torch that it was built with is unknown, so the torch requirement stays as it is"
            return Pinned(rules.TORCH_UNKNOWN.at(binary, message))
        changes = self._changes(wheel.metadata)
        if not changes:
            return None
        described = join_truncated(f"'{old}' is now '{new}'" for old, new in changes.items())
        message = f"{described}, because {binary} uses the C++ ABI of torch {self._version}"
        finding = rules.PINNED_TORCH.at(f"{wheel.dist_info}/METADATA", message)
        return Pinned(finding, with_requirements(wheel.texts["METADATA"], changes))

    def for_sdist(self, name: str, pkg_info: bytes) -> Pinned | None:
        """Return the change to an sdist's PKG-INFO, or None if it needs none.

        The sdist can be compiled for any torch in the declared range, so that range stays. But PEP 643 lets a wheel's
        field differ from the sdist's only if the sdist marks it as dynamic.
        """
        metadata = Metadata(pkg_info)
        changes = self._changes(metadata)
        if metadata.release not in self._unstable or not changes:
            return None
        changed = with_dynamic(pkg_info, "Requires-Dist")
        if numbers(metadata.raw.get("metadata_version", "")) >= (2, 6):
            # Since PEP 808, a wheel may add lines to a dynamic field, but must keep those that the sdist has.
            changed = with_requirements(changed, dict.fromkeys(changes))
        if changed == pkg_info:
            return None
        message = "Requires-Dist is now marked as dynamic, because the wheel's torch requirement is narrower"
        return Pinned(rules.PINNED_TORCH.at(name, message), changed)

    def _changes(self, metadata: Metadata) -> dict[Requirement, Requirement]:
        changes = {}
        for requirement in _torch_requirements(metadata):
            if self._version and (narrow := torch_abi.narrowed(requirement, self._version)):
                changes[requirement] = narrow
        return changes


def _torch_requirements(metadata: Metadata) -> list[Requirement]:
    on_torch = [each for each in metadata.requirements if canonicalize_name(each.name) == "torch"]
    return [each for each in on_torch if torch_abi.can_apply_on_linux(each, metadata.extras)]
