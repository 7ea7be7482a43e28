"""What the guards know about the wheel and the project, and how they report to the supervisor.

Every Python process of the test environment imports this module, so it avoids imports that take time.
"""

from __future__ import annotations

import marshal
import sys
from os import fsencode
from os.path import dirname, join, normpath

# Tests often patch `os`, and the file guard replaces some of it. These are the originals.
from posix import O_APPEND, O_WRONLY, close, getcwd, stat, write
from posix import open as open_descriptor
from sys import _getframe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, TypeVar

    from .channel import Layout

    Function = TypeVar("Function", bound=Callable[..., object])

LAYOUT_FILE = "layout.marshal"  # beside this module
ELSEWHERE_VARIABLE = "WHEEL_CHECK_WORKING_FOLDER"  # for plugin_elsewhere.py
_OWN_FOLDER = join(dirname(__file__), "")
_MODULE = type(sys)

# Whose code a frame runs
WHEEL = "wheel"
TESTS = "tests"  # the project's code, and whatever else is not installed
LIBRARY = "library"  # the standard library and other installed packages
PYTEST = "pytest"
PLUMBING = "plumbing"  # the import system, generated code and the guards, which all act for their caller

# How Python code used a file of the project. These are too many to be observations, so they have a file of their own.
USES_SUFFIX = ".uses"
BY_ABSOLUTE_PATH = "absolute"  # the tests, pytest or an import opened it
BY_RELATIVE_PATH = "relative"
GIVEN = "given"  # the wheel opened it, and had it from the tests
UNOWNED = "unowned"  # neither the wheel's code nor the tests' was on the stack, as in a pool's thread
DOUBTFUL = "doubtful"  # the wheel seems to have chosen it, but it was not hidden


class View:
    """The layout of the test environment, as one process sees it."""

    def __init__(self) -> None:
        with open(_OWN_FOLDER + LAYOUT_FILE, "rb") as file:
            self.layout: Layout = marshal.loads(file.read())
        self.prepared_at = stat(_OWN_FOLDER + LAYOUT_FILE).st_ctime_ns
        self._installed_folders = (self.layout["environment"], sys.prefix, dirname(dirname(_standard_module())))
        self._owners: dict[str, str] = {}
        self._reported: set[bytes] = set()

    def installed_path(self, path: str) -> str:
        """Return the site-relative path of the wheel's file that `path` is or links to, or ""."""
        try:
            status = stat(path)
        except (OSError, ValueError):
            return ""
        return self.layout["files"].get((status.st_dev, status.st_ino), "")

    def in_project(self, path: str) -> bool:
        """Return whether a path is in the copy of the project. Links are not followed."""
        return (absolute(path) + "/").startswith(self.layout["copy"] + "/")

    def working_folder(self) -> str:
        """Return the working folder if it is one that we chose. If a test has changed to another one, return ""."""
        folder = absolute(".")
        return folder if folder in (self.layout["start"], self.layout["project"]) else ""

    def source_folder(self, folder: str) -> str:
        """Return the project's folder that an installed folder of the wheel was made from, or ""."""
        for installed, source in self.layout["sources"].items():
            if rest := _below(folder, join(self.layout["site"], installed)):
                return normpath(join(source, rest))
        return ""

    def path_in_package(self, path: str) -> str:
        """Return where a file of the project would be installed if it is in one of the wheel's packages, or ""."""
        for installed, source in self.layout["sources"].items():
            if rest := _below(path, source):
                inner = normpath(join(installed, rest))
                if any(_below(inner, root) for root in self.layout["packages"]):
                    return inner
        return ""

    def owner_of_file(self, file: str) -> str:
        """Return whose code is in this file."""
        if file not in self._owners:
            self._owners[file] = self._find_owner(file)
        return self._owners[file]

    def is_known_test_file(self, path: str) -> bool:
        """Return whether this file has already been found to hold the tests' code."""
        return self._owners.get(path) == TESTS

    def owner(self, frame: FrameType) -> str:
        """Return whose code a frame runs."""
        return self.owner_of_file(frame.f_code.co_filename)

    def caller(self) -> tuple[str, FrameType | None]:
        """Return whom the current file operation is done for, and their frame. The owner is "" if there is none."""
        frame: FrameType | None = _getframe(1)
        while frame:
            if frame.f_code.co_name == "_find_and_load":  # imports are the import guard's job
                return PLUMBING, frame
            if (owner := self.owner(frame)) in (WHEEL, TESTS, PYTEST):
                return owner, frame
            frame = frame.f_back
        return "", None

    def report(self, event: str, **fields: object) -> None:
        """Append an observation to the supervisor's file, once. stages/test/observations.py describes them."""
        self._append(self.layout["observations"], ascii({"event": event, **fields}).encode() + b"\n")

    def report_use(self, how: str, file: str) -> None:
        """Tell the supervisor how a file of the project was used, once."""
        self._append(self.layout["observations"] + USES_SUFFIX, fsencode(f"{how} {file}\0"))

    def _append(self, file: str, line: bytes) -> None:
        if line in self._reported:
            return
        self._reported.add(line)
        try:
            descriptor = open_descriptor(file, O_WRONLY | O_APPEND)
        except OSError:  # a test has used up the descriptors, or runs as another user
            return
        write(descriptor, line)
        close(descriptor)

    def _find_owner(self, file: str) -> str:
        if file.startswith("<doctest"):
            return TESTS
        if file.startswith(("<", _OWN_FOLDER)) or file.endswith("/importlib/__init__.py"):
            return PLUMBING
        if self.installed_path(file):
            return WHEEL
        if self.in_project(file) or not file.startswith(self._installed_folders):
            return TESTS
        if "/_pytest/" in file:
            return PYTEST
        return TESTS if _below(file, self.layout["site"]) in self.layout["shipped_tests"] else LIBRARY


def absolute(path: str) -> str:
    """Return a normalized absolute path, or "" if the working folder has been removed."""
    try:
        return normpath(path if path.startswith("/") else join(getcwd(), path))
    except OSError:
        return ""


def namespace_of(module: object) -> dict[str, Any]:
    """Return a module's attributes without running code of its class, as a lazy module has. Other objects have none."""
    if not issubclass(type(module), _MODULE):
        return {}
    namespace: dict[str, Any] = vars(_MODULE)["__dict__"].__get__(module)
    return namespace


def as_import_machinery(function: Function) -> Function:
    """Make a function's frames look like importlib's, which warnings, debuggers and torch.compile all skip."""
    function.__code__ = function.__code__.replace(co_filename="<frozen importlib._bootstrap (wheel-check)>")
    return function


def _below(path: str, folder: str) -> str:
    """Return `path` relative to `folder`, or "" if it is outside."""
    if path == folder:
        return "."
    return path[len(folder) + 1 :] if path.startswith(folder + "/") else ""


def _standard_module() -> str:
    return sys.modules["encodings"].__file__ or ""
