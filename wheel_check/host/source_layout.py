"""Relates what a wheel installs to the folders of its source tree."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.modules import import_roots, module_path
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.formats.zip import Archive
from wheel_check.guest.code_kinds import is_test_code

_NEVER_SOURCE = {"build", "dist", "node_modules", "__pycache__", "tests", "test"}
_DEEPEST = 4


def source_copies(tree: Path, wheel: Wheel) -> dict[Path, str]:
    """Return the package folders and module files in the tree that the wheel was made from, with their installed paths."""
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


def missing_sources(tree: Path, wheel: Wheel) -> list[tuple[str, str]]:
    """Return the source files that the wheel lacks, each with a member that is sure to import it, or ""."""
    shipped = set(map(module_path, wheel.names))
    nearest: dict[str, Path] = {}
    for source, root in source_copies(tree, wheel).items():
        if source.is_dir() and len(source.parts) < len(nearest.setdefault(root, source).parts):
            nearest[root] = source
    missing = sorted(
        path
        for root, source in nearest.items()
        for file in source.rglob("*.py")
        if (module := module_path(path := f"{root}/{file.relative_to(source)}"))
        and module not in shipped
        and not is_test_code(path)
    )
    importers = _importers(wheel) if missing else {}
    return [(path, importers.get(path.removesuffix(".py").removesuffix("/__init__"), "")) for path in missing]


def _importers(wheel: Wheel) -> dict[str, str]:
    """Module path -> a member that imports it unconditionally, at its top level."""
    importers: dict[str, str] = {}
    with Archive(wheel.path) as archive:
        for member in archive.members:
            path = installed_path(member.name)
            if not path.endswith(".py") or is_test_code(path) or member.name in wheel.unreadable:
                continue
            try:
                statements = ast.parse(archive.read(member)).body
            except (SyntaxError, ValueError, RecursionError):
                continue
            for statement in statements:
                for module in _imported_by(statement, path):
                    importers.setdefault(module.replace(".", "/"), member.name)
    return importers


def _imported_by(statement: ast.stmt, path: str) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        package = path.split("/")[: -statement.level] if statement.level else []
        module = ".".join(filter(None, [*package, statement.module]))
        return [module, *(f"{module}.{alias.name}" for alias in statement.names)]
    return []
