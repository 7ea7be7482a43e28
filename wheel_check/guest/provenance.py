"""Decides whether the wheel's code chose a path or a module name itself, or got it from the tests.

`load("tests/data/a.csv")` in a test is fine, and `open("data/table.csv")` in the wheel is not, although both end in the
same call. So the wheel is blamed only if it spells the name out, and the tests did not pass it. The name may be in its
source, or in a shipped file that it has read, such as a configuration or a pickle. The tests can pass one in a file.
"""

from __future__ import annotations

import sys
from gc import get_referents
from itertools import islice
from os import PathLike, environ, fspath
from os.path import dirname
from types import FrameType, GeneratorType, ModuleType

from .code_kinds import is_test_code
from .opened_data import CYTHON_MARK, OpenedData, has_c_string, read_bytes
from .view import LIBRARY, PYTEST, TESTS, WHEEL, View, absolute, namespace_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

_NOT_FROM_TESTS = ("PWD", "OLDPWD", "PYTHONPATH", "PYTEST_", "COV_CORE_", "COVERAGE_")
_SIGNS_OF_PYTEST = ("/bin/pytest", "/pytest/__main__.py", f"{__package__}.plugin")  # on a command line
_SHELL_SIGNS = dict.fromkeys(b"'\"`<>|&;()", " ")
_PICKLE_FUNCTIONS = frozenset(("load", "loads", "dump", "dumps"))
_MOST_ITEMS = 1000  # of one container
_MOST_VALUES = 5000  # of one search
_VARIABLE_ARGUMENTS = (0x04, 0x08)  # the code flags for *args and **kwargs


class Provenance:
    """Looks at the stack and at the source of the loaded modules."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.shipped_data, self.given_data = OpenedData(), OpenedData()  # the wheel's own files, and the project's
        self._strings: dict[str, set[str]] = {}  # by file
        self._in_extension: dict[tuple[str, str], bool] = {}  # by file and module name
        self._module_count = 0
        self._files: dict[str, set[str]] = {WHEEL: set(), TESTS: set()}
        self._words: dict[tuple[str, str], set[str]] = {}  # by owner and separator

    def wheel_chose_module(self, name: str, parts: list[str], frame: FrameType) -> bool:
        """Return whether the wheel itself named a module. `parts` is the end of the name, which the wheel lacks."""
        call = _Call(self._view, frame)
        prefix = name.removesuffix(".".join(parts)) + parts[0]
        if self.given_data.names_module(prefix):
            return False
        is_in_data = self.shipped_data.names_module(prefix)
        if not is_in_data and parts[0] not in self._words_of(WHEEL, ".", call):
            return False
        passed = [*call.test_values, *call.constants, *self._outside_values()]
        passed += [module for value in passed if " " in value for module in modules_in(value)]
        if any(f"{value.replace(':', '.')}.".startswith(f"{prefix}.") for value in passed):
            return False
        named = len(parts) if is_in_data else self._count(WHEEL, ".", parts, call)
        if named == len(parts) and not any(parts[0] in value for value in call.arguments):
            return True
        if is_test_code(name.replace(".", "/") + ".py"):  # the word "tests" alone proves nothing
            return False
        return named > self._count(TESTS, ".", parts, call)

    def wheel_chose_file(self, path: str, parts: list[str], frame: FrameType, *, is_relative: bool) -> bool:
        """Return whether the wheel itself named a file or a folder. `parts` lead to it from a folder it knows."""
        call = _Call(self._view, frame)
        is_in_data = self.shipped_data.names_path("/".join(parts))
        named = len(parts) if is_in_data else self._count(WHEEL, "/", parts, call)
        if not named or path in self._files[TESTS] or self._related(path, self._outside_values()):
            return False
        is_spelled_out = named == len(parts)
        if not is_spelled_out and self.given_data.names_path(parts[-1], as_end=True):
            return False
        arguments = self._related(path, call.arguments)
        if is_relative and not arguments and (is_spelled_out or self._starts_with_constant(path, call)):
            return True
        if not is_relative:  # most likely made from a test's __file__, unless the wheel asks for the working folder
            asks_for_folder = "cwd()" in self._words_of(WHEEL, "/", call)
            if named < len(parts) - asks_for_folder:
                return False
        if any(value.startswith("/") or value in call.constants for value in arguments):
            return False
        if self._related(path, call.test_values):
            return False
        if arguments and not is_spelled_out and not self._files[TESTS]:
            return False  # a worker process, which cannot see the tests that its argument came from
        # The calling test does not hold the argument, so it is the function's default or comes from an earlier call.
        spelled_by_caller = {word for text in call.constants for word in text.split("/")}
        is_default = call.has_test_frame and self._related(path, call.plain_arguments)
        if is_default and is_spelled_out and parts[-1] not in spelled_by_caller:
            return True
        return named > self._count(TESTS, "/", parts, call)

    def wheel_may_have_chosen(self, path: str, parts: list[str], frame: FrameType) -> bool:
        """Return whether the wheel spells out all of a file's path, and was not visibly handed it."""
        call = _Call(self._view, frame)
        if self._count(WHEEL, "/", parts, call) < len(parts) or path in self._files[TESTS]:
            return False
        return not self._related(path, [*call.arguments, *self._outside_values()])

    def tests_gave_folder(self, folder: str, frame: FrameType) -> bool:
        """Return whether the tests passed the wheel a folder, or a pattern for the files in it."""
        call = _Call(self._view, frame)
        arguments = {value for value in call.arguments if value.startswith("/") or value in call.constants}
        arguments |= set(call.arguments).intersection(call.test_values)
        folders = [dirname(value) if "*" in value else value for value in arguments]
        return folder in map(absolute, [*folders, *self._outside_values()])

    def patterns_of_wheel(self, frame: FrameType) -> list[str]:
        """Return the patterns for file names in the running code of the wheel. A suffix such as ".cfg" is one too."""
        call = _Call(self._view, frame)
        values = [value for each in call.wheel_frames for value in (each.f_code.co_consts, *_used_globals(each))]
        names = {text.rpartition("/")[2] for text in (*_texts(values), *call.plain_arguments)}
        return [
            f"*{name}" if name[0] == "." else name
            for name in names
            if name.strip("*.") and ("*" in name or name[0] == ".")
        ]

    def extension_chose_module(self, name: str, frame: FrameType) -> str:
        """Return the wheel's extension that names a module, unless the test that called compiled code does so too."""
        call = _Call(self._view, frame)
        if _may_call_pickle(frame) or self.given_data.names_module(name):
            return ""
        if any(f"{value.replace(':', '.')}.".startswith(f"{name}.") for value in (*call.constants, *call.test_values)):
            return ""
        files = (namespace_of(module).get("__file__") for module in list(sys.modules.values()))
        for file in files:
            if not isinstance(file, str) or not file.endswith(".so") or self._view.owner_of_file(file) != WHEEL:
                continue
            # A loaded module may be one that pickle looks up for the extension.
            if self._has_string(file, name) or (name not in sys.modules and self._has_string(file, CYTHON_MARK)):
                return file
        return ""

    def _has_string(self, extension: str, name: str) -> bool:
        if (extension, name) not in self._in_extension:
            self._in_extension[extension, name] = has_c_string(extension, name)
        return self._in_extension[extension, name]

    def _starts_with_constant(self, path: str, call: _Call) -> bool:
        """Return whether the start of a path is a constant of the running wheel code, and is in none of its globals."""
        constants = [text for frame in call.wheel_frames for text in _texts(frame.f_code.co_consts) if text.strip("./")]
        if not self._related(path, constants):
            return False
        used = [value for frame in call.wheel_frames for value in _used_globals(frame)]
        return not self._related(path, _texts(used, with_attributes=True))

    def _related(self, path: str, values: Iterable[str]) -> list[str]:
        """Return the values that name this path, something in it, or one of the project's folders above it."""
        related = []
        for value in values:
            other = absolute(value) + "/"
            if other.startswith(f"{path}/") or (f"{path}/".startswith(other) and self._view.in_project(value)):
                related.append(value)
        return related

    def _outside_values(self) -> list[str]:
        """Return what the tests may have passed through the environment or the command line."""
        values = [value for name, value in environ.items() if not name.startswith(_NOT_FROM_TESTS)]
        # pytest's own arguments name tests, and are not meant for the wheel. multiprocessing hands them on.
        words = list(map(_as_text, sys.argv))
        if not any(word.endswith(_SIGNS_OF_PYTEST) for word in words):
            values += [word.rpartition("=")[2] for word in words[1:]]
        return [value for value in values if value]

    def _count(self, owner: str, separator: str, parts: list[str], call: _Call) -> int:
        """Return how many of the leading parts this owner's source spells out."""
        words = self._words_of(owner, separator, call)
        if owner == TESTS:  # doctests and `python -c` have no file
            words = words | {word for text in call.constants for word in text.split(separator)}
        return next((index for index, part in enumerate(parts) if not _is_spelled(part, words)), len(parts))

    def _words_of(self, owner: str, separator: str, call: _Call) -> set[str]:
        if len(sys.modules) != self._module_count or not call.wheel_files <= self._files[WHEEL]:
            self._find_loaded_files(call.wheel_files)
        if (owner, separator) not in self._words:
            strings = (text for file in self._files[owner] for text in self._strings_in(file))
            self._words[owner, separator] = {word for text in strings for word in text.split(separator)}
        return self._words[owner, separator]

    def _find_loaded_files(self, running: set[str]) -> None:
        self._module_count = len(sys.modules)
        files = [namespace_of(module).get("__file__") for module in list(sys.modules.values())]
        for file in [*files, *running]:
            if isinstance(file, str) and not file.endswith(".so"):
                owner = self._view.owner_of_file(file)
                if owner in self._files and file not in self._files[owner]:
                    self._files[owner].add(file)
                    self._words = {key: words for key, words in self._words.items() if key[0] != owner}

    def _strings_in(self, file: str) -> set[str]:
        """Return the texts between quotes in a source file, and "cwd()" if it asks for the working folder."""
        if file not in self._strings:
            source = read_bytes(file).decode(errors="replace")
            pieces = source.replace("'", '"').split('"')
            lines = {piece for piece in pieces if "\n" not in piece}
            self._strings[file] = lines | {module for line in lines if " " in line for module in modules_in(line)}
            commands = (line for line in lines if " " in line)
            self._strings[file] |= {f"/{word}" for line in commands for word in shell_words(line) if _is_path(word)}
            templates = (line for line in lines if "}." in line or "%s." in line)
            self._strings[file] |= {"." + line.rpartition(".")[2] for line in templates}  # ".txt" of f"{name}.txt"
            if "cwd()" in source:
                self._strings[file].add("cwd()")
        return self._strings[file]


class _Call:
    """The texts and paths on both sides of the call that led from the tests into the wheel's current frame."""

    def __init__(self, view: View, innermost: FrameType) -> None:
        self.wheel_frames: list[FrameType] = []
        self._test_frames: list[FrameType] = []
        frame: FrameType | None = innermost
        while frame and frame.f_code.co_name != "_find_and_load":  # an import passes no arguments
            owner = view.owner(frame)
            if owner == WHEEL:
                self.wheel_frames.append(frame)
            elif owner not in (LIBRARY, PYTEST) and not frame.f_code.co_filename.startswith("<frozen"):
                self._test_frames.append(frame)
            frame = frame.f_back
        self.wheel_files = {each.f_code.co_filename for each in self.wheel_frames}
        self.has_test_frame = bool(self._test_frames)
        self.constants = {text for each in self._test_frames for text in _texts(each.f_code.co_consts)}
        self._entry = self.wheel_frames[-1] if self.wheel_frames else innermost  # the function that the tests called

    @property
    def test_values(self) -> list[str]:
        """The texts in the variables that the tests' frames use."""
        values = [[*_used_globals(frame), *frame.f_locals.values()] for frame in self._test_frames]
        return [text for each in values for text in _texts(each)]

    @property
    def arguments(self) -> list[str]:
        """The texts in the arguments and the closure of the wheel's function, also inside objects."""
        closure = [self._entry.f_locals.get(name) for name in self._entry.f_code.co_freevars]
        return list(_texts([*_arguments_of(self._entry), *closure], with_attributes=True))

    @property
    def plain_arguments(self) -> list[str]:
        """The arguments of the wheel's function that are texts or paths themselves."""
        return list(filter(None, map(_as_text, _arguments_of(self._entry))))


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


def shell_words(command: str) -> list[str]:
    """Return the words of a shell command, without its quotes and operators."""
    return command.translate(_SHELL_SIGNS).split()


def _may_call_pickle(frame: FrameType) -> bool:
    """Return whether a frame has the name of one of pickle's functions. An extension may have a `load` of its own."""
    code = frame.f_code
    if not _PICKLE_FUNCTIONS.intersection(code.co_names):
        return False
    return code.co_filename.startswith("<") or "pickle" in code.co_names or b"pickle" in read_bytes(code.co_filename)


def _is_path(word: str) -> bool:
    return "/" in word or "." in word.strip(".")


def _is_spelled(part: str, words: set[str]) -> bool:
    """Return whether a name is among the words, whole or as its stem and its suffix."""
    stem, dot, suffix = part.rpartition(".")
    return part in words or (stem in words and dot + suffix in words and bool(stem))


def _arguments_of(frame: FrameType) -> list[object]:
    code = frame.f_code
    count = code.co_argcount + code.co_kwonlyargcount + sum(bool(code.co_flags & flag) for flag in _VARIABLE_ARGUMENTS)
    variables = frame.f_locals
    return [variables.get(name) for name in code.co_varnames[:count]]


def _used_globals(frame: FrameType) -> list[object]:
    return [frame.f_globals.get(name) for name in frame.f_code.co_names]


def _texts(values: Iterable[object], *, with_attributes: bool = False) -> Iterator[str]:
    """Yield the strings and paths among the values and inside them, the least deep ones first."""
    queue = list(values)  # grows during the loop
    seen = set()
    for value in queue:
        if text := _as_text(value):
            yield text
        elif len(queue) < _MOST_VALUES and id(value) not in seen:
            seen.add(id(value))
            queue += _contents(value, with_attributes)


def _as_text(value: object) -> str:
    if not issubclass(type(value), (str, PathLike)):  # isinstance() would make a lazy object load itself
        return ""
    try:
        text = fspath(value)  # type: ignore[call-overload]
    except Exception:  # one odd object must not end the search
        return ""
    return text if isinstance(text, str) else ""


def _contents(value: Any, with_attributes: bool) -> Iterable[object]:
    kind = type(value)
    for container in (list, tuple, set, frozenset):
        if issubclass(kind, container):
            return list(islice(container.__iter__(value), _MOST_ITEMS))  # runs no code of a subclass
    if issubclass(kind, dict):
        return list(islice(dict.values(value), _MOST_ITEMS))
    if kind is GeneratorType:  # such as `folder.iterdir()`, which looks at the folder only when the wheel iterates
        return list(value.gi_frame.f_locals.values()) if value.gi_frame else ()
    if kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__"):  # from Python 3.13, that is a `map`
        return get_referents(value)
    if not with_attributes or not kind.__dictoffset__ or issubclass(kind, (type, ModuleType)):
        return ()
    try:
        return list(object.__getattribute__(value, "__dict__").values())
    except Exception:  # a proxy may compute its __dict__
        return ()
