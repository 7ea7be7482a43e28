"""Finds installed packages that put different bytes at one path. Installers overwrite such files silently."""

import posixpath
from collections.abc import Iterator, Sequence
from itertools import combinations

from packaging.utils import canonicalize_name

from wheel_check.formats.metadata import Metadata
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.installed_files import InstalledPackage
from wheel_check.host.library_names import is_library_name
from wheel_check.run.findings import Finding, Rule
from wheel_check.util.text import join_truncated

FILE_CONFLICT = Rule(
    "smoke-file-conflict",
    "error",
    "Two installed packages put different bytes at one path, so users get whichever is installed last. It is an "
    "error for code of the wheel itself, or for a library of two of its direct dependencies. Others get a warning.",
    "Give each package its own folder, or depend on only one of them.",
)
_STRAY_FOLDERS = ("docs/", "doc/", "examples/", "benchmarks/")


def check_file_conflicts(metadata: Metadata, packages: Sequence[InstalledPackage]) -> Iterator[Finding]:
    """Yield one finding for each pair of packages that overwrite each other's files."""
    for first, second in combinations(packages, 2):
        if first.is_from_host and second.is_from_host:
            continue  # that is the image's own fault, and no user gets it
        shared = first.hashes.keys() & second.hashes.keys()
        paths = [path for path in shared if _differ(first.hashes[path], second.hashes[path])]
        if not paths:
            continue
        names = {first.name, second.name}
        serious = set()
        if canonicalize_name(metadata.name) in names:
            serious = {path for path in paths if _is_code(path) and not _is_namespace_stub(path, shared, first, second)}
        elif names <= metadata.required:
            serious = {path for path in paths if is_library_name(posixpath.basename(path))}
        paths.sort(key=lambda path: (path not in serious, path))
        message = f"{first.name} and {second.name} install different files at {join_truncated(paths, 3)}"
        yield FILE_CONFLICT.at(paths[0], message, severity="error" if serious else "warning")


def _differ(first: str, second: str) -> bool:
    """Return whether two hashes from RECORD files show that the bytes differ."""
    are_comparable = bool(first) and first.partition("=")[0] == second.partition("=")[0]
    return are_comparable and first.rstrip("=") != second.rstrip("=")


def _is_code(path: str) -> bool:
    if is_test_code(path) or path.startswith(_STRAY_FOLDERS):
        return False
    return path.endswith((".py", ".pth")) or is_library_name(posixpath.basename(path)) or "/bin/" in path


def _is_namespace_stub(path: str, shared: set[str], *packages: InstalledPackage) -> bool:
    """Return whether this is the __init__.py of a folder in which each package has only subpackages of its own."""
    folder, name = posixpath.split(path)
    if name != "__init__.py":
        return False
    for package in packages:
        own = [file for file in package.hashes if file.startswith(f"{folder}/") and file not in shared]
        depths = {file.removeprefix(f"{folder}/").count("/") for file in own if file.endswith((".py", ".so"))}
        if not depths or 0 in depths:
            return False
    return True
