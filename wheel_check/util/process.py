"""Starts commands, and makes sure that they and all their descendants end."""

import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from wheel_check.util.errors import DiskFull, Interrupted, RunnerError, mentions_full_disk
from wheel_check.util.log import Log
from wheel_check.util.secrets import without_upload_credentials
from wheel_check.util.text import last_lines

GUEST = Path(__file__).parents[1] / "guest"
CORES = len(os.sched_getaffinity(0))
Command = Sequence[str | Path]

# These would let the caller's modules or pytest options replace the wheel's.
_CALLERS_SETTINGS = {
    *("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONINSPECT", "PYTHONOPTIMIZE", "PYTHONSAFEPATH"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX", "VIRTUAL_ENV", "PYTEST_ADDOPTS", "PYTEST_PLUGINS"),
    *("PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_XDIST_TESTRUNUID"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"),  # in a git hook, these lead to the user's repository
}


class Cancelled(BaseException):
    """Raised in a background thread when the run is ending."""


def clean_env() -> dict[str, str]:
    """Return the variables for the project's code: without upload credentials or the caller's Python settings."""
    inherited = without_upload_credentials(os.environ)
    return {name: value for name, value in inherited.items() if name not in _CALLERS_SETTINGS}


def tool_env() -> dict[str, str]:
    """Return the variables for our own tools, which find them even if our environment is not activated."""
    variables = without_upload_credentials(os.environ)
    beside_packages = Path(__file__).parents[2] / "bin"  # where `pip install --target` puts them
    folders = [str(beside_packages), sysconfig.get_path("scripts"), variables.get("PATH", os.defpath)]
    return variables | {"PATH": os.pathsep.join(folders)}


def tool(name: str) -> str:
    """Return the path of a program that is installed with wheel-check."""
    if found := shutil.which(name, path=tool_env()["PATH"]):
        return found
    raise RunnerError(f"{name} is not installed", "Install wheel-check with its dependencies.")


def module(name: str) -> list[str]:
    """Return the command that runs one of our Python tools, which no file in the working folder can hide."""
    return [sys.executable, "-P", "-m", name]


class Process:
    """A command that runs under a reaper. The end of the `with` block ends it and all its descendants.

    `launch` starts the reaper. It gets the reaper's ends of three pipes: the parent pipe, whose closing tells the
    reaper to end everything, the output, and the status pipe.
    """

    def __init__(self, log: Log, launch: Callable[[int, int, int], subprocess.Popen[bytes] | None]) -> None:
        check_cancelled()
        self.log = log
        self.pid = 0
        self.status: int | None = None
        self.orphans: list[str] = []
        self.last_output = time.monotonic()
        parent_pipe, self._parent_pipe = os.pipe()
        self._output, output = os.pipe()
        self._status_pipe, status_pipe = os.pipe()
        self._partial_line = b""
        self._open = [self._output, self._status_pipe]
        try:
            self._reaper = launch(parent_pipe, output, status_pipe)
        finally:
            for end in (parent_pipe, output, status_pipe):
                os.close(end)

    def poll(self, seconds: float = 0.1, also: Sequence[int] = ()) -> list[int]:
        """Wait for output or a status, up to `seconds`. Return the readable descriptors, with those of `also`."""
        check_cancelled()
        return self._poll(seconds, also)

    def terminate(self, seconds: float) -> None:
        """Send the command SIGTERM, and wait for its end, up to `seconds`."""
        deadline = time.monotonic() + seconds
        if self.pid and self.status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
            while self.status is None and time.monotonic() < deadline:
                self._poll(0.1)

    def _poll(self, seconds: float, also: Sequence[int] = ()) -> list[int]:
        poller = select.poll()
        for descriptor in (*self._open, *also):
            poller.register(descriptor, select.POLLIN)
        ready = [descriptor for descriptor, _ in poller.poll(seconds * 1000)]
        if self._output in ready:
            if data := os.read(self._output, 1 << 20):
                self.last_output = time.monotonic()
                self.log.write(data)
            else:
                self._open.remove(self._output)
        elif self._status_pipe in ready:  # only when the output is drained, so that the log is whole at the end
            self._read_status(os.read(self._status_pipe, 1 << 16))
        if self._status_pipe in ready and self._output in ready and not self.pid:
            self._read_status(os.read(self._status_pipe, 1 << 16))
        return ready

    def _read_status(self, data: bytes) -> None:
        if not data:
            self._open.remove(self._status_pipe)
            self.status = -9 if self.status is None else self.status
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            kind, _, value = line.decode(errors="replace").partition(" ")
            if kind == "pid":
                self.pid = int(value)
            elif kind == "orphan":
                self.orphans.append(value)
            else:
                self.status = int(value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._parent_pipe)
        try:
            while self._status_pipe in self._open:
                self._poll(1)
        finally:
            os.close(self._output)
            os.close(self._status_pipe)
            if self._reaper:
                self._reaper.wait()


def start(
    command: Command,
    log: Log,
    *,
    variables: Mapping[str, str],
    cwd: Path | None = None,
    umask: int = 0o022,
    pass_fds: Sequence[int] = (),
) -> Process:
    """Start a command, with its output going to the log."""

    def launch(parent_pipe: int, output: int, status_pipe: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", GUEST / "reaper.py", str(status_pipe), *command],
            stdin=parent_pipe,
            stdout=output,
            stderr=output,
            pass_fds=[status_pipe, *pass_fds],
            env=variables,
            cwd=cwd,
            umask=umask,
            start_new_session=True,
        )

    log.write(os.fsencode(f"$ {shlex.join(map(str, command))}\n"))
    return Process(log, launch)


Starter = Callable[..., Process]  # `start`, or a function with its parameters


@dataclass(frozen=True)
class Result:
    """How a command ended. `stalled` means that we stopped it because its time was up."""

    status: int
    output: str
    stalled: bool

    @property
    def tail(self) -> str:
        """The last lines of the output."""
        return last_lines(self.output)


def run(
    command: Command,
    log_path: Path,
    *,
    variables: Mapping[str, str],
    cwd: Path | None = None,
    umask: int = 0o022,
    timeout: float = float("inf"),
    deadline: float = float("inf"),
    grace: float = 0,
    start: Starter = start,
) -> Result:
    """Run a command to its end. Stop it after `timeout` seconds of silence, or at the monotonic time `deadline`.

    If we are interrupted, it gets `grace` seconds after a SIGTERM before it is killed.
    """
    with Log(log_path) as log, start(command, log, variables=variables, cwd=cwd, umask=umask) as process:
        try:
            while process.status is None and time.monotonic() < min(process.last_output + timeout, deadline):
                process.poll()
        except Interrupted:
            if grace:
                process.terminate(grace)
            raise
        stalled = process.status is None
    assert process.status is not None
    output = log.tail().removeprefix(f"$ {shlex.join(map(str, command))}\n")
    if process.status and mentions_full_disk(output):
        raise DiskFull(f"the disk is full:\n{last_lines(output, 3)}")
    return Result(process.status, output, stalled)


def query(command: Command, *, variables: Mapping[str, str] | None = None, timeout: float = 60, stdin: str = "") -> str:
    """Return the output of a quick, read-only command, or "" if it is missing or fails."""
    try:
        return subprocess.run(
            command,
            input=stdin,
            env=variables or clean_env(),
            capture_output=True,
            errors="replace",
            timeout=timeout,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


_cancellers: list[object] = []  # a list, since pools nest


def check_cancelled() -> None:
    """Raise `Cancelled` in a background thread if the run is ending."""
    if _cancellers and threading.current_thread() is not threading.main_thread():
        raise Cancelled


@contextmanager
def cancelling() -> Iterator[None]:
    """Make background threads end their commands and stop, for the length of the block."""
    _cancellers.append(None)
    try:
        yield
    finally:
        _cancellers.pop()
