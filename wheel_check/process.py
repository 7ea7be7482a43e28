"""The one way to start a command, and to be sure that it has ended."""

import os
import select
import shlex
import shutil
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from wheel_check.errors import RunnerError
from wheel_check.log import Log
from wheel_check.secrets import without_upload_credentials
from wheel_check.text import last_lines

GUEST = Path(__file__).parent / "guest"
CORES = len(os.sched_getaffinity(0))
Command = Sequence[str | Path]

# These would let the caller's modules or pytest options stand in for the wheel's.
_CALLERS_OWN = {
    *("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONINSPECT", "PYTHONOPTIMIZE", "PYTHONSAFEPATH"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX", "VIRTUAL_ENV", "PYTEST_ADDOPTS", "PYTEST_PLUGINS"),
    *("PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_XDIST_TESTRUNUID"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"),  # in a git hook, these lead to the user's repository
}


class Cancelled(BaseException):
    """The run is ending, so a background thread must leave its work."""


def clean_variables() -> dict[str, str]:
    inherited = without_upload_credentials(os.environ)
    return {name: value for name, value in inherited.items() if name not in _CALLERS_OWN}


def tool_variables() -> dict[str, str]:
    """For the tools that are installed with us, whether or not our environment is activated."""
    variables = without_upload_credentials(os.environ)
    beside_packages = Path(__file__).parent.parent / "bin"  # where `pip install --target` puts them
    folders = [sysconfig.get_path("scripts"), str(beside_packages), variables.get("PATH", os.defpath)]
    return variables | {"PATH": os.pathsep.join(folders)}


def tool(name: str) -> str:
    if found := shutil.which(name, path=tool_variables()["PATH"]):
        return found
    raise RunnerError(f"{name} is not installed", "Install wheel-check with its dependencies.")


def module(name: str) -> list[str]:
    """The command for one of our Python tools, which no file in the working folder can shadow."""
    return [sys.executable, "-P", "-m", name]


class Process:
    """A command under a keeper. `launch` gets the keeper's ends of the lifeline, output and news."""

    def __init__(self, log: Log, launch: Callable[[int, int, int], subprocess.Popen[bytes] | None]) -> None:
        check_cancelled()
        self.log = log
        self.pid = 0
        self.status: int | None = None
        self.orphans: list[str] = []
        self.last_output = time.monotonic()
        lifeline, self._lifeline = os.pipe()
        self._output, output = os.pipe()
        self._news, news = os.pipe()
        self._heard = b""
        self._open = [self._output, self._news]
        try:
            self._keeper = launch(lifeline, output, news)
        finally:
            for end in (lifeline, output, news):
                os.close(end)

    def poll(self, seconds: float = 0.1, also: Sequence[int] = ()) -> list[int]:
        """Wait a moment, take in output and news, and return what is readable."""
        check_cancelled()
        return self._poll(seconds, also)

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
        elif self._news in ready:  # only when the output is drained, so that the log is whole at the end
            self._hear(os.read(self._news, 1 << 16))
        if self._news in ready and self._output in ready and not self.pid:
            self._hear(os.read(self._news, 1 << 16))
        return ready

    def _hear(self, data: bytes) -> None:
        if not data:
            self._open.remove(self._news)
            self.status = -9 if self.status is None else self.status
        *lines, self._heard = (self._heard + data).split(b"\n")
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
        os.close(self._lifeline)
        try:
            while self._news in self._open:
                self._poll(1)
        finally:
            os.close(self._output)
            os.close(self._news)
            if self._keeper:
                self._keeper.wait()


def start(
    command: Command,
    log: Log,
    *,
    variables: Mapping[str, str],
    cwd: Path | None = None,
    umask: int = 0o022,
    pass_fds: Sequence[int] = (),
) -> Process:
    def launch(lifeline: int, output: int, news: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", GUEST / "keeper.py", str(news), *command],
            stdin=lifeline,
            stdout=output,
            stderr=output,
            pass_fds=[news, *pass_fds],
            env=variables,
            cwd=cwd,
            umask=umask,
            start_new_session=True,
        )

    log.write(os.fsencode(f"$ {shlex.join(map(str, command))}\n"))
    return Process(log, launch)


@dataclass(frozen=True)
class Result:
    status: int
    output: str
    stalled: bool

    @property
    def tail(self) -> str:
        return last_lines(self.output)


def run(
    command: Command,
    log_path: Path,
    *,
    variables: Mapping[str, str],
    cwd: Path | None = None,
    umask: int = 0o022,
    patience: float = float("inf"),
) -> Result:
    """Run a command to its end, or until it has been silent for `patience` seconds."""
    with Log(log_path) as log, start(command, log, variables=variables, cwd=cwd, umask=umask) as process:
        while process.status is None and time.monotonic() - process.last_output < patience:
            process.poll()
        stalled = process.status is None
    assert process.status is not None
    output = log.tail().removeprefix(f"$ {shlex.join(map(str, command))}\n")
    if process.status and ("No space left on device" in output or "Disk quota exceeded" in output):
        raise RunnerError(f"the disk is full:\n{last_lines(output, 3)}", "Free some space, or use a larger disk.")
    return Result(process.status, output, stalled)


def ask(command: Command, *, variables: Mapping[str, str] | None = None, timeout: float = 60) -> str:
    """What a quick, read-only command prints; nothing where it is missing or fails."""
    try:
        return subprocess.run(
            command,
            input="",
            env=variables or clean_variables(),
            capture_output=True,
            errors="replace",
            timeout=timeout,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


_cancellers: list[object] = []  # a list, since pools nest


def check_cancelled() -> None:
    if _cancellers and threading.current_thread() is not threading.main_thread():
        raise Cancelled


@contextmanager
def cancelling() -> Iterator[None]:
    """Within this block, background threads end their commands and leave."""
    _cancellers.append(None)
    try:
        yield
    finally:
        _cancellers.pop()
