"""Finds the project's files that the wheel may have used where the guards could not hide them.

The kernel tells which files were opened, and the guards tell which of those Python code accounts for. The others were
opened by compiled code, a shell, or a Python without the guards. Such a file is a suspect if the wheel has its name and
the tests do not. A suspect is no fault yet: rerun.py finds out whether the tests need it.
"""

import mmap
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code, is_test_helper
from wheel_check.guest.opened_data import read_bytes
from wheel_check.guest.view import BY_ABSOLUTE_PATH, BY_RELATIVE_PATH, DOUBTFUL, GIVEN, UNOWNED
from wheel_check.stages.test.observations import Observation, ProcessStarted
from wheel_check.stages.test.tree import Tree

_LARGE_BINARY = 64 << 20  # mostly device code, and slow to search
_MOST_BYTES = 1 << 18  # of each file of the tests
# Compilers embed the names of source files, so a binary's having one proves little.
_SOURCE = re.compile(r".*\.(py|pyx|pxd|pxi|c|cc|cpp|cxx|h|hpp|cu|cuh|rs|f|f90)")
_SETTINGS = re.compile(r"(pyproject\.toml|setup\.(cfg|py)|(tox|pytest)\.ini|MANIFEST\.in|[^/]*\.(md|rst)|\.[^/]*)")
_PATH = re.compile(r"[\w.*%{}$/-]+")
_PLACEHOLDER = re.compile(r"\$?\{\w*\}|%[-.\d]*l*[a-z]|\$\w+")
_QUOTED = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")


@dataclass(frozen=True)
class Suspect:
    """A file of the project that the wheel may need."""

    file: Path
    tests_may_need_it: bool  # then it is only taken out of the working folder, and stays in the project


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


class _Names:
    """The paths, and the patterns for paths, that some files of the wheel have in them."""

    def __init__(self, files: list[Path]) -> None:
        self._files = [file for file in files if file.is_file() and file.stat().st_size]
        self._found: dict[str, set[str]] = {}

    def starting_with(self, name: str) -> set[str]:
        """Return the paths whose first part is this name. A placeholder in them is written as `*`."""
        end = r"\b" if "." in name.strip("./") else r"""(?=["'\0])"""  # a plain word must be the end of a string
        paths = self._search(rf"{re.escape(name)}(?:/{_PATH.pattern}|/|{end})")
        return {_PLACEHOLDER.sub("*", path) for path in paths}

    def has_suffix(self, suffix: str) -> bool:
        """Return whether a file name is made from a placeholder and this suffix, or has it appended."""
        return bool(self._search(re.escape(suffix) + r"""\b(?<=[*}s"'\0]""" + re.escape(suffix) + ")", anywhere=True))

    def imports(self, module: str) -> bool:
        """Return whether an import statement or an argument `-m` has this top-level module."""
        name = re.escape(module)
        after = "|".join(f"(?<={start}{name})" for start in ("import ", "from ", "-m ", """-m["'], ["']"""))
        return bool(self._search(rf"{name}\b(?:{after})"))

    def _search(self, expression: str, *, anywhere: bool = False) -> set[str]:
        """Return the matches that start a word. An expression begins with plain text, which is quick to find."""
        if expression not in self._found:
            found, pattern = set(), re.compile(os.fsencode(expression))
            for file in self._files:
                with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    for start, end in [match.span() for match in pattern.finditer(data)]:
                        before = data[max(0, start - 3) : start].removesuffix(b"./")
                        if anywhere or not re.search(rb"[\w./-]\Z", before):
                            found.add(os.fsdecode(data[start:end]))
            self._found[expression] = found
        return self._found[expression]


@dataclass(frozen=True)
class Usage:
    """What was seen while the tests ran."""

    files: list[str]  # all of the project's
    opened: set[str]  # by the kernel, also among the wheel's programs
    unwatched: set[str]  # these may have been opened
    uses: dict[str, set[str]]  # by the guards
    observations: list[Observation]


class Suspects:
    """Judges the files of the project that were used during the tests. `settings` may name files as a test does."""

    def __init__(self, wheel: Wheel, site: Path, tree: Tree, usage: Usage, settings: list[str]) -> None:
        self._tree, self._usage, self._settings = tree, usage, settings
        self._has_children = ProcessStarted() in usage.observations
        members = {name: site / installed_path(name) for name in wheel.names if not name.startswith(wheel.dist_info)}
        programs = [file for name, file in members.items() if name in wheel.binaries or str(file) in usage.opened]
        scripts = [file for name, file in members.items() if name.endswith((".py", ".sh")) and not is_test_code(name)]
        self._site, self._programs, self._scripts = site, programs, scripts

    def __iter__(self) -> Iterator[Suspect]:
        for source in self._tree.sources.values():  # a Python without the guards may import it from the working folder
            if DOUBTFUL in self._usage.uses.get(str(source), ()):
                yield Suspect(source, tests_may_need_it=True)
        unwatched = self._usage.unwatched
        for file in self._usage.files:
            uses = self._usage.uses.get(file, set())
            is_used = bool(uses) or file in self._usage.opened or file in unwatched
            if DOUBTFUL in uses:
                yield Suspect(Path(file), tests_may_need_it=len(uses) > 1 or self._tests_have(Path(file).name))
            elif is_used and (suspect := self._judge(Path(file), uses, is_opened=file not in unwatched)):
                yield suspect

    def _judge(self, file: Path, uses: set[str], *, is_opened: bool) -> Suspect | None:
        route = os.path.relpath(file, self._tree.start)
        is_link = file.is_symlink()  # to a shipped file, which the wheel may have opened where it is installed
        is_unexplained = is_opened and not is_link and uses <= {UNOWNED}
        if is_unexplained and not uses and self._is_left_out_code(file):
            return Suspect(file, tests_may_need_it=False)
        if GIVEN in uses or _SETTINGS.fullmatch(route):
            return None
        is_source = bool(_SOURCE.fullmatch(route))
        if is_source and is_unexplained and not route.endswith(".py") and self._tests_have_pattern(route):
            return None  # such as a test that compiles or lints the sources
        names = []
        if is_unexplained and not route.endswith(".py"):
            names.append(self._in_programs)
        elif not is_source:
            names.append(self._in_small_programs)
        if not is_link and (self._has_children or UNOWNED in uses):
            if route.endswith(".py") and is_test_code(route):
                return None
            if route.endswith(".py") and self._is_imported(route):
                return Suspect(file, tests_may_need_it=not is_unexplained)
            if is_unexplained or UNOWNED in uses:
                names.append(self._in_scripts)
        paths = {path for each in names for path in each.starting_with(_first_part(route))}
        if route in paths or (UNOWNED in uses and paths and self._in_scripts.starting_with(file.name)):
            # Tests that open the file by its absolute path compare the wheel's result with it.
            if not self._tests_have(file.name) or (BY_ABSOLUTE_PATH in uses and BY_RELATIVE_PATH not in uses):
                return Suspect(file, tests_may_need_it=not uses <= {UNOWNED})
        elif is_unexplained and not is_test_code(route) and not self._tests_have(file.name):
            return self._judge_composed(file, route, paths, names)
        return None

    def _judge_composed(self, file: Path, route: str, paths: set[str], names: list[_Names]) -> Suspect | None:
        """Judge a file whose path the wheel may have put together."""
        folders = route.split("/")[:-1]
        if not folders:
            has_suffix = bool(file.suffix) and any(each.has_suffix(file.suffix) for each in names)
            is_named = self._tests_have(file.stem) or self._tests_have_pattern(route)
            return Suspect(file, tests_may_need_it=False) if has_suffix and not is_named else None
        if not paths or self._tests_have_pattern(route):
            return None
        starts = {
            path.rstrip("/") for path in paths if fnmatchcase(route, path) or route.startswith(f"{path.rstrip('/')}/")
        }
        if not starts:
            return None
        if not any(self._tests_have(folder) for folder in folders):
            return Suspect(file, tests_may_need_it=False)
        # The tests may pass the folder. A plain word in the wheel proves nothing then, but a path does.
        has_path = any("/" in path and path.rstrip("/") in starts for path in paths)
        return Suspect(file, tests_may_need_it=True) if has_path else None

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

    def _tests_have(self, name: str) -> bool:
        return name in self._ends_in_tests

    def _tests_have_pattern(self, route: str) -> bool:
        return any(
            fnmatchcase(route, pattern) or fnmatchcase(route, f"*/{pattern}") for pattern in self._patterns_in_tests
        )

    @cached_property
    def _in_programs(self) -> _Names:
        return _Names(self._programs)

    @cached_property
    def _in_small_programs(self) -> _Names:
        small = [file for file in self._programs if file.is_file() and file.stat().st_size <= _LARGE_BINARY]
        return self._in_programs if len(small) == len(self._programs) else _Names(small)

    @cached_property
    def _in_scripts(self) -> _Names:
        return _Names(self._scripts)

    @cached_property
    def _paths_in_tests(self) -> set[str]:
        """The words in the strings of the tests, and in the project's other text files that were opened."""
        texts = list(self._settings)
        for file in map(Path, self._usage.opened | self._usage.uses.keys()):
            if file.is_relative_to(self._tree.project) and not file.is_symlink() and not _SETTINGS.fullmatch(file.name):
                text = read_bytes(str(file), _MOST_BYTES).decode(errors="replace")
                if file.suffix == ".py":
                    texts += ["".join(quoted) for quoted in _QUOTED.findall(text)]
                elif "\0" not in text:
                    texts.append(text)
        return {_PLACEHOLDER.sub("*", word) for word in set(_PATH.findall("\n".join(texts)))}

    @cached_property
    def _ends_in_tests(self) -> set[str]:
        return {path.rstrip("/*").rpartition("/")[2] for path in self._paths_in_tests}

    @cached_property
    def _patterns_in_tests(self) -> list[str]:
        return [path.removeprefix("./") for path in self._paths_in_tests if "*" in path and path.strip("*./")]


def _first_part(route: str) -> str:
    """Return the start of a relative path, up to its first name."""
    inner = route.replace("../", "")
    return route.removesuffix(inner) + inner.partition("/")[0]
