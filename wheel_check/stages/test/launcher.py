"""Starts pytest workers: as new processes, or as forks of one that has imported torch."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from wheel_check.guest.channel import VARIABLE
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.util import process
from wheel_check.util.log import Log


class Launcher:
    """One for each job, since each job may have a GPU of its own."""

    def __init__(self, environment: Environment, tree: Path, arguments: list[str], variables: dict[str, str]) -> None:
        self._python, self._tree, self._variables = environment.executable, tree, variables
        self._arguments = ["-p", f"{GUEST_PACKAGE}.plugin", *arguments]
        self._fork_server: socket.socket | None = None

    def start_fork_server(
        self, held: ExitStack, log_path: Path, timeout: float, refuse: Callable[[str], object]
    ) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        held.enter_context(ours)
        with theirs:
            command: process.Command = [self._python, "-m", f"{GUEST_PACKAGE}.fork_server", str(theirs.fileno())]
            log = held.enter_context(Log(log_path))
            fork_server = process.start(
                command, log, variables=self._variables, cwd=self._tree, pass_fds=[theirs.fileno()]
            )
            held.enter_context(fork_server)
        deadline = time.monotonic() + timeout
        while fork_server.status is None and time.monotonic() < deadline:
            if ours.fileno() in fork_server.poll(also=[ours.fileno()]):
                answer = ours.recv(1000).decode()
                if answer == "ready":
                    self._fork_server = ours
                else:
                    refuse(answer or "torch cannot be imported on its own")
                return
        refuse("torch cannot be imported on its own")

    def start(self, log: Log, line: socket.socket, variables: dict[str, str], *, afresh: bool) -> process.Process:
        if afresh or not (fork_server := self._fork_server):
            command: process.Command = [self._python, "-m", "pytest", *self._arguments]
            variables = self._variables | variables | {VARIABLE: str(line.fileno())}
            return process.start(command, log, variables=variables, cwd=self._tree, pass_fds=[line.fileno()])

        def fork(parent_pipe: int, output: int, status_pipe: int) -> None:
            request = json.dumps({"arguments": self._arguments, "variables": variables})
            socket.send_fds(fork_server, [request.encode()], [parent_pipe, output, status_pipe, line.fileno()])

        return process.Process(log, fork)
