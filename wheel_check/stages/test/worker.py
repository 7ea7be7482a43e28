"""Watches one pytest process until it exits, crashes or takes too long."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from wheel_check.guest.channel import Orders, Selection
from wheel_check.stages.test import events, stack_dumps
from wheel_check.util import process
from wheel_check.util.log import tail_of
from wheel_check.util.text import describe_exit, last_lines

Phase = Literal["start", "collection", "test", "exit"]


@dataclass
class Worker:
    """One pytest process. `phase` and `subject` say what it is doing, and so what a crash or a hang is blamed on."""

    timeout: float
    session_deadline: float
    asks_for_more: bool = False
    phase: Phase = "start"
    subject: str = ""
    since: float = field(default_factory=time.monotonic)
    status: int | None = None  # stays None if it had to be ended
    evidence: str = ""  # its last output and its stacks
    orphans: list[str] = field(default_factory=list)
    _phase_timeout: float = 0
    _captures: list[int] = field(default_factory=list)  # the files in which pytest captures output

    def enter(self, phase: Phase, subject: str = "", timeout: float = 0) -> None:
        """Start the clock for a new phase. `timeout` replaces the usual limit."""
        self.phase, self.subject, self.since, self._phase_timeout = phase, subject, time.monotonic(), timeout

    def describe_death(self, session_timeout: float) -> str:
        """Return why the process ended early."""
        if self.status is not None:
            return f"the process {describe_exit(self.status)}"
        if time.monotonic() > self.session_deadline:
            return f"the session's {session_timeout:g} s ran out"
        return f"it did not end within {self._phase_timeout or self.timeout:g} s"

    def watch(
        self,
        start: Callable[[socket.socket], process.Process],
        orders: Orders,
        handle: Callable[[events.Event], Selection | None],
    ) -> None:
        """Start the process and pass its events to `handle`. What that returns, if not None, is sent back."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            pytest = start(theirs)
            try:
                with pytest:
                    theirs.close()
                    _send(ours, orders)
                    self._follow(ours, pytest, handle)
            except process.Cancelled:  # leaving the block has moved the last output to the log
                self._set_evidence(stack_dumps.python_stacks(pytest.log.tail()))
                raise
            finally:
                for capture in self._captures:
                    os.close(capture)

    def _follow(
        self, channel: socket.socket, pytest: process.Process, handle: Callable[[events.Event], Selection | None]
    ) -> None:
        try:
            for event in self._events(channel, pytest):
                if (answer := handle(event)) is not None:
                    _send(channel, answer)
        except process.Cancelled:
            stack_dumps.request(pytest.pid)
            time.sleep(0.2)
            raise
        self.status, self.orphans = pytest.status, pytest.orphans
        if self.status is None:
            self._set_evidence(stack_dumps.of_hung_process(pytest))
        else:
            self._set_evidence(stack_dumps.of_ended_process(pytest.log.tail()))

    def _set_evidence(self, stacks: str) -> None:
        captured = last_lines("".join(map(tail_of, self._captures)), 10)
        self.evidence = "\n".join(text for text in (captured, stacks) if text)

    def _is_overdue(self) -> bool:
        deadline = min(self.since + (self._phase_timeout or self.timeout), self.session_deadline)
        return time.monotonic() > deadline

    def _events(self, channel: socket.socket, pytest: process.Process) -> Iterator[events.Event]:
        pending = b""
        open_channels = [channel.fileno()]
        while not self._is_overdue():
            has_ended = pytest.status is not None
            ready = pytest.poll(0 if has_ended else 0.1, open_channels)
            if channel.fileno() in ready:
                data = self._receive(channel)
                if not data:
                    open_channels = []
                *lines, pending = (pending + data).split(b"\n")
                yield from (events.decode(line) for line in lines if line)
                if self.phase == "test" and not self.asks_for_more:
                    time.sleep(0.002)  # the events of quick tests then arrive in groups, which costs them less
            elif has_ended:
                return

    def _receive(self, channel: socket.socket) -> bytes:
        try:
            data, descriptors, _, _ = socket.recv_fds(channel, 1 << 20, 2)
        except ConnectionResetError:
            return b""
        self._captures += descriptors
        return data


def _send(channel: socket.socket, message: Orders | Selection) -> None:
    with suppress(BrokenPipeError, ConnectionResetError):  # the exit status will show why the worker has gone
        channel.sendall(json.dumps(message).encode() + b"\n")
