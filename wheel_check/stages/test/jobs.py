"""Decides how many jobs run the tests and how many threads each may use, and says what kept jobs idle."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wheel_check.config.schema import Test
from wheel_check.guest import capacity
from wheel_check.host.facts import Gpu
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules
from wheel_check.stages.test.results import Entry, clean_id
from wheel_check.stages.test.units import group_in_units
from wheel_check.util.text import count, duration, join_truncated, matches

_GIB = 1 << 30
_MEMORY_FOR_CPU_JOB, _MEMORY_FOR_GPU_JOB = _GIB, 2 * _GIB
_GPU_MEMORY_FOR_JOB = 4 * _GIB
_MOST_JOBS_ON_ONE_GPU = 8  # they take turns on it, so more gain little
_LEAST_LOSS = 2  # seconds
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


def check_kept_together(tests: list[Entry], jobs: int, settings: Test) -> Iterator[Finding]:
    """Report the tests that had to stay in one process, if they took clearly longer than one job's share."""
    if jobs == 1 or settings.isolation != "session":
        return
    share = sum(test.result.seconds for test in tests) / jobs
    for unit in group_in_units(tests):
        seconds = sum(test.result.seconds for test in unit)
        reasons = sorted({clean_id(tie) for test in unit for tie in test.case.ties})
        if reasons and len(unit) > 1 and seconds > share + _LEAST_LOSS:
            message = f"{count(len(unit), 'test')} ran in one job for {duration(seconds)}, because of "
            yield rules.KEPT_TOGETHER.at(unit[0].result.id.partition("::")[0], message + join_truncated(reasons, 3))
