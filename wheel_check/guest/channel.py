"""The connection between a worker and the supervisor: JSON lines over a socket."""

from __future__ import annotations

import json
import os
import socket
from functools import cache
from typing import Any, Literal, TypedDict

VARIABLE = "WHEEL_CHECK_CHANNEL_FD"


class Orders(TypedDict):
    """The supervisor's first message to a worker."""

    supervisor: int  # its process id
    site: str
    roots: list[str]
    gpu: bool  # whether the tests are expected to use one
    files: list[str] | None  # the only files to collect, or None for all
    ignored: list[str]  # files not to collect
    list_files: bool  # report the test files without importing them
    coverage: Literal["whole", "part", "total"]  # "total" adds up the parts, and runs no tests


class Selection(TypedDict):
    """The supervisor's answer to a collection. Both lists hold positions in that collection."""

    positions: list[int]  # the tests to run
    with_retry: list[int]  # those that will run again in a new process if they fail


class Channel:
    """The worker's end of the connection."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._reader = self._socket.makefile("rb")
        # These are bound now, because tests may patch the modules.
        self._encode, self._decode = json.JSONEncoder().encode, json.JSONDecoder().decode
        self._write, self._getpid = os.write, os.getpid
        self._descriptor, self._pid = descriptor, os.getpid()

    def send(self, event: str, **fields: Any) -> None:
        """Send an event. A process that a test forked stays silent, unless it finds that forks are unusable."""
        if self._getpid() == self._pid or event == "ForkUnusable":
            fields["event"] = event
            data = (self._encode(fields) + "\n").encode()
            while data:
                data = data[self._write(self._descriptor, data) :]

    def share(self, descriptors: list[int]) -> None:
        """Give the supervisor copies of these file descriptors."""
        socket.send_fds(self._socket, [b"\n"], descriptors)

    def receive(self) -> Any:
        """Wait for the supervisor's next message, and return it."""
        return self._decode(self._reader.readline().decode())


@cache
def channel() -> Channel:
    """Return the worker's channel. Its variable is removed, so that a pytest which a test starts does not see it."""
    return Channel(int(os.environ.pop(VARIABLE)))
