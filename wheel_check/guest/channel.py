"""A worker's line to the supervisor: JSON lines over a socket."""

from __future__ import annotations

import json
import os
import socket
from functools import cache
from typing import Any

VARIABLE = "WHEEL_CHECK_CHANNEL_FD"


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._reader = self._socket.makefile("rb")
        # Bound now, since tests may patch the modules' own.
        self._encode, self._decode = json.JSONEncoder().encode, json.JSONDecoder().decode
        self._write, self._getpid = os.write, os.getpid
        self._descriptor, self._pid = descriptor, os.getpid()

    def send(self, event: str, **facts: Any) -> None:
        if self._getpid() == self._pid or event == "unfit":  # not from a copy that a test forked
            facts["event"] = event
            data = (self._encode(facts) + "\n").encode()
            while data:
                data = data[self._write(self._descriptor, data) :]

    def share(self, descriptors: list[int]) -> None:
        socket.send_fds(self._socket, [b"\n"], descriptors)

    def receive(self) -> Any:
        return self._decode(self._reader.readline().decode())


@cache
def channel() -> Channel:
    """The variable is taken out, so that a pytest which a test starts knows nothing of us."""
    return Channel(int(os.environ.pop(VARIABLE)))
