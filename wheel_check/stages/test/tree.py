"""Prepares the copy of the project that the tests run in. Nothing is ever added to the installed wheel."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from wheel_check.formats.modules import import_roots
from wheel_check.formats.python_imports import imported_words
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.source_layout import source_copies, top_level_sources
from wheel_check.util.errors import UsageError
from wheel_check.util.files import make_parents, remove

_RESOURCE_PACKAGE = re.compile(rb"""\b(?:files|get_data|(?:read|open|resource)_\w+)\(\s*["']([\w.]+)["']""")
_SIGN_OF_TESTS = re.compile(rb"\bdef test\w*\((self)?\)|\bclass \w+\([^)]*Test|\bclass Test\w*\(|\bpytestmark\b")
_SIGN_OF_CHECKS = re.compile(rb"assert|pytest|unittest")  # `def test_statistic(a, b)` alone is no test


@dataclass(frozen=True)
class Tree:
    """A copy of the project, and how it relates to the installed wheel."""

    copy: Path  # of the whole repository
    project: Path
    start: Path  # where pytest starts
    sources: dict[str, Path]  # an installed package or module -> what it was made from
    shipped_tests: set[str]  # installed test files that the wheel's other code does not import

    def source_of(self, installed: str) -> Path | None:
        """Return the place in the project that a path below site-packages would be made from."""
        return _source_of(installed, self.sources)


def prepare_tree(copy: Path, project: Path, directory: str, wheel: Wheel, site: Path) -> Tree:
    """Replace each source file that the wheel ships with a link to the installed file.

    pytest and coverage then find the wheel's code under the names that it has in a checkout. Tests inside a package
    stay real files, so they find their data even if the wheel lacks it.
    """
    start = _start_folder(project, directory)
    sources = _find_sources(project, wheel)
    paths = [path for path in map(installed_path, wheel.names) if not path.startswith("../")]
    shipped_tests = _shipped_tests(paths, package_roots(wheel), site)
    ready: set[Path] = set()
    for path in paths:
        link = _source_of(path, sources)
        if link is None or (path in shipped_tests and link.is_file()) or not (site / path).is_file():
            continue
        if link.parent not in ready:
            _make_private(link.parent, copy)
            ready.add(link.parent)
        remove(link, inside=copy)
        link.symlink_to(site / path)
    return Tree(copy, project, start, sources, shipped_tests)


def _start_folder(project: Path, directory: str) -> Path:
    """Return the folder that `test.directory` names, with its links resolved as in a process's working folder."""
    real_project, start = os.path.realpath(project), Path(os.path.realpath(project / directory))
    if not start.is_relative_to(real_project):
        raise UsageError(f"test.directory: {directory} is not a relative path inside the project")
    if not start.is_dir():
        raise UsageError(f"test.directory: there is no folder {directory} in the project, or git ignores it")
    return project / start.relative_to(real_project)


def _find_sources(project: Path, wheel: Wheel) -> dict[str, Path]:
    """Return the source of each package and module, with the longer names first."""
    sources = {top: folder for top, folder in top_level_sources(project, wheel).items() if not is_test_code(f"{top}/")}
    nearest_first = sorted(source_copies(project, wheel).items(), key=lambda pair: len(pair[0].parts))
    for source, root in nearest_first:  # single modules, and the parts of a namespace that are in other folders
        known = _source_of(root, sources)
        if known is None or not known.exists():
            sources = {root: source} | sources
    return sources


def _source_of(path: str, sources: dict[str, Path]) -> Path | None:
    for installed, source in sources.items():
        if f"{path}/".startswith(f"{installed}/"):
            return source / path[len(installed) + 1 :]
    return None


def _make_private(folder: Path, copy: Path) -> None:
    """Make sure that neither our links nor Python's bytecode are written through a link that leaves the copy."""
    for parent in (*reversed(folder.parents), folder):
        if parent.is_relative_to(copy) and not parent.is_dir():  # a file or a broken link is in the way
            make_parents(parent, inside=copy)
            remove(parent, inside=copy)
    make_parents(folder / "__pycache__", inside=copy)
    remove(folder / "__pycache__", inside=copy)


def _shipped_tests(paths: list[str], roots: list[str], site: Path) -> set[str]:
    """Return the wheel's test files. A module that the wheel's other code imports is not a test, whatever its name."""
    candidates = {path for path in paths if is_test_code(path) and is_test_code(_below_root(path, roots))}
    candidates -= {path for path in candidates if _has_no_tests(path, site)}
    if not candidates:
        return set()
    imported: set[bytes] = set()
    for path in paths:
        if path.endswith(".py") and path not in candidates and b"test" in (source := (site / path).read_bytes()):
            imported |= imported_words(source)
            imported.update(word for name in _RESOURCE_PACKAGE.findall(source) for word in name.split(b"."))
    return {path for path in candidates if not _is_imported(path, imported)}


def _has_no_tests(path: str, site: Path) -> bool:
    """Return whether only its file name makes a module a test, as with `stats/t_test.py`."""
    folder, _, name = path.rpartition("/")
    if is_test_code(f"{folder}/") or name == "conftest.py":
        return False
    source = (site / path).read_bytes()
    return not (_SIGN_OF_TESTS.search(source) or (b"def test" in source and _SIGN_OF_CHECKS.search(source)))


def _below_root(path: str, roots: list[str]) -> str:
    """Return a path without its outermost package, whose name does not make it a test."""
    for root in roots:
        if path.startswith((f"{root}/", f"{root}.")):
            return path[len(root) :]
    return path


def _is_imported(path: str, words: set[bytes]) -> bool:
    """Return whether these words of import statements name a test file, or the package that it belongs to."""
    *folders, name = path.split("/")
    test_folders = [folder for folder in folders if is_test_code(f"{folder}/")]
    if any(folder.encode() not in words for folder in test_folders):
        return False
    if not name.endswith(".py") or name == "__init__.py":
        return True
    return name.removesuffix(".py").encode() in words


def package_roots(wheel: Wheel) -> list[str]:
    """Return the wheel's outermost packages and modules, without a top-level folder of tests or a conftest."""
    return [root for root in import_roots(wheel) if root != "conftest" and not is_test_code(root.split("/")[0] + "/")]
