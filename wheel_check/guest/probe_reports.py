"""The files in which the probe's steps report. Standard output is not used, because it belongs to the wheel."""

from __future__ import annotations

import faulthandler
import json
import os
import re
import signal
import sys
import traceback
from typing import Any, NoReturn

Facts = dict[str, Any]  # the host decodes these as `Report`, in stages/smoke/execution.py
_OWN_FRAME = re.compile(r'  File "(<frozen|.*/(_wheel_check|importlib)/)')


class ReportFile:
    """One step's report: a line of JSON for each thing that it learned, so that a crash loses nothing."""

    def __init__(self, folder: str, number: int) -> None:
        self.path = f"{folder}/{number}.json"
        self.output_path = f"{folder}/{number}.out"
        self.stacks_path = f"{folder}/{number}.stack"
        self._stacks = -1
        self._writer = os.getpid()

    def write(self, **facts: Any) -> None:
        """Add facts, unless this process is a copy that the wheel's code forked."""
        if self.is_writer():
            with open(self.path, "a") as file:
                file.write(json.dumps(facts) + "\n")

    def read(self) -> Facts:
        """Return all facts. A later value replaces an earlier one, but dictionaries are merged."""
        facts: Facts = {}
        for line in _text_of(self.path).split("\n")[:-1]:
            for name, value in json.loads(line).items():
                facts[name] = {**facts.get(name, {}), **value} if isinstance(value, dict) else value
        return facts

    def read_stacks(self) -> str:
        """Return the stacks that a crash or a timeout left."""
        return _text_of(self.stacks_path)

    def clear(self) -> None:
        """Forget an earlier try."""
        open(self.path, "w").close()

    def is_writer(self) -> bool:
        """Return whether this is the process that the report is about."""
        return os.getpid() == self._writer

    def attach(self) -> None:
        """Make this process the writer, and send its output and its stacks to the step's files."""
        self._writer = os.getpid()
        output = os.open(self.output_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        self._stacks = os.open(self.stacks_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        faulthandler.enable(self._stacks)

    def set_deadline(self, seconds: float) -> None:
        """Dump the stacks and end this process after so many seconds."""
        # The watchdog is a C thread, which needs neither the GIL nor a signal. It stops when Python exits; the
        # alarm does not.
        faulthandler.dump_traceback_later(seconds, file=self._stacks, exit=True)
        signal.alarm(int(seconds) + 3)

    def cancel_deadline(self) -> None:
        """Undo `set_deadline`."""
        faulthandler.cancel_dump_traceback_later()
        signal.alarm(0)


def describe_error(error: BaseException) -> Facts:
    """Return the facts about an exception."""
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    try:
        message = str(error)
    except Exception:
        message = "(it has no message)"
    is_cycle = "partially initialized" in message
    return {
        "error": f"{type(error).__name__}: {message}"[:2000],
        "traceback": "".join(line for line in lines if not _OWN_FRAME.match(line))[-8000:],
        "is_exit": isinstance(error, SystemExit),
        "missing_module": _missing_module(error),
        "invalid_file": str(error.filename) if isinstance(error, SyntaxError) else "",
        "cycle_partner": innermost.f_globals.get("__name__", "") if is_cycle else "",
    }


def exit_now(status: int) -> NoReturn:
    """End the process without Python's clean-up."""
    try:
        sys.stdout.flush()
    finally:
        os._exit(status)


def _missing_module(error: BaseException) -> str:
    """Return the module that was not found, also if the package raised its own error in place of Python's."""
    for candidate in (error, error.__cause__, error.__context__):
        if isinstance(candidate, ModuleNotFoundError) and candidate.name:
            is_replaced = candidate is error or isinstance(error, (ImportError, RuntimeError, SystemExit))
            # A fallback that fails in its own way, such as by an undefined symbol, is a different failure.
            if is_replaced and (candidate is error or not getattr(error, "name", None)):
                return candidate.name
    return ""


def _text_of(path: str) -> str:
    if not os.path.exists(path):
        return ""
    with open(path, errors="replace") as file:
        return file.read()
