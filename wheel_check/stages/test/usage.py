"""Decides whether the tests used the wheel at all."""

from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.modules import module_name
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.run.findings import Finding
from wheel_check.run.record import FAILURES, TestResult
from wheel_check.stages.test import rules


def files_to_watch(wheel: Wheel, site: Path) -> list[Path]:
    """Return the files whose use counts as a use of the wheel: programs and libraries, or all if it has no modules."""
    names = [name for name in wheel.names if not name.startswith(f"{wheel.dist_info}/")]
    has_modules = any(map(module_name, names))
    files = []
    for name in names:
        file = site / installed_path(name)
        is_program = not name.endswith(".py") and file.is_file() and file.stat().st_mode & 0o100
        if not has_modules or name in wheel.binaries or ".data/scripts/" in name or is_program:
            files.append(file)
    return files


def check_unused(wheel: Wheel, results: list[TestResult], *, is_certain: bool) -> Iterator[Finding]:
    """Report a wheel whose use was not seen, unless it has no files or the results already explain that."""
    has_files = any(not name.startswith(f"{wheel.dist_info}/") for name in wheel.names)
    has_failures = any(result.outcome in FAILURES for result in results)  # a test may fail before it imports the wheel
    if not has_files or has_failures or not any(result.was_executed for result in results):
        return
    if is_certain:
        yield rules.WHEEL_UNUSED.at("pytest", "no test imported the wheel, ran its programs or loaded its libraries")
    else:
        message = "no test imported the wheel, and its other files could not be watched, since inotify is at its limit"
        yield rules.WHEEL_UNUSED.at("pytest", message, severity="warning")
