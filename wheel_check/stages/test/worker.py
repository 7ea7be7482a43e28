"""Watches one pytest process to its end, whichever way that comes."""

import json
import os
import re
import shlex
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from wheel_check.guest.stacks import DUMP_SIGNAL
from wheel_check.util import process
from wheel_check.util.log import Log, tail_of
from wheel_check.util.text import last_lines

Event = dict[str, Any]
Phase = Literal["start", "collection", "test", "exit"]
_NATIVE_STACKS = {
    "py-spy": "dump --native --pid {}",
    "eu-stack": "-n 30 -p {}",
    "gdb": "-nx -batch --readnever -iex 'set debuginfod enabled off' -p {} -ex 'bt 25'",
}


@dataclass
class Worker:
    """`phase` and `subject` say what it is doing, and so whom a crash or a hang is pinned on."""

    timeout: float
    session_deadline: float
    phase: Phase = "start"
    subject: str = ""
    since: float = field(default_factory=time.monotonic)
    allowed: float = 0
    status: int | None = None  # stays None if it had to be ended
    evidence: str = ""
    orphans: list[str] = field(default_factory=list)
    _captures: list[int] = field(default_factory=list)

    def enter(self, phase: Phase, subject: str = "", timeout: float = 0) -> None:
        self.phase, self.subject, self.since, self.allowed = phase, subject, time.monotonic(), timeout

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > min(self.since + (self.allowed or self.timeout), self.session_deadline)

    def watch(
        self,
        log: Log,
        start: Callable[[socket.socket], process.Process],
        orders: Event,
        handle: Callable[[Event], object],
    ) -> None:
        """`handle` gets each event. What it returns, if not None, is the answer."""
        ours, theirs = socket.socketpair()
        with ours, theirs, start(theirs) as pytest:
            theirs.close()
            _answer(ours, orders)
            try:
                for event in self._events(ours, pytest):
                    if (answer := handle(event)) is not None:
                        _answer(ours, answer)
                self.status, self.orphans = pytest.status, pytest.orphans
                output = "".join(map(tail_of, self._captures))
                said = self._stacks(pytest) if self.status is None else _last_words(log.tail())
                self.evidence = "\n".join(filter(None, [last_lines(output, 10), said]))
            finally:
                for capture in self._captures:
                    os.close(capture)

    def _events(self, line: socket.socket, pytest: process.Process) -> Iterator[Event]:
        pending, listening = b"", [line.fileno()]
        while not self.is_overdue:
            has_ended = pytest.status is not None
            ready = pytest.poll(0 if has_ended else 0.1, listening)
            if line.fileno() in ready:
                try:
                    data, descriptors, _, _ = socket.recv_fds(line, 1 << 20, 2)
                except ConnectionResetError:
                    data, descriptors = b"", []
                self._captures += descriptors
                listening = listening if data else []
                *lines, pending = (pending + data).split(b"\n")
                yield from map(json.loads, filter(None, lines))
                if self.phase == "test":
                    time.sleep(0.002)  # quick tests then arrive in batches, and do not pay for waking us
            elif has_ended:
                return

    def _stacks(self, pytest: process.Process) -> str:
        before = pytest.log.tail()
        with suppress(ProcessLookupError):
            if pytest.pid:
                os.kill(pytest.pid, DUMP_SIGNAL)
        deadline = time.monotonic() + 0.4
        while time.monotonic() < deadline:
            pytest.poll(0.05)
        pytest.log.write(b"\n")
        after = pytest.log.tail()
        start = after.find("hread 0x", max(0, len(before) - 1) if after.startswith(before) else 0)
        python = _own_frames(after[after.rfind("\n", 0, start) + 1 :] if start >= 0 else "")
        native = _native_stack(pytest.pid)
        pytest.log.write(native.encode())
        return "\n".join(filter(None, [last_lines(before, 3), python, "\n".join(native.splitlines()[:12])]))


def _answer(line: socket.socket, answer: object) -> None:
    with suppress(BrokenPipeError, ConnectionResetError):  # its status will tell why it has gone
        line.sendall(json.dumps(answer).encode() + b"\n")


def _last_words(output: str) -> str:
    before, fatal, stacks = output.rpartition("Fatal Python error")
    return f"{last_lines(before, 3)}\n{_own_frames(fatal + stacks)}" if fatal else last_lines(output, 15)


def _own_frames(stacks: str) -> str:
    noise = ("/_pytest/", "/pluggy/", "/pytest/", '"<frozen', "/runpy.py", "/_wheel_check/", "Extension modules:")
    own = [line for line in stacks.splitlines() if line and not any(map(line.__contains__, noise))][:60]
    return re.sub(r'File "[^"]*?/(tree|site-packages|host-packages)/', 'File "', "\n".join(own))


def _native_stack(pid: int) -> str:
    for name, arguments in _NATIVE_STACKS.items():
        if pid and (program := shutil.which(name)):
            lines = process.query([program, *shlex.split(arguments.format(pid))], timeout=10).splitlines()
            if frames := [line[:200] for line in lines if line.startswith(("#", "    "))]:
                return "\n".join([f"Native stack, from {name}:", *frames]) + "\n"
    return ""
