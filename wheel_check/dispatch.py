"""Runs a parsed command. The one place where an exception becomes a message and an exit status."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from wheel_check import secrets
from wheel_check.errors import Error, Interrupted, blame_runner
from wheel_check.options import Options
from wheel_check.reports import terminal

# Every other command is the pipeline or a part of it.
_OWN_MODULE = ("upload", "reproduce", "diff", "report", "init")


def dispatch(name: str, given: dict[str, Any]) -> int:
    secrets.learn_variables(os.environ)
    atexit.register(gc.freeze)  # spares the last collection, a tenth of a small audit's time
    try:
        with _interruptible(), _libraries_silenced(), _pypa_build_first(), _tuned_for_threads():
            if name == "explain":
                return int(import_module("wheel_check.actions.explain").main(given["arguments"]))
            options = Options.parse(given)
            if name in _OWN_MODULE:
                return int(import_module(f"wheel_check.actions.{name}").main(options))
            return int(import_module("wheel_check.pipeline").main(name, options))
    except Interrupted as stop:
        terminal.complain(str(stop))
        return stop.status
    except (Error, OSError) as problem:
        error = blame_runner(problem) if isinstance(problem, OSError) else problem
        terminal.complain(str(error), error.hint)
        return error.status


@contextmanager
def _tuned_for_threads() -> Iterator[None]:
    """Threads that inflate need the GIL for a moment after each chunk, and by default wait 5 ms for it."""
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(0.0001)
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*thresholds)


@contextmanager
def _pypa_build_first() -> Iterator[None]:
    """Invoke and `python -m` put the project first on sys.path, where its build.py would hide PyPA's `build`."""
    before = list(sys.path)
    sys.path.sort(key=lambda entry: Path(entry, "build.py").exists())
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def _libraries_silenced() -> Iterator[None]:
    """nox shows every library's debug log, URLs and all; and the backend's warnings would bury ours."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _interruptible() -> Iterator[None]:
    """The first signal unwinds the run. Later ones are ignored, so that the clean-up can finish."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if in_main_thread else []

    def interrupt(number: int, _: object) -> None:
        for each in numbers:
            signal.signal(each, lambda *_: None)
        raise Interrupted(number)

    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
