"""Fills ccache on idle cores, with the last build's commands, while setuptools compiles one file at a time.

The backend still runs each of its commands, and gets a hit only if ccache finds the same inputs.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import subprocess
import sys
import time

from . import capacity
from .compiler_words import EARLY_COMPILE, NESTED, checksum, read_bytes
from .header_search import HeaderSearch

# These options write nothing but the output, or files beside it.
_HARMLESS = re.compile(
    r"[^-@].*|-([cow]|[IDUOgmi].*|W[^,]*|f[^=]*|(std|fvisibility|arch)=.*|pthread|ccbin|lineinfo"
    r"|-?use_fast_math|-expt-.*|-compiler-options|Xcompiler)"
)


def before_compile(folder: str, command: list[str], words: list[str]) -> None:
    """Store one of the backend's commands for the next build. If the last build had it too, start those after it."""
    if "-o" not in command or not all(map(_HARMLESS.fullmatch, words)):
        return
    line = json.dumps([os.getcwd(), *command])
    with open(f"{folder}/next-commands", "a") as file:
        file.write(f"{line}\n")
    previous = os.fsdecode(read_bytes(f"{folder}/previous-commands")).splitlines()
    if line not in previous:
        return
    with open(_lock_of(folder, line), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # wait for its early compile, if that is running
    if os.fork() == 0:
        try:
            _start_all(folder, previous[previous.index(line) + 1 :])
        finally:
            os._exit(0)


def _start_all(folder: str, lines: list[str]) -> None:
    """Start these commands whenever a core is idle. They run from the last, so that the backend waits at most once."""
    for number in range(3):  # the backend may wait until its pipes close
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
    fcntl.flock(os.open(f"{folder}/ahead", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails if another does this
    del os.environ[NESTED]
    running: list[subprocess.Popen[bytes]] = []
    for line in reversed(lines):
        while not os.path.exists(path := _lock_of(folder, line)):
            time.sleep(0.05)
            running = [process for process in running if process.poll() is None]
            if capacity.idle_cores() and len(running) + 1 < capacity.compilers():
                cwd, *command = json.loads(line)
                command[command.index("-o") + 1] = f"{path}.o"
                with open(path, "a") as lock:  # the compile holds it as its standard input
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    env = os.environ | {EARLY_COMPILE: path}
                    running.append(subprocess.Popen([f"{folder}/launch", *command], cwd=cwd, env=env, stdin=lock))


def _lock_of(folder: str, line: str) -> str:
    """Return the path of the file that is made when a command starts, early or not."""
    return f"{folder}/ahead-{checksum([line])}"


def main(folder: str, *command: str) -> None:
    """Run an early compile for ccache. Fail if an input has changed since it started, so that ccache stores nothing."""
    with open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # if memory runs out, the kernel ends this compile and not the backend's
    lock = os.environ[EARLY_COMPILE]
    if "-MF" not in command:
        command += ("-MD", "-MF", f"{lock}.d")
    subprocess.run(command, check=True)
    inputs = os.fsdecode(read_bytes(command[command.index("-MF") + 1])).replace("\\\n", " ").partition(":")[2].split()
    paths = set()
    for path in map(os.path.abspath, [*inputs, *HeaderSearch(folder, list(command)).folders_of_build()]):
        paths |= {path, os.path.realpath(path)}
        while (path := os.path.dirname(path)).startswith(os.path.dirname(folder) + "/"):  # a folder may be replaced
            paths.add(path)
    sys.exit(max(os.lstat(path).st_ctime_ns for path in paths) >= os.stat(lock).st_ctime_ns)
