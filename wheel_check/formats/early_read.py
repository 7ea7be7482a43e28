"""Starts to read the wheel that `audit` is given, before the rest of the program is imported.

Inflating and hashing do not need the GIL. So they go on while the command imports its modules, loads the configuration
and copies the wheel into the run folder, which together take about as long.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wheel_check.formats.wheel import Wheel, start_reading
from wheel_check.util.errors import FormatError
from wheel_check.util.files import state_of
from wheel_check.util.process import cancelling


class EarlyRead:
    """A wheel that other threads are reading."""

    def __init__(self, path: Path) -> None:
        self._path, self._state = path, state_of(path)
        self._stack = ExitStack()
        self._finish = self._stack.enter_context(start_reading(path))
        self._wheel: Wheel | None = None
        self._is_stopped = False

    def facts_about(self, file: Path, meanwhile: Callable[[Wheel], object]) -> Wheel | None:
        """Return the facts about the run folder's copy of the wheel, or None if `file` must be read itself.

        That is so for another wheel, after `stop`, and if the original has changed since the start.
        """
        if self._is_stopped or file.name != self._path.name:
            return None
        self._wheel = self._wheel or self._finish(meanwhile)
        with suppress(OSError):
            if state_of(self._path) == self._state:
                wheel = copy.copy(self._wheel)  # with its parsed metadata
                wheel.path = file
                return wheel
        return None

    def stop(self) -> None:
        """End the threads, and close the file."""
        self._is_stopped = True
        with cancelling():
            self._stack.close()


@contextmanager
def reading_early(files: Iterable[str]) -> Iterator[EarlyRead | None]:
    """Read the first wheel among these files during the block. If it cannot be opened, the audit will report that."""
    early = None
    with suppress(FormatError, OSError):
        wheels = [Path(file) for file in files if file.endswith(".whl") and Path(file).is_file()]
        if wheels and state_of(wheels[0]):  # or a change to the file could not be noticed
            early = EarlyRead(wheels[0])
    try:
        yield early
    finally:
        if early:
            early.stop()
