"""Handles those of pytest's arguments that cannot work as usual under the supervisor."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from wheel_check.util.errors import UsageError
from wheel_check.util.text import command_line

_LAST_FAILED = ("--lf", "--last-failed")
_NEED_TERMINAL = ("--pdb", "--trace", "--pdbcls")
_RUN_NO_TESTS = (
    *("-h", "--help", "-V", "--version", "--co", "--collect-only", "--collectonly", "--markers"),
    *("--fixtures", "--fixtures-per-test", "--setup-only", "--setup-plan", "--cache-show"),
)
_NEED_CACHE = ("--ff", "--failed-first", "--sw", "--stepwise", "--sw-skip", "--stepwise-skip", "--lfnf")
_ASKS_FOR_OUTPUT = re.compile(r"-[xql]*[sv].*|--verbose|--capture(=no|=tee-sys)?|--durations(=.*)?")


class PytestArgs(NamedTuple):
    """The arguments that pytest gets, and the options of ours that stand for the others."""

    words: tuple[str, ...]
    last_failed: bool
    verbose: bool


def interpret(words: Sequence[str], run_folder: str | None) -> PytestArgs:
    """Return what the arguments mean here, or raise an error that says what to use. `run_folder` is --out."""
    names = [word.partition("=")[0] for word in words]
    kept = tuple(word for word in words if word not in _LAST_FAILED)
    if option := next((name for name in names if name in (*_NEED_TERMINAL, *_RUN_NO_TESTS)), None):
        shell = command_line(["wheel-check", "shell", *(["--out", run_folder] if run_folder else []), "--", "pytest"])
        why = "runs no tests" if option in _RUN_NO_TESTS else "needs a terminal, which the test stage does not give it"
        raise UsageError(f"pytest's {option} {why}", f"Use: {shell} {command_line(words)}")
    if option := next((name for name in names if name in _NEED_CACHE), None):
        raise UsageError(f"pytest's {option} needs its cache, but each run starts without one", "Use --last-failed.")
    return PytestArgs(kept, len(kept) < len(words), any(map(_ASKS_FOR_OUTPUT.fullmatch, words)))
