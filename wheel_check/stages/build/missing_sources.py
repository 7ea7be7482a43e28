"""Finds the parts of the source that the checkout lacks, and that the build went without: submodules and LFS files."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheel_check.config.project import Project
from wheel_check.formats.compile_command import Command
from wheel_check.formats.sdist import Sdist
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.snapshot import Snapshot
from wheel_check.host.source_layout import top_level_sources
from wheel_check.run.findings import Finding
from wheel_check.stages.build import rules
from wheel_check.stages.build.shipped import ShippedFiles
from wheel_check.util.files import entries_below
from wheel_check.util.text import join_truncated

_BUILD_SCRIPTS = ("setup.py", "MANIFEST.in", "CMakeLists.txt", "cmake/*.cmake", "meson.build", "Cargo.toml", "build.rs")
_BACKEND_TABLES = ("setuptools", "scikit-build", "hatch", "meson-python", "maturin", "flit", "poetry")
_LEAVES_OUT = re.compile("prune|exclude")
_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*(oid sha256:[0-9a-f]{64})")
_POINTER_SIZES = range(120, 1024)


class CompilerFolders(NamedTuple):
    """The folders in which the compiler looked for headers, and those that had the files that it compiled."""

    include: Collection[Path] = ()
    source: Collection[Path] = ()


def compiler_folders(commands: Sequence[Command], built_in: Path, project: Path) -> CompilerFolders:
    """Return the folders that the commands used, as paths in `project`. `built_in` can be its unpacked sdist."""

    def in_project(path: Path) -> Path:
        return project / path.relative_to(built_in) if path.is_relative_to(built_in) else path

    include = {folder for command in commands for folder in command.include_folders}
    source = {file.parent for command in commands for file in command.sources}
    return CompilerFolders(set(map(in_project, include)), set(map(in_project, source)))


def check_submodules(copy: Snapshot, wheels: Sequence[Wheel], used: CompilerFolders) -> Iterator[Finding]:
    """Report the uninitialised submodules that the package or its build would have used."""
    # A build can initialise them itself.
    empty = [folder for folder in copy.empty_submodules if not folder.is_dir() or not any(folder.iterdir())]
    if not empty:
        return
    tree = copy.project
    packages = _shipped_packages(tree, wheels)
    links = sorted(Path(entry.path) for entry in entries_below(tree, skip=".git") if entry.is_symlink())
    for folder in empty:
        name = os.path.relpath(folder, tree)
        places = [folder, *(link for link in links if Path(os.path.realpath(link)).is_relative_to(folder))]
        if package := next(filter(None, (_package_of(place, tree, packages) for place in places)), ""):
            yield rules.EMPTY_SUBMODULE.at(name, f"it is not initialised, so {package} is shipped without it")
        elif sign := _sign_of_use(folder, tree, used):
            yield rules.EMPTY_SUBMODULE.at(name, f"it is not initialised, but {sign}", severity="warning")


def find_lfs_pointers(tree: Path) -> dict[str, bytes]:
    """Return the line with the object's hash for each Git LFS pointer in the project, by its relative path."""
    pointers = {}
    for entry in entries_below(tree, skip=".git"):
        with suppress(OSError):
            may_be_pointer = entry.is_file() and entry.stat().st_size in _POINTER_SIZES
            if may_be_pointer and (found := _POINTER.match(Path(entry.path).read_bytes())):
                pointers[os.path.relpath(entry.path, tree)] = found[1]
    return dict(sorted(pointers.items()))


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


def check_sdist_pointers(sdist: Sdist, unpacked: Path) -> Iterator[Finding]:
    """Report the pointers among an sdist's members. This is a warning, since the wheel may not need them."""
    inside = {member.partition("/")[2] for member in sdist.names}
    if names := sorted(inside.intersection(find_lfs_pointers(unpacked))):
        message = f"it has Git LFS pointers instead of {join_truncated(names)}"
        yield rules.LFS_POINTER.at(sdist.path.name, message, severity="warning")


def _shipped_packages(tree: Path, wheels: Sequence[Wheel]) -> dict[Path, str]:
    """Return the folders of the source that have a module in a wheel, each with its installed path."""
    packages = {}
    for wheel in wheels:
        sources = top_level_sources(tree, wheel)
        for path in map(installed_path, wheel.names):
            top, _, rest = path.partition("/")
            if top in sources and rest.endswith(".py") and (sources[top] / rest).exists():
                packages[(sources[top] / rest).parent] = path.rpartition("/")[0]
    return packages


def _package_of(place: Path, tree: Path, packages: dict[Path, str]) -> str:
    """Return the shipped package that `place` is in, or "" if it is in none or belongs to tests."""
    if is_test_code(f"{os.path.relpath(place, tree)}/"):
        return ""
    return next((packages[folder] for folder in place.parents if folder in packages), "")


def _sign_of_use(folder: Path, tree: Path, used: CompilerFolders) -> str:
    """Return why the build would probably have used a submodule, or "" if nothing suggests that."""
    if any(each.is_relative_to(folder) for each in used.include):
        return "the compiler was told to look for headers there"
    parents = [parent for parent in folder.parents if parent.is_relative_to(tree) and parent != tree]
    for parent in parents:
        if parent in used.source and not is_test_code(f"{folder.relative_to(parent)}/"):
            return f"it is among the sources in {parent.relative_to(tree)}"
    for parent in (*parents, tree):
        # A script can name it as one path, or in parts: "third_party", "cutlass".
        parts = [part for part in Path(os.path.relpath(folder, parent)).parts if part != ".."]
        pattern = re.compile(r"(?<![\w-])" + r"""["'\s,/]+""".join(map(re.escape, parts)) + r"(?![\w-])")
        for file in (file for name in _BUILD_SCRIPTS for file in sorted(parent.glob(name)) if file.is_file()):
            for line in file.read_text(errors="replace").splitlines():
                code = line.partition("#")[0]
                if pattern.search(code) and not _LEAVES_OUT.search(code):
                    return f"{file.relative_to(tree)} names it"
        if parent == tree and any(map(pattern.search, _backend_settings(Project(tree)))):
            return "pyproject.toml names it"
    return ""


def _backend_settings(project: Project) -> Iterator[str]:
    """Yield the texts in the build backends' tables of pyproject.toml, apart from lists of files to leave out."""
    values = [project.setting("tool", name) for name in _BACKEND_TABLES]  # grows during the loop
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            values += value
        elif isinstance(value, dict):
            values += (item for pair in value.items() if not _LEAVES_OUT.search(pair[0]) for item in pair)
