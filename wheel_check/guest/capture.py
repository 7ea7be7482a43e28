"""The files in which pytest captures output."""

from __future__ import annotations

import os
import stat

_LARGEST = 1 << 20
_KEPT = 1 << 16


class Captures:
    """Finds pytest's capture files, and keeps them small."""

    def __init__(self) -> None:
        self.descriptors: list[int] = []
        # These are bound now, because tests may patch `os`.
        self._seek, self._read, self._cut, self._write = os.lseek, os.pread, os.ftruncate, os.write

    def find(self) -> None:
        """Find the files. Call this while pytest is capturing."""
        self.descriptors = [os.dup(fd) for fd in (1, 2) if stat.S_ISREG(os.fstat(fd).st_mode)]

    def trim(self) -> None:
        """Keep only the end of a large capture, because pytest reads all of it into memory and keeps it there."""
        for capture in self.descriptors:
            if (size := self._seek(capture, 0, os.SEEK_CUR)) > _LARGEST:
                tail = self._read(capture, _KEPT, size - _KEPT).partition(b"\n")[2]
                self._cut(capture, 0)
                self._seek(capture, 0, os.SEEK_SET)
                self._write(capture, b"[%d bytes left out]\n%s" % (size - len(tail), tail))
