"""Starts commands as forks of a process that has done their slow imports. guest/forking.py is the other side."""

import json
import os
import shlex
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from wheel_check.util import process
from wheel_check.util.log import Log


class ForkServer:
    """A server that `stack` ends. `command` gets one more argument: the descriptor that it listens on."""

    def __init__(
        self, command: process.Command, log: Path, stack: ExitStack, *, variables: Mapping[str, str], cwd: Path
    ) -> None:
        self._variables = dict(variables)
        self._answer: str | None = None
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        stack.enter_context(self._socket)
        with theirs:
            command, output = [*command, str(theirs.fileno())], stack.enter_context(Log(log))
            self._process = process.start(command, output, variables=variables, cwd=cwd, pass_fds=[theirs.fileno()])
            stack.enter_context(self._process)

    def wait(self, deadline: float) -> str:
        """Wait for the imports, up to a monotonic time. Return "ready", the server's reason for giving up, or ""."""
        while self._answer is None:
            if self._socket.fileno() in self._process.poll(also=[self._socket.fileno()]):
                self._answer = self._socket.recv(1000).decode()
            elif self._process.status is not None or time.monotonic() > deadline:
                self._answer = ""
        return self._answer

    def fork(self, request: object, log: Log, descriptors: Sequence[int] = ()) -> process.Process:
        """Start a fork, which gets the request and these further descriptors."""

        def send(*pipes: int) -> None:
            socket.send_fds(self._socket, [json.dumps(request).encode()], [*pipes, *descriptors])

        return process.Process(log, send)

    def starter(self, unread: tuple[str, ...], deadline: float) -> process.Starter:
        """Return a replacement for `process.start`. `unread` are prefixes of variables that no early import reads.

        It starts a new process if another variable differs from the server's, or if the server is not ready in time.
        """

        def start(
            command: process.Command, log: Log, *, variables: Mapping[str, str], cwd: Path | None, umask: int = 0o022
        ) -> process.Process:
            changed = {name: value for name, value in variables.items() if self._variables.get(name) != value}
            is_same = self._variables.keys() <= variables.keys() and all(name.startswith(unread) for name in changed)
            if is_same and self.wait(deadline) == "ready":
                words = list(map(str, command))
                log.write(os.fsencode(f"$ {shlex.join(words)}\n"))
                with suppress(OSError):  # the server has been killed, perhaps for lack of memory
                    return self.fork({"command": words, "variables": changed, "cwd": str(cwd or Path.cwd())}, log)
            return process.start(command, log, variables=variables, cwd=cwd, umask=umask)

        return start
