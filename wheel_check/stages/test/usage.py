"""Notices that the tests ran one of the wheel's programs or loaded one of its libraries, from any kind of process."""

import ctypes
import os
import select
from pathlib import Path
from typing import Self

from wheel_check.formats.modules import module_name
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules

_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000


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


def wheel_unused(*, is_certain: bool) -> Finding:
    """Return the finding for a wheel whose use was not seen."""
    if is_certain:
        return rules.WHEEL_UNUSED.at("pytest", "no test imported the wheel, ran its programs or loaded its libraries")
    message = "no test imported the wheel, and its other files could not be watched, since inotify is at its limit"
    return rules.WHEEL_UNUSED.at("pytest", message, severity="warning")


class OpenWatch:
    """Watches files through inotify. The kernel reports an open also for starting a program and for dlopen."""

    def __init__(self, files: list[Path]) -> None:
        libc = ctypes.CDLL(None)
        self._descriptor = libc.inotify_init1(os.O_CLOEXEC) if files else -1
        mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
        watches = [libc.inotify_add_watch(self._descriptor, os.fsencode(file), mask) for file in files]
        self.is_complete = all(watch >= 0 for watch in watches)  # the machine limits the number of watches

    def was_any_opened(self) -> bool:
        """Return whether any process has opened one of the files."""
        if self._descriptor < 0:
            return False
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
