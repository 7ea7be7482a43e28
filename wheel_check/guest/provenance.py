"""Decides whether the wheel's code chose a path or a module name itself, or got it from the tests.

`load("tests/data/a.csv")` in a test is fine, and `open("data/table.csv")` in the wheel is not, although both end in the
same call. So the wheel is blamed only if its own source spells the name out, and the tests did not pass it.
"""

from __future__ import annotations

import sys
from _io import FileIO
from os import PathLike, environ, fspath

from .view import LIBRARY, PYTEST, TESTS, WHEEL, View, absolute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import FrameType

_NOT_FROM_TESTS = ("PWD", "OLDPWD", "PYTHONPATH", "PYTEST_", "COV_CORE_", "COVERAGE_")
_MOST_ITEMS = 1000  # of one container
_VARIABLE_ARGUMENTS = (0x04, 0x08)  # the code flags for *args and **kwargs


class Provenance:
    """Looks at the stack and at the source of the loaded modules."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.uses_command_line = True  # pytest's own arguments name tests, and are not meant for the wheel
        self._strings: dict[str, set[str]] = {}  # by file
        self._module_count = 0
        self._files: dict[str, set[str]] = {WHEEL: set(), TESTS: set()}
        self._words: dict[tuple[str, str], set[str]] = {}  # by owner and separator

    def wheel_chose_module(self, name: str, parts: list[str], frame: FrameType) -> bool:
        """Return whether the wheel itself named a module. `parts` is the end of the name, which the wheel lacks."""
        call = _Call(self._view, frame)
        if parts[0] not in self._words_of(WHEEL, ".", call):
            return False
        prefix = name.removesuffix(".".join(parts)) + parts[0]
        passed = [*call.test_values, *call.constants, *self._outside_values()]
        passed += [module for value in passed if " " in value for module in modules_in(value)]
        if any(f"{value.replace(':', '.')}.".startswith(f"{prefix}.") for value in passed):
            return False
        if not any(parts[0] in value for value in call.arguments) and self._count(WHEEL, ".", parts, call) == len(
            parts
        ):
            return True
        return self._count(WHEEL, ".", parts, call) > self._count(TESTS, ".", parts, call)

    def wheel_chose_file(self, path: str, parts: list[str], frame: FrameType, *, is_relative: bool) -> bool:
        """Return whether the wheel itself named a file. `parts` lead to it from the working folder."""
        call = _Call(self._view, frame)
        named = self._count(WHEEL, "/", parts, call)
        if not named or path in self._files[TESTS] or self._leads_to(path, self._outside_values()):
            return False
        arguments = [value for value in call.arguments if self._leads_to(path, [value])]
        if is_relative and named == len(parts) and not arguments:
            return True
        if not is_relative:  # most likely made from a test's __file__, unless the wheel asks for the working folder
            asks_for_folder = "cwd()" in self._words_of(WHEEL, "/", call)
            if named < len(parts) - asks_for_folder:
                return False
        # The other arguments may be the wheel's own defaults.
        if any(value.startswith("/") or value in call.constants for value in arguments):
            return False
        return not self._leads_to(path, call.test_values) and named > self._count(TESTS, "/", parts, call)

    def _leads_to(self, path: str, values: Iterable[str]) -> bool:
        """Return whether one of the values is this path, or one of the project's folders above it."""
        return any(f"{path}/".startswith(absolute(value) + "/") and self._view.in_project(value) for value in values)

    def _outside_values(self) -> list[str]:
        """Return what the tests may have passed through the environment or the command line."""
        values = [value for name, value in environ.items() if not name.startswith(_NOT_FROM_TESTS)]
        if self.uses_command_line:
            values += [argument.rpartition("=")[2] for argument in sys.argv[1:]]
        return [value for value in values if value]

    def _count(self, owner: str, separator: str, parts: list[str], call: _Call) -> int:
        """Return how many of the leading parts this owner's source spells out."""
        words = self._words_of(owner, separator, call)
        if owner == TESTS:  # doctests and `python -c` have no file
            words = words | {word for text in call.constants for word in text.split(separator)}
        return next((index for index, part in enumerate(parts) if part not in words), len(parts))

    def _words_of(self, owner: str, separator: str, call: _Call) -> set[str]:
        if len(sys.modules) != self._module_count or not call.wheel_files <= self._files[WHEEL]:
            self._find_loaded_files(call.wheel_files)
        if (owner, separator) not in self._words:
            strings = (text for file in self._files[owner] for text in self._strings_in(file))
            self._words[owner, separator] = {word for text in strings for word in text.split(separator)}
        return self._words[owner, separator]

    def _find_loaded_files(self, running: set[str]) -> None:
        self._module_count = len(sys.modules)
        modules = [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]
        files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
        for file in [*files, *running]:
            if isinstance(file, str) and not file.endswith(".so"):
                owner = self._view.owner_of_file(file)
                if owner in self._files and file not in self._files[owner]:
                    self._files[owner].add(file)
                    self._words = {key: words for key, words in self._words.items() if key[0] != owner}

    def _strings_in(self, file: str) -> set[str]:
        """Return the texts between quotes in a source file, and "cwd()" if it asks for the working folder."""
        if file not in self._strings:
            try:
                with FileIO(file) as stream:
                    source = stream.readall().decode(errors="replace")
            except OSError:
                source = ""
            pieces = source.replace("'", '"').split('"')
            lines = {piece for piece in pieces if "\n" not in piece}
            self._strings[file] = lines | {module for line in lines if " " in line for module in modules_in(line)}
            if "cwd()" in source:
                self._strings[file].add("cwd()")
        return self._strings[file]


class _Call:
    """The texts and paths on both sides of the call that led from the tests into the wheel's current frame."""

    def __init__(self, view: View, innermost: FrameType) -> None:
        self.wheel_files: set[str] = set()
        self.test_values: list[str] = []  # of the variables that the tests' frames use
        self.constants: set[str] = set()  # of those frames
        entry = innermost  # the wheel's function that the tests called
        frame: FrameType | None = innermost
        while frame and frame.f_code.co_name != "_find_and_load":  # an import passes no arguments
            owner = view.owner(frame)
            if owner == WHEEL:
                entry = frame
                self.wheel_files.add(frame.f_code.co_filename)
            elif owner not in (LIBRARY, PYTEST) and not frame.f_code.co_filename.startswith("<frozen"):
                self._add_test_frame(frame)
            frame = frame.f_back
        self.arguments = list(_texts(_arguments_of(entry), depth=2, with_attributes=True))

    def _add_test_frame(self, frame: FrameType) -> None:
        code = frame.f_code
        values = [frame.f_globals.get(name) for name in code.co_names] + list(frame.f_locals.values())
        self.test_values += _texts(values, depth=2)
        self.constants.update(_texts(code.co_consts, depth=1))


def modules_in(command: str) -> list[str]:
    """Return the modules that a Python command line names after -m, or in the import statements after -c."""
    words = command.replace(";", " ").replace("'", " ").replace('"', " ").split()
    before = ["", "", "", *words]
    modules = []
    for index, word in enumerate(words):
        is_imported_from_module = before[index] == "from"  # as `b` is in `from a import b`
        if before[index + 2] in ("-m", "from", "import") and not is_imported_from_module:
            modules.append(word.rstrip(","))
    return modules


def _arguments_of(frame: FrameType) -> list[object]:
    code = frame.f_code
    count = code.co_argcount + code.co_kwonlyargcount + sum(bool(code.co_flags & flag) for flag in _VARIABLE_ARGUMENTS)
    variables = frame.f_locals
    return [variables.get(name) for name in (*code.co_varnames[:count], *code.co_freevars)]


def _texts(values: Iterable[object], depth: int, *, with_attributes: bool = False) -> Iterator[str]:
    """Yield the strings and paths among the values, and in containers down to this depth."""
    for value, _ in zip(values, range(_MOST_ITEMS)):
        kind = type(value)  # unlike isinstance(), this does not make a lazy object load itself
        if issubclass(kind, (str, PathLike)):
            text = fspath(value)  # type: ignore[call-overload]
            if isinstance(text, str) and text:
                yield text
        elif depth:
            yield from _texts(_contents(value, with_attributes), depth - 1, with_attributes=with_attributes)


def _contents(value: object, with_attributes: bool) -> Iterable[object]:
    if type(value) in (list, tuple, set, frozenset):
        return value  # type: ignore[return-value]
    if type(value) is dict:
        return value.values()
    if with_attributes and type(value).__dictoffset__:
        return list(object.__getattribute__(value, "__dict__").values())
    return ()
