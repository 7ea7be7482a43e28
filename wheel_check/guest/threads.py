"""Helpers for forking a process that may have threads."""

from __future__ import annotations

import os
import warnings


def fork() -> int:
    """Fork, without the warning that Python gives when there are threads."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return os.fork()


def has_threads() -> bool:
    """Return whether this process has more than one thread, native ones included."""
    return len(os.listdir("/proc/self/task")) > 1


def has_threads_after_fork() -> bool:
    """Return `has_threads`, but without those that end before a fork, as OpenBLAS's do."""
    if has_threads():
        if (pid := fork()) == 0:
            os._exit(0)
        os.waitpid(pid, 0)
    return has_threads()
