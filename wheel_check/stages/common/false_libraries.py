"""Finds the members that are named like shared libraries, and are something else."""

import posixpath
import re
from collections.abc import Iterator

from wheel_check.formats.elf import CPU_NAMES
from wheel_check.formats.file_kinds import FileKind, is_extension_name, is_library_name
from wheel_check.formats.platforms import linux_platforms
from wheel_check.formats.wheel import Wheel
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.run.findings import Finding
from wheel_check.stages.common import binary_rules

LFS_REMEDY = "Run `git lfs pull` before the build. With actions/checkout, set `lfs: true`."
_NOT_A_LIBRARY_HINT = "Ship the real library under this name, or leave the file out. A wheel cannot hold links."
_NAMES_OTHER_SYSTEM = re.compile(r"darwin|mac|osx|win(dows|32|64)", re.IGNORECASE)


def check_false_libraries(wheel: Wheel) -> Iterator[Finding]:
    """Yield an error for each such member, if the wheel can be installed on Linux."""
    if linux_platforms(wheel) or "any" in wheel.platforms:
        for name, actually in _false_libraries(wheel):
            hint = LFS_REMEDY if name in wheel.lfs_pointers else _NOT_A_LIBRARY_HINT
            yield binary_rules.DAMAGED.at(name, f"it is named like a shared library, but is {actually}", hint=hint)


def _false_libraries(wheel: Wheel) -> Iterator[tuple[str, str]]:
    """Yield each member that is named like a library and is not one, with what it is instead."""
    needed = {library for elf in wheel.binaries.values() for library in elf.needed}
    for name, kind in wheel.not_elf.items():
        if posixpath.basename(name) in needed or not _has_other_purpose(wheel, name, kind):
            yield name, kind.value
    for name, elf in wheel.binaries.items():
        if not is_library_name(name) or elf.cpu not in CPU_NAMES or elf.damage or is_test_code(name):
            continue
        if elf.is_program:
            yield name, "a program, which the loader refuses to open as a library"
        elif not elf.is_loadable and "debug" not in name:
            yield name, "an object file, or only the debug information of a library"


def _has_other_purpose(wheel: Wheel, name: str, kind: FileKind) -> bool:
    """Return whether a file that no binary needs is evidently not meant to be loaded on Linux."""
    if name.endswith(".pyd"):
        return True
    if kind is FileKind.OTHER_SYSTEM:
        return "any" in wheel.platforms or _NAMES_OTHER_SYSTEM.search(name) is not None
    if is_extension_name(name):
        return False
    if kind is FileKind.LINKER_SCRIPT:
        return _is_alias_for_linking(wheel, name)
    is_manual_page = re.search(r"(^|/)man\d/", name) is not None  # ld.so.8
    return is_manual_page or is_test_code(name)


def _is_alias_for_linking(wheel: Wheel, name: str) -> bool:
    """Return whether a linker script only lets `-lfoo` find libfoo.so.1. Wheels do that because they have no links."""
    file = posixpath.basename(name)
    if not (file.startswith("lib") and file.endswith(".so")) or file in wheel.named_in_loaders:
        return False
    shipped = {posixpath.basename(member) for member in wheel.names if member != name}
    return not shipped.isdisjoint(wheel.linker_scripts[name])
