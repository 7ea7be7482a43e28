"""Runs a command with the terminal attached."""

import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wheel_check.util.process import GUEST, Command
from wheel_check.util.secrets import redact

_PAUSE = 0.1  # seconds after which an unfinished line is taken for a prompt
_LONGEST_LINE = 1 << 20


def run_attached(command: Command, variables: Mapping[str, str], cwd: Path) -> int:
    """Run a command on our standard streams, end what it leaves running, and return its status as a shell would.

    Ctrl-C is the command's alone, because debuggers use it. Output that goes to a file or a pipe, such as a CI job's
    log, has its secrets masked.
    """
    parent_pipe, own_end = os.pipe()
    handlers = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGQUIT)}
    line: Command = [sys.executable, "-I", "-S", GUEST / "reaper.py", "--attached", str(parent_pipe), *command]
    try:
        with (
            _output_streams() as (out, err),
            subprocess.Popen(line, env=variables, cwd=cwd, pass_fds=[parent_pipe], stdout=out, stderr=err) as reaper,
            os.fdopen(own_end, "wb"),  # closing it tells the reaper to end everything
        ):
            return reaper.wait()
    finally:
        os.close(parent_pipe)
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def _output_streams() -> Iterator[tuple[int, int]]:
    """Return the descriptors for a command's output and errors. They share one if ours do, which keeps their order."""
    with ExitStack() as stack:
        out = stack.enter_context(_masking(1))
        yield out, out if os.path.sameopenfile(1, 2) else stack.enter_context(_masking(2))


@contextmanager
def _masking(target: int) -> Iterator[int]:
    """Return a descriptor whose output reaches `target` masked. A terminal is returned as it is."""
    if os.isatty(target):
        yield target
        return
    source, write_end = os.pipe()
    thread = threading.Thread(target=_copy_masked, args=(source, target), daemon=True)
    thread.start()
    try:
        yield write_end
    finally:
        os.close(write_end)
        thread.join()


def _copy_masked(source: int, target: int) -> None:
    """Copy until the pipe ends or `target` fails. Closing the pipe then tells the command that nobody reads."""
    with suppress(OSError), os.fdopen(source, "rb", 0) as pipe, os.fdopen(target, "wb", closefd=False) as output:

        def write(data: bytes) -> None:
            output.write(redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape"))
            output.flush()

        pending = b""
        while data := pipe.read(1 << 16):
            lines, newline, pending = (pending + data).rpartition(b"\n")
            write(lines + newline)
            if pending and (len(pending) > _LONGEST_LINE or not select.select([pipe], [], [], _PAUSE)[0]):
                # Half a word may be half a secret.
                end = max(pending.rfind(b" ") + 1, len(pending) - _LONGEST_LINE // 2)
                write(pending[:end])
                pending = pending[end:]
        write(pending)
