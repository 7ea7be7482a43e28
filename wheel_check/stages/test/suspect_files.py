"""Finds the project's files that the wheel may have used where the guards could not hide them.

The kernel tells which files were opened, and the guards tell which of those Python code accounts for. The others were
opened by compiled code, a shell, or a Python without the guards. Such a file is a suspect if its name seems to come
from the wheel and not from the tests. A suspect is no fault yet: rerun.py finds out whether the tests need it.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code, is_test_helper
from wheel_check.guest.opened_data import CYTHON_MARK
from wheel_check.guest.view import BY_ABSOLUTE_PATH, BY_RELATIVE_PATH, DOUBTFUL, GIVEN, UNOWNED
from wheel_check.stages.test.names import TestNames, WheelNames
from wheel_check.stages.test.observations import Observation, ProcessStarted, ToolStarted
from wheel_check.stages.test.tree import Tree

_LARGE_BINARY = 64 << 20  # mostly device code, and slow to search
# Compilers embed the names of source files, so a binary's having one proves little.
_SOURCE = re.compile(r".*\.(py|pyx|pxd|pxi|c|cc|cpp|cxx|h|hpp|cu|cuh|rs|f|f90)")
_SETTINGS = re.compile(r"(pyproject\.toml|setup\.(cfg|py)|(tox|pytest)\.ini|MANIFEST\.in|[^/]*\.(md|rst)|\.[^/]*)")
_PYTEST_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", ".env")


@dataclass(frozen=True)
class Suspect:
    """A file of the project that the wheel may need."""

    file: Path
    tests_may_need_it: bool  # then it is only taken out of the working folder, and stays in the project
    named_by: frozenset[str] = frozenset()  # the ids of tests that may pass it to the wheel, and so prove nothing


def project_files(tree: Tree) -> list[str]:
    """Return the files to watch: all of the project, apart from git's and the links to the wheel's Python modules."""
    files, folders = [], [str(tree.project)]
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if not (entry.name.endswith(".py") and entry.is_symlink()) and entry.is_file():
                        files.append(entry.path)
                elif entry.name not in (".git", "__pycache__") and os.access(entry.path, os.R_OK):
                    folders.append(entry.path)
    return files


@dataclass(frozen=True)
class Usage:
    """What was seen while the tests ran."""

    files: list[str]  # all of the project's
    opened: set[str]  # by the kernel, also among the wheel's programs
    unwatched: set[str]  # these may have been opened
    uses: dict[str, set[str]]  # by the guards
    observations: list[Observation]


class Suspects:
    """Judges the files of the project that were used during the tests.

    `settings` may name files as a test does. `modules` has the id of each test module.
    """

    def __init__(
        self, wheel: Wheel, site: Path, tree: Tree, usage: Usage, settings: list[str], modules: dict[Path, str]
    ) -> None:
        self._site, self._tree, self._usage = site, tree, usage
        self._has_children = ProcessStarted() in usage.observations
        self._has_tools = ToolStarted() in usage.observations
        members = {name: site / installed_path(name) for name in wheel.names if not name.startswith(wheel.dist_info)}
        self._programs = [file for name, file in members.items() if name in wheel.binaries or str(file) in usage.opened]
        self._scripts = [
            file for name, file in members.items() if name.endswith((".py", ".sh")) and not is_test_code(name)
        ]
        # A file that the run has written, such as a log, may have its names from the wheel.
        used = map(Path, (usage.opened | usage.uses.keys()).intersection(usage.files))
        self._in_tests = TestNames(filter(self._is_text_of_tests, used), settings, modules)

    def __iter__(self) -> Iterator[Suspect]:
        usage = self._usage
        for source in self._tree.sources.values():  # a Python without the guards may import it from the working folder
            if DOUBTFUL in usage.uses.get(str(source), ()):
                yield Suspect(source, tests_may_need_it=True)
        for name in usage.files:
            uses = usage.uses.get(name, set())
            if DOUBTFUL in uses:
                yield Suspect(Path(name), tests_may_need_it=len(uses) > 1 or self._in_tests.words.has(Path(name).name))
            elif (uses or name in usage.opened or name in usage.unwatched) and (found := self._judge(Path(name), uses)):
                yield found

    def _judge(self, file: Path, uses: set[str]) -> Suspect | None:
        """Judge a file that was opened, or that could not be watched."""
        route = os.path.relpath(file, self._tree.start)
        is_link = file.is_symlink()  # to a shipped file, which the wheel may have opened where it is installed
        is_unexplained = not is_link and uses <= {UNOWNED}
        was_seen = bool(uses) or str(file) in self._usage.opened
        if is_unexplained and was_seen and not uses and self._is_left_out_code(file):
            return Suspect(file, tests_may_need_it=False)
        if GIVEN in uses or _SETTINGS.fullmatch(route):
            return None
        is_python, is_source = route.endswith(".py"), bool(_SOURCE.fullmatch(route))
        if is_source and not is_python and (not was_seen or self._in_tests.words.has_pattern(route)):
            return None  # such as a test that compiles or lints the sources
        names = []
        if is_unexplained and not is_python:
            names.append(self._in_programs)
        elif not is_source:
            names.append(self._in_small_programs)
        if not is_link and (self._has_children or UNOWNED in uses):
            if is_python and is_test_code(route):
                return None
            if is_python and self._is_imported(route):
                return Suspect(file, tests_may_need_it=not is_unexplained)
            if is_unexplained or UNOWNED in uses:
                names.append(self._in_scripts)
        paths = {path for each in names for path in each.starting_with(_first_part(route))}
        if route in paths or (UNOWNED in uses and paths and self._in_scripts.starting_with(file.name)):
            return self._judge_whole_path(file, route, uses)
        if is_link or is_test_code(route) or self._in_tests.words.has(file.name):
            return None
        if is_unexplained and (suspect := self._judge_composed(file, route, paths, names)):
            return suspect
        if was_seen and not is_source and self._is_named_nowhere(route, uses):
            return Suspect(file, tests_may_need_it=True)
        return None

    def _judge_whole_path(self, file: Path, route: str, uses: set[str]) -> Suspect | None:
        """Judge a file whose whole path is in the wheel."""
        # Tests that open the file by its absolute path compare the wheel's result with it.
        if not self._in_tests.words.has(file.name) or (BY_ABSOLUTE_PATH in uses and BY_RELATIVE_PATH not in uses):
            return Suspect(file, tests_may_need_it=not uses <= {UNOWNED})
        named_by = self._in_tests.tests_naming(route)
        return Suspect(file, tests_may_need_it=True, named_by=named_by) if named_by else None

    def _judge_composed(self, file: Path, route: str, paths: set[str], names: list[WheelNames]) -> Suspect | None:
        """Judge a file whose path the wheel may have put together."""
        folders, in_tests = route.split("/")[:-1], self._in_tests.words
        if not folders:
            has_suffix = bool(file.suffix) and any(each.has_suffix(file.suffix) for each in names)
            return Suspect(file, tests_may_need_it=False) if has_suffix and not in_tests.may_name(route) else None
        starts = {path for path in paths if fnmatchcase(route, path) or route.startswith(f"{path.rstrip('/')}/")}
        if not starts or in_tests.has_pattern(route):
            return None
        if not any(map(in_tests.has, folders)):
            return Suspect(file, tests_may_need_it=False)
        # The tests may pass the folder. A plain word in the wheel proves nothing then, but a path does.
        return Suspect(file, tests_may_need_it=True) if any("/" in start for start in starts) else None

    def _is_named_nowhere(self, route: str, uses: set[str]) -> bool:
        """Return whether only the wheel's binaries can have chosen a file, whose name is not plain text there."""
        if not self._programs or "/." in f"/{route}".replace("/..", "") or self._in_tests.words.may_name(route):
            return False
        if uses:  # Cython compresses its strings, and its calls of `open` seem to come from the test
            is_possible = uses == {BY_RELATIVE_PATH} and self._in_small_programs.has_word(CYTHON_MARK)
        else:  # a tool such as make or git opens files that nobody names
            is_possible = not self._has_tools
        return is_possible and not self._in_pytest_settings.words.has(Path(route).name)

    def _is_text_of_tests(self, file: Path) -> bool:
        """Return whether the names in a file count as the tests'. A traceback opens the source of an extension too."""
        route = str(file.relative_to(self._tree.project))
        is_compiled = _SOURCE.fullmatch(route) and file.suffix != ".py" and not is_test_code(route)
        return not (is_compiled or file.is_symlink() or _SETTINGS.fullmatch(file.name))

    def _is_left_out_code(self, file: Path) -> bool:
        """Return whether a file is a module or a program in the source folder of one of the wheel's packages."""
        for installed, source in self._tree.sources.items():
            if file.is_relative_to(source) and (self._site / installed).is_dir():
                inner = str(file.relative_to(source))
                is_code = file.suffix in (".py", ".sh") or os.access(file, os.X_OK)
                return is_code and not is_test_code(inner) and not is_test_helper(inner)
        return False

    def _is_imported(self, route: str) -> bool:
        """Return whether the wheel imports the top-level module of this file, and no installed one has that name."""
        module = route.partition("/")[0].removesuffix(".py")
        is_installed = (self._site / module).exists() or (self._site / f"{module}.py").exists()
        return module.isidentifier() and not is_installed and self._in_scripts.imports(module)

    @cached_property
    def _in_programs(self) -> WheelNames:
        return WheelNames(self._programs)

    @cached_property
    def _in_small_programs(self) -> WheelNames:
        small = [file for file in self._programs if file.is_file() and file.stat().st_size <= _LARGE_BINARY]
        return self._in_programs if len(small) == len(self._programs) else WheelNames(small)

    @cached_property
    def _in_scripts(self) -> WheelNames:
        return WheelNames(self._scripts)

    @cached_property
    def _in_pytest_settings(self) -> TestNames:
        folders = {self._tree.project, self._tree.start}
        return TestNames([folder / name for folder in folders for name in _PYTEST_SETTINGS], [], {})


def _first_part(route: str) -> str:
    """Return the start of a relative path, up to its first name."""
    inner = route.replace("../", "")
    return route.removesuffix(inner) + inner.partition("/")[0]
