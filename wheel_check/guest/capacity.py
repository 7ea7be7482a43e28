"""Tells how many cores and how much memory this process may use, within the limits of its container."""

from __future__ import annotations

import math
import os
import re

from .compiler_words import callers, plain_name

_CGROUPS = "/sys/fs/cgroup"
_MEMORY_OF_A_COMPILER = 4 << 30  # the largest CUTLASS kernels take about this much
_JOB_LIMITS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")


def cores() -> int:
    """Return the number of cores, after the affinity mask and any CPU quota."""
    limits = [len(os.sched_getaffinity(0))]
    for folder in _cgroup_folders():
        quota = _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(limits)


def idle_cores() -> int:
    """Return the number of those cores that no other process is using at this moment."""
    running = int(_words("/proc", "loadavg")[3].partition("/")[0])  # on the whole machine, with this process
    return max(0, min(cores(), (os.cpu_count() or 1) - running + 1))


def free_memory() -> int:
    """Return the bytes of memory that can still be taken."""
    machine = _words("/proc", "meminfo")
    limits = [int(machine[machine.index("MemAvailable:") + 1]) * 1024]
    for folder in _cgroup_folders():
        limit = _words(folder, "memory.max") or _words(folder, "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            stat = _words(folder, "memory.stat")
            # The usage that the kernel states includes the page cache, which it can drop.
            used = sum(int(size) for kind, size in zip(stat[::2], stat[1::2]) if kind in ("anon", "shmem", "total_rss"))
            limits.append(int(limit[0]) - used)
    return max(0, min(limits))


def compilers() -> int:
    """Return how many compiler processes may run at once, by the cores, the free memory and the build's own limits."""
    limits = [int(os.environ[name]) for name in _JOB_LIMITS if os.environ.get(name, "").isdigit()]
    return min(cores(), free_memory() // _MEMORY_OF_A_COMPILER, *filter(None, limits + _job_options()))


def _job_options() -> list[int]:
    """Return the numbers that the build gave to ninja or make with -j."""
    lines = [" ".join(command) for command in callers() if plain_name(command) in ("ninja", "make", "gmake")]
    text = " ".join(["", os.environ.get("MAKEFLAGS", ""), *lines])
    return list(map(int, re.findall(r" (?:-j ?|--jobs[= ])(\d+)", text)))


def _cgroup_folders() -> list[str]:
    """Return the folders of this process's control groups and of their parents, for versions 1 and 2."""
    folders = []
    for line in _words("/proc/self", "cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        parts = path.rstrip("/").split("/")
        folders += [f"{_CGROUPS}/{controllers}{'/'.join(parts[:end])}" for end in range(1, len(parts) + 1)]
    return folders


def _words(folder: str, name: str) -> list[str]:
    try:
        with open(os.path.join(folder, name)) as file:
            return file.read().split()
    except OSError:
        return []
