"""Runs nvcc with its share of the idle cores, so that it compiles for several architectures at once.

The compiler launcher starts this only where nvcc really has to compile, so a cache hit never waits.
"""

from __future__ import annotations

import os
import time

from . import capacity
from .compiler_launcher import execute
from .compiler_words import all_words, count_architectures

_TIME_FOR_OTHERS_TO_START = 0.3


def main(folder: str, *command: str) -> None:
    """Replace this process with the command. `folder` is the launcher's."""
    time.sleep(_TIME_FOR_OTHERS_TO_START)
    jobs, granted = _running_jobs(folder)
    # The other jobs are either waiting here, or are running and so are not among the idle cores.
    processes = min(capacity.compilers(), capacity.idle_cores() + jobs - 1)  # each thread is a compiler process
    threads = min(count_architectures(all_words(list(command), "")), processes // jobs, processes - jobs - granted + 1)
    if threads > 1:
        os.close(os.open(os.path.join(folder, "nvcc-jobs", f"{os.getpid()}+{threads - 1}"), os.O_CREAT))
        command += (f"--threads={threads}",)
    execute(list(command))


def _running_jobs(folder: str) -> tuple[int, int]:
    """Return how many of the build's CUDA compiles are running, with this one, and how many more threads they got."""
    entries = (name.partition("+") for name in os.listdir(os.path.join(folder, "nvcc-jobs")))
    running = [more for pid, _, more in entries if os.path.exists(f"/proc/{pid}")]
    return max(1, running.count("")), sum(map(int, filter(None, running)))
