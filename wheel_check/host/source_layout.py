"""Relates what a wheel installs to the folders of its source tree."""

import os
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.modules import import_roots
from wheel_check.formats.wheel import Wheel, installed_path

_NEVER_SOURCE = {"build", "dist", "node_modules", "__pycache__", "tests", "test"}
_RENAMED_FOLDERS = ("src", "python", "lib")  # as with package_dir={"pkg": "src"}
_DEEPEST = 4


def source_copies(tree: Path, wheel: Wheel) -> dict[Path, str]:
    """Return the packages and modules in the tree that the wheel was made from, with their installed paths."""
    installed = set(map(installed_path, wheel.names))
    roots = [root for root in import_roots(wheel) if root not in _NEVER_SOURCE]
    copies = {}
    for base in _import_bases(tree):
        for root in roots:
            if f"{root}.py" in installed and (base / f"{root}.py").is_file():
                copies[base / f"{root}.py"] = f"{root}.py"
            elif (base / root / "__init__.py").is_file():
                copies[base / root] = root
    return copies


def _import_bases(tree: Path) -> Iterator[Path]:
    """Yield the folders that could be on sys.path: the tree, src, python, lib and the like."""
    for folder, children, files in os.walk(tree):
        depth = len(Path(folder).relative_to(tree).parts)
        if depth and ("__init__.py" in files or "pyvenv.cfg" in files) and Path(folder).name != "src":
            children.clear()
            continue
        yield Path(folder)
        children[:] = [c for c in children if depth < _DEEPEST and c not in _NEVER_SOURCE and c[0] != "."]


def top_level_sources(tree: Path, wheel: Wheel) -> dict[str, Path]:
    """Return, for each top-level package of the wheel, the folder of the tree that it was most likely made from."""
    scripts: dict[str, list[str]] = {}  # a top-level folder -> the Python files in it
    for path in map(installed_path, wheel.names):
        top, _, rest = path.partition("/")
        if rest and top.isidentifier():
            files = scripts.setdefault(top, [])
            if rest.endswith(".py"):
                files.append(rest)
    bases = sorted(_import_bases(tree), key=lambda base: (len(base.parts), base))
    sources = {}
    for top, files in scripts.items():
        folders = [base / top for base in bases if os.path.isdir(base / top)]  # noqa: PTH112  # never raises
        renamed = [tree / name for name in _RENAMED_FOLDERS if _has_all(tree / name, files)]
        if candidates := folders + renamed:
            sources[top] = _most_alike(candidates, files) if len(candidates) > 1 else candidates[0]
    return sources


def _has_all(folder: Path, files: list[str]) -> bool:
    return "__init__.py" in files and all(os.path.isfile(folder / file) for file in files)  # noqa: PTH113


def _most_alike(folders: list[Path], files: list[str]) -> Path:
    """Return the first of the folders that have most of these files. A package wins over a plain folder."""
    return max(folders, key=lambda folder: (_count_present(folder, files), (folder / "__init__.py").is_file()))


def _count_present(folder: Path, files: list[str]) -> int:
    return sum(os.path.isfile(folder / file) for file in files)  # noqa: PTH113  # never raises
