"""Checks for members that are not what their names say, or that point at the build machine."""

from collections.abc import Iterator

from wheel_check.formats.wheel import Wheel
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.common.false_libraries import LFS_REMEDY, check_false_libraries

LFS_POINTER = Rule(
    "archive-lfs-pointer",
    "error",
    "A member is a Git LFS pointer, not the file that it stands for. In a folder of tests it is a warning.",
    LFS_REMEDY,
)
BUILD_PATH = Rule(
    "archive-build-path",
    "warning",
    "A CMake, pkg-config, Python or other text file names a folder that exists only during the build.",
    "Write the path relative to the file: with ${CMAKE_CURRENT_LIST_DIR}, ${pcfiledir} or __file__.",
)


def check(wheel: Wheel) -> Iterator[Finding]:
    """Report LFS pointers, files that only look like libraries, and paths of the build machine."""
    false_libraries = {finding.where: finding for finding in check_false_libraries(wheel)}
    for name in wheel.lfs_pointers:
        if name not in false_libraries:
            severity = "warning" if is_test_code(name) else LFS_POINTER.severity
            yield LFS_POINTER.at(name, f"{name} is a Git LFS pointer, not the real file", severity=severity)
    yield from false_libraries.values()
    for name, path in wheel.build_paths.items():
        if not is_test_code(name) and not name.startswith(f"{wheel.dist_info}/"):
            yield BUILD_PATH.at(name, f"it names {path}, which users will not have")
