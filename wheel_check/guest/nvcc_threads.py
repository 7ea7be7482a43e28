"""Runs nvcc with its share of the idle cores, so that it compiles for several architectures at once.

The compiler launcher starts this only where nvcc really has to compile, so a cache hit never waits.
"""

from __future__ import annotations

import os
import time

from . import capacity
from .compiler_launcher import execute
from .compiler_words import all_words, count_architectures

_MEMORY_OF_A_THREAD = 4 << 30  # each is a compiler process; the largest CUTLASS kernels take about this much
_TIME_FOR_OTHERS_TO_START = 0.3
_JOB_LIMITS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")


def main(folder: str, *command: str) -> None:
    """Replace this process with the command. `folder` is the launcher's."""
    time.sleep(_TIME_FOR_OTHERS_TO_START)
    jobs = _running_jobs(folder)
    limits = [int(os.environ[name]) for name in _JOB_LIMITS if os.environ.get(name, "").isdigit()]
    # The other jobs are either waiting here, or are running and so are not among the idle cores.
    processes = min(capacity.cores(), capacity.idle_cores() + jobs - 1, *limits)
    processes = min(processes, capacity.free_memory() // _MEMORY_OF_A_THREAD)
    threads = min(count_architectures(all_words(list(command), "")), processes // jobs)
    execute([*command, f"--threads={threads}"] if threads > 1 else list(command))


def _running_jobs(folder: str) -> int:
    """Return how many of the build's CUDA compiles are running, with this one."""
    running = os.path.join(folder, "nvcc-jobs")
    return max(1, sum(os.path.exists(f"/proc/{pid}") for pid in os.listdir(running)))
