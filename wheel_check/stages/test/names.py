"""Finds the names of files in the wheel's code and in the tests."""

import ast
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from wheel_check.guest.opened_data import read_bytes

_MOST_BYTES = 1 << 18  # of each file of the tests
_PATH = re.compile(r"[\w.*%{}$/-]+")
_PLACEHOLDER = re.compile(r"\$?\{\w*\}|%[-.\d]*l*[a-z]|\$\w+")
_QUOTED = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")


class WheelNames:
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

    def has_word(self, word: str) -> bool:
        """Return whether a file has this word."""
        return bool(self._search(rf"{re.escape(word)}\b"))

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


class Words:
    """The words of some texts, each taken for a path or a pattern."""

    def __init__(self, texts: Iterable[str]) -> None:
        words = {_PLACEHOLDER.sub("*", word) for word in set(_PATH.findall("\n".join(texts)))}
        self._ends = {word.rstrip("/*").rpartition("/")[2] for word in words}
        self._patterns = [word.removeprefix("./") for word in words if "*" in word and word.strip("*./")]

    def has(self, name: str) -> bool:
        """Return whether a path ends in this name."""
        return name in self._ends

    def has_pattern(self, path: str) -> bool:
        """Return whether a pattern matches this relative path, or its end."""
        return any(fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}") for pattern in self._patterns)

    def may_name(self, path: str) -> bool:
        """Return whether this relative path can be made from a word: its name, its stem, a folder or a pattern."""
        return any(map(self.has, [*path.split("/"), PurePosixPath(path).stem])) or self.has_pattern(path)


class TestNames:
    """The paths in the tests: in `settings`, in the strings of Python files, and in other text files.

    `modules` has the id of each file that is a test module.
    """

    def __init__(self, files: Iterable[Path], settings: list[str], modules: dict[Path, str]) -> None:
        self._files, self._settings, self._modules = files, settings, modules

    @cached_property
    def words(self) -> Words:
        """The words of all of them."""
        return Words([*self._settings, *(_strings(file, text) for file, text in self._texts.items())])

    def tests_naming(self, path: str) -> frozenset[str]:
        """Return the ids of the tests and modules that may name a path, or none if any test may get it."""
        scopes = {scope for scope, words in self._by_scope if words.may_name(path)}
        return frozenset() if "" in scopes else frozenset(scopes)

    @cached_property
    def _texts(self) -> dict[Path, str]:
        texts = {file: read_bytes(str(file), _MOST_BYTES).decode(errors="replace") for file in self._files}
        return {file: text for file, text in texts.items() if "\0" not in text}

    @cached_property
    def _by_scope(self) -> list[tuple[str, Words]]:
        """The words, with the id of the test or module that has them. That is "" for what all tests share."""
        imports = re.findall(r"(?m)^\s*(?:from|import) .*", "\n".join(self._texts.values()))
        imported = set(re.findall(r"\w+", " ".join(imports)))
        found = [("", Words(self._settings))]
        for file, text in self._texts.items():
            if file in self._modules and file.stem not in imported:
                found += [(scope, Words([_strings(file, part)])) for scope, part in _split(text, self._modules[file])]
            else:
                found.append(("", Words([_strings(file, text)])))
        return found


def _strings(file: Path, text: str) -> str:
    """Return the strings of Python source, or any other text without its own name, which a header may have."""
    if file.suffix == ".py":
        return "\n".join(map("".join, _QUOTED.findall(text)))
    return re.sub(rf"{re.escape(file.name)}(?<![\w.-]{re.escape(file.name)})", "-", text)


def _split(source: str, module: str) -> Iterator[tuple[str, str]]:
    """Yield each statement of a test module, with the id of the test or class that it defines, or else the module's."""
    try:
        statements = ast.parse(source).body
    except SyntaxError:  # it is for a newer Python, or was too long to read whole
        yield module, source
        return
    used = {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}
    for statement in statements:
        name = getattr(statement, "name", "")
        is_test = name.lower().startswith("test") and name not in used and "fixture" not in ast.unparse(statement)
        yield f"{module}::{name}" if is_test else module, ast.unparse(statement)
