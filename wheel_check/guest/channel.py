"""The connection between a worker and the supervisor: JSON lines over a socket."""

from __future__ import annotations

import json
import os
import socket
from functools import cache
from typing import Any, Literal, TypedDict

VARIABLE = "WHEEL_CHECK_CHANNEL_FD"


class Layout(TypedDict):
    """What the guards must know. It goes through a file, because the tests' subprocesses need it too."""

    environment: str
    site: str  # site-packages; an "installed path" is relative to it
    copy: str  # of the repository
    project: str  # in that copy; the checks start here
    start: str  # the folder that pytest starts in
    files: dict[tuple[int, int], str]  # device and inode -> installed path, for the wheel's files apart from tests
    shipped_tests: set[str]  # installed paths
    sources: dict[str, str]  # the installed path of a package or module -> what it was made from
    packages: list[str]  # the installed paths of the outermost packages
    modules: set[str]  # the dotted names of the wheel's modules
    packages_and_namespaces: set[str]  # those, and all that lie above them
    top_names: set[str]  # top-level names that must never be found in the project
    project_names: set[str]  # top-level names that are the project's own package, even if the wheel lacks it
    waived_files: set[str]  # files of the project that the wheel's code may see
    observations: str  # the file to report to
    empty_folder: str


class Orders(TypedDict):
    """The supervisor's first message to a worker."""

    supervisor: int  # its process id
    gpu: bool  # whether the tests are expected to use one
    files: list[str] | None  # the only files to collect, or None for all
    only_below: list[str] | None  # the ids of the only files and folders whose tests are wanted
    ignored: list[str]  # files not to collect
    skipped: list[tuple[str, str]]  # for each override that skips: a regular expression for ids, and the message
    list_files: bool  # report the test files without importing them
    find_ties: bool  # report which tests must stay together
    asks_for_more: bool  # the first selection is only the start
    kernels_without_torch: bool  # a library of the wheel has kernels, and does not link to torch
    coverage: Literal["whole", "part", "total", "shard"]  # the last two add up the parts, and run no tests


class Selection(TypedDict):
    """The supervisor's answer to a collection, or to a request for more. The lists hold positions in the collection."""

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
            self._send_line(self._encode(fields).encode())

    def send_started(self, position: int) -> None:
        """Send `Started`. This and `send_passed` avoid the JSON encoder, which is slow for each test."""
        if self._getpid() == self._pid:
            self._send_line(b'{"event": "Started", "position": %d}' % position)

    def send_passed(self, position: int, seconds: float) -> None:
        """Send the `Result` of a test that has passed, with nothing else to report."""
        if self._getpid() == self._pid:
            self._send_line(
                b'{"event": "Result", "position": %d, "outcome": "passed", "seconds": %f}' % (position, seconds)
            )

    def share(self, descriptors: list[int]) -> None:
        """Give the supervisor copies of these file descriptors."""
        socket.send_fds(self._socket, [b"\n"], descriptors)

    def receive(self) -> Any:
        """Wait for the supervisor's next message, and return it."""
        return self._decode(self._reader.readline().decode())

    def _send_line(self, line: bytes) -> None:
        data = line + b"\n"
        while data:
            data = data[self._write(self._descriptor, data) :]


@cache
def channel() -> Channel:
    """Return the worker's channel. Its variable is removed, so that a pytest which a test starts does not see it."""
    return Channel(int(os.environ.pop(VARIABLE)))
