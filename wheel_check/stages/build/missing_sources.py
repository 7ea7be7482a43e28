"""Finds the parts of the source that the checkout lacks, and that the build went without: submodules and LFS files."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wheel_check.formats.compile_command import Command
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.run.findings import Finding
from wheel_check.stages.build import rules
from wheel_check.stages.build.shipped import ShippedFiles
from wheel_check.util.text import join_truncated

_BUILD_FILES = ("setup.py", "setup.cfg", "MANIFEST.in", "CMakeLists.txt", "meson.build", "Cargo.toml", "build.rs")
_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*(oid sha256:[0-9a-f]{64})")
_POINTER_SIZES = range(120, 1024)


def check_submodules(
    submodules: Sequence[Path], tree: Path, wheels: Sequence[Wheel], commands: Sequence[Command]
) -> Iterator[Finding]:
    """Report the uninitialised submodules that the package or its build would have used. `tree` is the project."""
    empty = [folder for folder in submodules if not folder.is_dir() or not any(folder.iterdir())]
    if not empty:
        return  # a build can initialise them itself
    installed = {installed_path(name) for wheel in wheels for name in wheel.names}
    links = [file for file in _files_in(tree) if file.is_symlink()]
    include_folders = {folder for command in commands for folder in command.include_folders}
    for folder in empty:
        name = os.path.relpath(folder, tree)
        places = [folder, *(link for link in links if Path(os.path.realpath(link)).is_relative_to(folder))]
        if package := next(filter(None, (_shipped_package_of(place, tree, installed) for place in places)), ""):
            yield rules.EMPTY_SUBMODULE.at(name, f"it is not initialised, so {package} is shipped without it")
        elif any(each.is_relative_to(folder) for each in include_folders):
            message = "it is not initialised, but the compiler was told to look for headers there"
            yield rules.EMPTY_SUBMODULE.at(name, message, severity="warning")
        elif file := _build_file_that_names(folder, tree):
            message = f"it is not initialised, but {file.relative_to(tree)} uses it"
            yield rules.EMPTY_SUBMODULE.at(name, message, severity="warning")


def find_lfs_pointers(tree: Path) -> dict[str, bytes]:
    """Return the line with the object's hash for each Git LFS pointer in the project, by its relative path."""
    pointers = {}
    for file in _files_in(tree):
        with suppress(OSError):
            if (
                file.is_file()
                and file.stat().st_size in _POINTER_SIZES
                and (found := _POINTER.match(file.read_bytes()))
            ):
                pointers[str(file.relative_to(tree))] = found[1]
    return pointers


def check_embedded_pointers(pointers: dict[str, bytes], shipped: ShippedFiles) -> Iterator[Finding]:
    """Report the pointers that the build compiled into a binary, in the place of the data."""
    if not pointers:
        return
    for binary in shipped.binaries:
        with shipped.content(binary) as data:
            hashes = set(re.findall(rb"oid sha256:[0-9a-f]{64}", data))
        if embedded := [name for name, line in pointers.items() if line in hashes]:
            message = f"it has the Git LFS pointer of {join_truncated(embedded)} in it, instead of the data"
            yield rules.LFS_POINTER.at(binary, message)


def check_sdist_pointers(pointers: dict[str, bytes], sdist: str, members: Sequence[str]) -> Iterator[Finding]:
    """Report the pointers among an sdist's members. This is a warning, since the wheel may not need them."""
    inside = {member.partition("/")[2] for member in members}
    if names := sorted(inside.intersection(pointers)):
        message = f"it has Git LFS pointers instead of {join_truncated(names)}"
        yield rules.LFS_POINTER.at(sdist, message, severity="warning")


def _files_in(tree: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(tree):
        children[:] = sorted(child for child in children if child != ".git")
        linked_folders = [child for child in children if Path(folder, child).is_symlink()]
        yield from (Path(folder, name) for name in sorted(files + linked_folders))


def _shipped_package_of(place: Path, tree: Path, installed: set[str]) -> str:
    """Return the shipped package that `place` is in, or "" if it is in none or belongs to the package's tests."""
    for folder in place.parents:
        if folder == tree or not folder.is_relative_to(tree) or is_test_code(f"{place.relative_to(folder)}/"):
            return ""
        # The package is shipped if one of its modules is, under the whole path or the end of it (as with src/).
        parts = folder.relative_to(tree).parts
        packages = ["/".join(parts[start:]) for start in range(len(parts))]
        for module in folder.glob("*.py"):
            if package := next((each for each in packages if f"{each}/{module.name}" in installed), ""):
                return package
    return ""


def _build_file_that_names(folder: Path, tree: Path) -> Path | None:
    """Return a build script that names the folder: as one path, or in parts, as in `"third_party", "cutlass"`."""
    for parent in (*(each for each in folder.parents if each.is_relative_to(tree)), tree):
        parts = [part for part in Path(os.path.relpath(folder, parent)).parts if part != ".."]
        pattern = re.compile(r"(?<![\w-])" + r"""["'\s,/]+""".join(map(re.escape, parts)) + r"(?![\w-])")
        for file in filter(Path.is_file, (parent / name for name in _BUILD_FILES)):
            for line in file.read_text(errors="replace").splitlines():
                code = line.partition("#")[0]
                if pattern.search(code) and not re.search(r"prune|exclude", code):
                    return file
    return None
