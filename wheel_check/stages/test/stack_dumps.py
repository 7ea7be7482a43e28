"""Gets the stacks that explain why a worker crashed or hangs."""

import os
import shlex
import shutil
import time
from contextlib import suppress

from wheel_check.guest.stacks import DUMP_SIGNAL
from wheel_check.util import process
from wheel_check.util.stacks import project_frames
from wheel_check.util.text import last_lines

_NATIVE_STACK_TOOLS = {
    "py-spy": "dump --native --pid {}",
    "eu-stack": "-n 30 -p {}",
    "gdb": "-nx -batch --readnever -iex 'set debuginfod enabled off' -p {} -ex 'bt 25'",
}


def request(pid: int) -> None:
    """Ask a worker to print its Python stacks."""
    if pid:
        with suppress(ProcessLookupError):
            os.kill(pid, DUMP_SIGNAL)


def python_stacks(output: str) -> str:
    """Return the project's frames of the stacks that faulthandler printed into this output."""
    start = output.find("hread 0x")  # "Thread 0x" or "Current thread 0x"
    if start < 0:
        return ""
    line_start = output.rfind("\n", 0, start) + 1
    return project_frames(output[line_start:])


def of_hung_process(pytest: process.Process) -> str:
    """Return the last output of a worker that is still running, with its Python stacks and its native stack."""
    before = pytest.log.tail()
    request(pytest.pid)
    deadline = time.monotonic() + 0.4
    while time.monotonic() < deadline:
        pytest.poll(0.05)
    pytest.log.write(b"\n")
    python = python_stacks(pytest.log.tail().removeprefix(before))
    native = _native_stack(pytest.pid)
    pytest.log.write(native.encode())
    parts = (last_lines(before, 3), python, "\n".join(native.splitlines()[:12]))
    return "\n".join(part for part in parts if part)


def of_ended_process(output: str) -> str:
    """Return the last output of a worker, with the stacks that it printed if it crashed."""
    before, heading, stacks = output.rpartition("Fatal Python error")
    if not heading:
        return last_lines(output, 15)
    return f"{last_lines(before, 3)}\n{project_frames(heading + stacks)}"


def _native_stack(pid: int) -> str:
    for name, arguments in _NATIVE_STACK_TOOLS.items():
        if pid and (program := shutil.which(name)):
            lines = process.query([program, *shlex.split(arguments.format(pid))], timeout=10).splitlines()
            if frames := [line[:200] for line in lines if line.startswith(("#", "    "))]:
                return "\n".join([f"Native stack, from {name}:", *frames]) + "\n"
    return ""
