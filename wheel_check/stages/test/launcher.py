"""Starts pytest workers: as new processes, or as forks of one that has imported torch."""

import socket
import time
from contextlib import ExitStack
from pathlib import Path

from wheel_check.guest.channel import VARIABLE
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.util import process
from wheel_check.util.fork_server import ForkServer
from wheel_check.util.log import Log

_NO_TORCH = "torch cannot be imported on its own"


class Launcher:
    """Starts the workers of one job. Each job has its own launcher, because it may have its own GPU."""

    def __init__(self, environment: Environment, tree: Path, arguments: list[str], variables: dict[str, str]) -> None:
        self._python, self._tree, self._variables = environment.executable, tree, variables
        self._arguments = ["-p", f"{GUEST_PACKAGE}.plugin", *arguments]
        self._fork_server: ForkServer | None = None

    def start_fork_server(self, stack: ExitStack, log_path: Path, timeout: float) -> str:
        """Start the process that later workers are forked from, and let `stack` end it.

        Return the reason why forks cannot be used, or "" if they can.
        """
        command: process.Command = [self._python, "-m", f"{GUEST_PACKAGE}.pytest_server"]
        server = ForkServer(command, log_path, stack, variables=self._variables, cwd=self._tree)
        if (answer := server.wait(time.monotonic() + timeout)) != "ready":
            return answer or _NO_TORCH
        self._fork_server = server
        return ""

    def start(self, log: Log, channel: socket.socket, variables: dict[str, str], *, no_fork: bool) -> process.Process:
        """Start one worker, which reports to `channel` and has these additional variables."""
        if no_fork or not (fork_server := self._fork_server):
            command: process.Command = [self._python, "-m", "pytest", *self._arguments]
            variables = self._variables | variables | {VARIABLE: str(channel.fileno())}
            return process.start(command, log, variables=variables, cwd=self._tree, pass_fds=[channel.fileno()])
        return fork_server.fork({"arguments": self._arguments, "variables": variables}, log, [channel.fileno()])
