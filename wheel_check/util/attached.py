"""Runs a command with the terminal attached."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from wheel_check.util.process import GUEST, Command


def run_attached(command: Command, variables: Mapping[str, str], cwd: Path) -> int:
    """Run a command on our standard streams, end what it leaves running, and return its status as a shell would.

    Ctrl-C is the command's alone, because debuggers use it.
    """
    parent_pipe, own_end = os.pipe()
    handlers = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGQUIT)}
    line: Command = [sys.executable, "-I", "-S", GUEST / "reaper.py", "--attached", str(parent_pipe), *command]
    try:
        with (
            subprocess.Popen(line, env=variables, cwd=cwd, pass_fds=[parent_pipe]) as reaper,
            os.fdopen(own_end, "wb"),  # closing it tells the reaper to end everything
        ):
            return reaper.wait()
    finally:
        os.close(parent_pipe)
        for number, handler in handlers.items():
            signal.signal(number, handler)
