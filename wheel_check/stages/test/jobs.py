"""Decides how many jobs run the tests, and how many threads each may use."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wheel_check.config.schema import Test
from wheel_check.guest import capacity
from wheel_check.host.facts import Gpu
from wheel_check.util.text import matches

_GIB = 1 << 30
_MEMORY_FOR_CPU_JOB, _MEMORY_FOR_GPU_JOB = _GIB, 2 * _GIB
_GPU_MEMORY_FOR_JOB = 4 * _GIB
_MOST_JOBS_ON_ONE_GPU = 8  # they take turns on it, so more gain little
_THREADS = "OMP_NUM_THREADS"  # torch, MKL and OpenBLAS all follow it
_THREAD_SETTINGS = (_THREADS, "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def number_of_jobs(settings: Test, gpus: Sequence[Gpu], gpu_groups: int) -> int:
    """Return `test.jobs`, or what "auto" stands for. The jobs take turns in using `gpu_groups` groups of the GPUs."""
    if settings.jobs != "auto":
        return settings.jobs
    limits = [capacity.cores(), capacity.free_memory() // (_MEMORY_FOR_GPU_JOB if gpus else _MEMORY_FOR_CPU_JOB)]
    if gpus:
        on_each = min(gpu.free_memory for gpu in gpus) // _GPU_MEMORY_FOR_JOB
        limits.append(gpu_groups * max(1, min(on_each, _MOST_JOBS_ON_ONE_GPU)))
    return max(1, min(limits))


def thread_variables(settings: Test, jobs: int, variables: Mapping[str, str], project: Path) -> dict[str, str]:
    """Return the variable that divides the cores between the jobs, unless the user has a say in the threads."""
    if jobs == 1 or any(variables.get(name) for name in _THREAD_SETTINGS):
        return {}
    if any(matches(pattern, _THREADS) for pattern in settings.protect_env):
        return {}
    # Ours would win over an `os.environ.setdefault` there.
    if any(file.is_file() and _THREADS.encode() in file.read_bytes() for file in project.rglob("conftest.py")):
        return {}
    return {_THREADS: str(max(1, capacity.cores() // jobs))}
