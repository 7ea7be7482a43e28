"""Watches which files are opened, by any process and from any language."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

_IN_OPEN, _IN_Q_OVERFLOW, _IN_ONESHOT = 0x20, 0x4000, 0x80000000
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, and the length of the name, which is 0 for a watched file


class OpenWatch:
    """Watches files through inotify. The kernel also reports an open for starting a program and for dlopen."""

    def __init__(self, files: Iterable[str]) -> None:
        libc = ctypes.CDLL(None)
        self._descriptor = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        self._files: dict[int, list[str]] = {}  # the links to a file share its watch
        self.unwatched: set[str] = set()  # the machine limits the number of watches, and of waiting events
        mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
        for file in files:
            watch = libc.inotify_add_watch(self._descriptor, os.fsencode(file), mask)
            if watch >= 0:
                self._files.setdefault(watch, []).append(file)
            else:
                self.unwatched.add(file)

    def opened(self) -> set[str]:
        """Return the files that have been opened. Call it once, at the end."""
        events = b""
        if self._descriptor >= 0:
            with suppress(BlockingIOError):
                while True:
                    events += os.read(self._descriptor, 1 << 16)
        masks = [(watch, mask) for watch, mask, _, _ in _EVENT.iter_unpack(events)]
        opened = {file for watch, mask in masks if mask & _IN_OPEN for file in self._files[watch]}
        if any(mask & _IN_Q_OVERFLOW for _, mask in masks):
            self.unwatched |= {file for files in self._files.values() for file in files} - opened
        return opened

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
