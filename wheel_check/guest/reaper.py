"""Runs between wheel-check and a command, so that no process that the command starts is left behind.

As a Linux subreaper it inherits every descendant, even one that moved to another session. Its standard input is the
parent pipe. When that closes, even because wheel-check was killed, it ends all descendants.

Usage: reaper.py STATUS_PIPE COMMAND..., or to leave the terminal to the command: reaper.py --attached PARENT_PIPE ...
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_GRACE = 0.25  # helpers such as multiprocessing's resource tracker leave just after their parent
_KILL_TIMEOUT = 5.0  # a process stuck in a GPU driver may never die


def split(status_pipe: int) -> None:
    """Fork, and return in the child. The parent watches the child, writes to `status_pipe`, and never returns."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = os.fork()
    if child == 0:
        os.close(status_pipe)
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        return
    try:
        os.write(status_pipe, b"pid %d\n" % child)
        status = _wait(child)
        deadline = time.monotonic() + _GRACE
        while _has_children() and time.monotonic() < deadline:
            time.sleep(0.005)
        if _has_children():
            _report_orphans(status_pipe)
        _end_descendants()
        os.write(status_pipe, b"status %d\n" % status)
    finally:
        _end_descendants()
        os._exit(0)


def split_attached(parent_pipe: int) -> None:
    """Fork, and return in the child, which keeps the terminal. The parent exits with the child's status."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):  # the terminal sends these to the child too
        signal.signal(number, lambda *_: None)
    child = os.fork()
    if child == 0:
        os.close(parent_pipe)
        return
    status = -signal.SIGTERM
    try:
        status = _wait(child, parent_pipe)
    finally:
        _end_descendants()
        os._exit(status if status >= 0 else 128 - status)


def _report_orphans(status_pipe: int) -> None:
    for pid in _descendants():
        if command := _read(pid, "cmdline").replace(b"\0", b" ").replace(b"\n", b" "):
            os.write(status_pipe, b"orphan %s\n" % command[:200].strip())


def _wait(child: int, parent_pipe: int = 0) -> int:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return os.waitstatus_to_exitcode(status)
        if pid == 0:
            if parent_pipe in select.select([parent_pipe, woken], [], [])[0]:
                _end_descendants()
                return -signal.SIGKILL
            os.read(woken, 4096)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _end_descendants() -> None:
    deadline = time.monotonic() + _KILL_TIMEOUT
    while _has_children() and time.monotonic() < deadline:
        for pid in _descendants():
            try:
                os.kill(pid, signal.SIGKILL)
            except OSError:
                continue
        time.sleep(0.005)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        fields = _read(pid, "stat").rpartition(b")")[2].split()
        if fields:
            children.setdefault(int(fields[1]), []).append(pid)
    family = [os.getpid()]
    for pid in family:
        family.extend(children.get(pid, ()))
    return family[1:]


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


if __name__ == "__main__":
    if sys.argv[1] == "--attached":
        del sys.argv[1]
        split_attached(int(sys.argv[1]))
    else:
        split(int(sys.argv[1]))
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        print(f"{sys.argv[2]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)
