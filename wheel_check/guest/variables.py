"""Notices which environment variables the tests change, even for a moment."""

from __future__ import annotations

import os
import re
import sys
from itertools import islice
from traceback import walk_stack
from types import FrameType
from typing import Any

from .code_kinds import is_test_code

_PYTESTS_OWN = (b"PYTEST_", b"COV_CORE_", b"COVERAGE_")
_SET_FOR_EACH_TEST = b"PYTEST_CURRENT_TEST"


class Changes:
    """Compares the environment with the one that a user's process would have after the same imports."""

    def __init__(self) -> None:
        self._environ = os.environ
        self._now: dict[bytes, bytes] = vars(os.environ)["_data"]
        self._production = dict(self._now)
        self._written: set[bytes] = set()  # at any time; only these need to be compared
        self._touched: set[bytes] = set()
        self._before_tests: set[bytes] | None = None
        put, unset = os.putenv, os.unsetenv

        def putenv(name: Any, value: Any, /) -> None:
            put(name, value)
            if name != _SET_FOR_EACH_TEST:
                self._note(os.fsencode(name), os.fsencode(value))

        def unsetenv(name: Any, /) -> None:
            unset(name)
            if name != _SET_FOR_EACH_TEST:
                self._note(os.fsencode(name), None)

        vars(os).update(putenv=putenv, unsetenv=unsetenv)  # os.environ calls these

    def begin_test(self) -> None:
        """Start to collect the changes for the next test."""
        if self._before_tests is None:  # a module keeps the value that it read while it was imported
            self._before_tests = self._touched
        self._touched = set(self._before_tests)
        self.sample()

    def sample(self) -> None:
        """Note the variables that differ at this moment."""
        if os.environ is not self._environ:  # a mock has taken its place
            mocked = {os.fsencode(name): os.fsencode(str(value)) for name, value in dict(os.environ).items()}
            differing = mocked.items() ^ self._production.items()
            self._touched.update(name for name, _ in differing if not name.startswith(_PYTESTS_OWN))
        for name in self._written:
            if self._now.get(name) != self._production.get(name):
                self._touched.add(name)

    def during_test(self) -> list[str]:
        """Return the names of the variables that differed at some time during the current test."""
        return sorted(map(os.fsdecode, self._touched))

    def _note(self, name: bytes, value: bytes | None) -> None:
        if name.startswith(_PYTESTS_OWN) or value == self._now.get(name) == self._production.get(name):
            return
        caller = sys._getframe(2)
        if _is_importing_package(caller):
            self._production.pop(name, None)
            if value is not None:
                self._production[name] = value
            return
        self._written.add(name)
        # Restoring the environment starts by clearing it. `sample` sees any other clearing that lasts.
        callers = {frame.f_code.co_name for frame, _ in islice(walk_stack(caller), 5)}
        is_restoring = "popitem" in callers and "_patch_dict" not in callers
        if value != self._production.get(name) and not is_restoring:
            self._touched.add(name)


def _is_importing_package(frame: FrameType | None) -> bool:
    """Return whether an installed package is being imported. What it sets then, it sets for users too."""
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_code.co_filename.endswith("/pytest_server.py"):  # it replays what importing torch did
            return frame.f_code.co_name == "exec_module"
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    if not file.startswith(sys.prefix):
        return False
    inner = file[len(sys.prefix) :]
    return not is_test_code(inner) and not re.search(r"/_?pytest[^/]*/", inner)
