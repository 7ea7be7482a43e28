"""Finds the Python modules of a source tree that a wheel lacks."""

import ast
import os
import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wheel_check.formats import python_imports
from wheel_check.formats.modules import import_roots, module_path
from wheel_check.formats.python_imports import Import
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.formats.zip import Archive
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.source_layout import top_level_sources

_DECLARES_NAMESPACE = re.compile(rb"extend_path|declare_namespace")


@dataclass(frozen=True)
class MissingImport:
    """An import in the wheel of a module that only the source tree has."""

    file: str  # where the module would be installed, such as pkg/sub/__init__.py
    importer: str
    line: int


class SourceModules:
    """Compares a wheel's modules with those of its source tree. Modules go by their paths, such as pkg/sub."""

    def __init__(self, tree: Path, wheel: Wheel) -> None:
        self._wheel = wheel
        self._shipped = set(map(module_path, wheel.names)) - {""}
        self._folders = {folder for name in wheel.names for folder in _parents(installed_path(name))}
        self._tops = top_level_sources(tree, wheel)
        # The folders that are on sys.path when developers run the project from its source.
        self._bases = list(dict.fromkeys([*(top.parent for top in self._tops.values()), tree, tree / "src"]))
        self._scripts = {
            installed_path(member.name): member
            for member in wheel.members
            if member.name.endswith(".py") and member.name not in wheel.unreadable
        }

    def left_out(self) -> list[str]:
        """Return the Python files of the wheel's packages that it lacks, apart from tests."""
        paths = set(filter(None, map(self._missing_file, self._folders)))
        for root in import_roots(self._wheel):
            for folder in self._places(root):
                if (folder / "__init__.py").is_file():
                    paths |= {f"{root}/{file.relative_to(folder)}" for file in folder.rglob("*.py")}
        return sorted(path for path in paths if self._is_left_out(path))

    def packages_of_binaries(self) -> dict[str, str]:
        """Return the packages that have a binary in the wheel but lack their Python code, each with that binary."""
        packages: dict[str, str] = {}
        for name in self._wheel.binaries:
            path = installed_path(name)
            if not is_test_code(path):
                for folder in _parents(path):
                    holds_extension = name in self._wheel.extensions and folder == posixpath.dirname(path)
                    if self._missing_file(folder) or (holds_extension and self._lacks_all_modules(folder)):
                        packages.setdefault(folder, name)
        return packages

    def missing_imports(self) -> list[MissingImport]:
        """Return the first unguarded import of each missing module. Tests count only if other code imports them."""
        found: dict[str, MissingImport] = {}
        tests = {path for path in self._scripts if is_test_code(path.lower())}  # some projects write Tests/
        pending = sorted(self._scripts.keys() - tests, reverse=True)
        # Parsing every file would take longer than the rest of the audit.
        words = {os.fsencode(word) for word in [*self._unshipped_names(), *map(_test_like_part, tests)]}
        with Archive(self._wheel.path) as archive:
            while pending:
                path = pending.pop()
                source = archive.read(self._scripts[path])
                if not is_test_code(path.lower()) and words.isdisjoint(python_imports.imported_words(source)):
                    continue
                for each in python_imports.required_imports(python_imports.parse(source), path):
                    reached = tests & {f"{each.module}.py", f"{each.module}/__init__.py"}
                    tests -= reached
                    pending += reached
                    file = self._first_missing_file(each.module)
                    if file and not self._is_attribute(each, archive):
                        found.setdefault(file, MissingImport(file, self._scripts[path].name, each.line))
        return list(found.values())

    def _places(self, path: str) -> list[Path]:
        """Return the places in the source where the file or folder with this installed path may be."""
        top, _, rest = path.partition("/")
        if top in self._tops:
            return [self._tops[top] / rest]
        return [base / path for base in self._bases]

    def _is_left_out(self, path: str) -> bool:
        module = module_path(path)
        if not module or module in self._shipped or is_test_code(path):
            return False
        return not module.endswith("/__init__") or bool(self._missing_file(posixpath.dirname(module)))

    def _lacks_all_modules(self, folder: str) -> bool:
        """Return whether the source has modules with code in this folder, and the wheel has none of them."""
        files = {f"{folder}/{file.name}": file for place in self._places(folder) for file in place.glob("*.py")}
        if any(module_path(path) in self._shipped for path in files):
            return False
        return any(_has_code(file) for path, file in files.items() if not is_test_code(path))

    def _first_missing_file(self, module: str) -> str:
        """Return the first file that an import of this module runs in the source and misses in the wheel, or ""."""
        if not module_path(f"{module}.py") or module.partition("/")[0] in sys.stdlib_module_names:
            return ""
        for step in [*_parents(module), module]:
            if step in self._shipped:
                return ""  # a plain module, which has no submodules
            if file := self._missing_file(step):
                return file
        return ""

    def _missing_file(self, module: str) -> str:
        """Return the file that defines this module or package in the source, if the wheel lacks it."""
        if module in self._shipped or f"{module}/__init__" in self._shipped:
            return ""
        for place in self._places(module):
            init = place / "__init__.py"
            # A folder of the wheel is importable without it, so there it matters only if it does something.
            if os.path.isfile(init) and (module not in self._folders or _has_code(init)):  # noqa: PTH113
                return f"{module}/__init__.py"
            for suffix in (".py", ".pyx"):
                if os.path.isfile(f"{place}{suffix}"):  # noqa: PTH113  # unlike pathlib, it accepts too long a name
                    return module + suffix
        return ""

    def _is_attribute(self, each: Import, archive: Archive) -> bool:
        """Return whether `from pkg import name` gets a name that the package's __init__.py defines."""
        package, _, name = each.module.rpartition("/")
        init = self._scripts.get(f"{package}/__init__.py")
        if not each.may_be_attribute or not init:
            return False
        return name in python_imports.bound_names(python_imports.parse(archive.read(init)), package)

    def _unshipped_names(self) -> Iterator[str]:
        """Yield the names beside the wheel's own that it lacks. An import of a missing module has one of them."""
        for folder in ["", *self._folders]:
            for place in self._places(folder):
                if place.is_dir():
                    for entry in place.iterdir():
                        name = entry.name.partition(".")[0]
                        module = posixpath.join(folder, name)
                        if entry.suffix in ("", ".py", ".pyx") and self._shipped.isdisjoint(
                            [module, f"{module}/__init__"]
                        ):
                            yield name


def _parents(path: str) -> list[str]:
    """Return the folders above an installed path, outermost first, as far as their names can be imported."""
    folders = []
    parts = path.split("/")[:-1]
    for depth, part in enumerate(parts, 1):
        if not part.isidentifier():
            break
        folders.append("/".join(parts[:depth]))
    return folders


def _test_like_part(path: str) -> str:
    """Return the outermost name that makes this path test code. An import of it from other code has that name."""
    for folder in _parents(path):
        if is_test_code(f"{folder.lower()}/"):
            return posixpath.basename(folder)
    return posixpath.basename(path).removesuffix(".py")


def _has_code(file: Path) -> bool:
    """Return whether a file has more than a docstring or the declaration of a namespace package."""
    if not file.is_file() or _DECLARES_NAMESPACE.search(source := file.read_bytes()):
        return False
    statements = python_imports.parse(source).body
    return any(not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)) for each in statements)
