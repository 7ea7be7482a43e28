"""Watches which files are opened, by any process and from any language."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, and the length of the name, which is 0 for a watched file


class OpenWatch:
    """Watches files through inotify. The kernel also reports an open for starting a program and for dlopen."""

    def __init__(self, files: Iterable[Path]) -> None:
        libc = ctypes.CDLL(None)
        self._descriptor = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        self._files: dict[int, Path] = {}
        self.is_complete = True  # the machine limits the number of watches
        for file in files:
            watch = libc.inotify_add_watch(self._descriptor, os.fsencode(file), ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT))
            self._files[watch] = file
            self.is_complete &= watch >= 0

    def opened(self) -> set[Path]:
        """Return the files that have been opened since the last call."""
        events = b""
        if self._descriptor >= 0:
            with suppress(BlockingIOError):
                while True:
                    events += os.read(self._descriptor, 1 << 16)
        return {self._files[watch] for watch, mask, _, _ in _EVENT.iter_unpack(events) if mask & _IN_OPEN}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
