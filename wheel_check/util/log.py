"""Log files of bounded size, with secrets masked."""

import os
import re
from pathlib import Path
from typing import Self

from wheel_check.util.secrets import redact

HEAD = 32 << 20
TAIL = 256 << 10
_FILE_TAIL = 16 << 10  # how much `tail_of` reads
_LONGEST_LINE = 1 << 20
_COMPILER_ERROR = re.compile(rb": *(fatal |catastrophic )?error\b|^error\[|undefined reference to")
_MOST_ERRORS = 1000


class Log:
    """Appends the first `HEAD` and the last `TAIL` bytes of a stream to a file, in whole lines.

    Of the lines between, it keeps a compiler's errors: they show why a build failed, or that it went on regardless.
    """

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._pending = bytearray()
        self._written = 0
        self._dropped = 0
        self._errors: list[str] = []
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        """Add output to the log. Lines are masked as a whole, so a secret that is split between writes is found."""
        self._tail += data
        del self._tail[:-TAIL]
        self._pending += data
        if self._written >= HEAD:
            self._drop(len(self._pending) - TAIL)
        elif b"\n" in data:
            self._flush(self._pending.rindex(b"\n") + 1)
        elif len(self._pending) > _LONGEST_LINE:
            self._flush(len(self._pending))

    def tail(self) -> str:
        """Return the end of the output so far."""
        return _decode_tail(self._tail, cut=len(self._tail) == TAIL)

    def _flush(self, length: int) -> None:
        self._file.write(redact(self._pending[:length].decode(errors="replace")).encode())
        self._written += length
        del self._pending[:length]

    def _drop(self, length: int) -> None:
        if length <= 0:
            return
        length = max(length, self._pending.find(b"\n", length, length + 4000))  # to the end of a line
        dropped = self._pending[:length]
        if len(self._errors) < _MOST_ERRORS and (b"error" in dropped or b"undefined" in dropped):
            lines = (line for line in dropped.split(b"\n") if len(line) < 2000 and _COMPILER_ERROR.search(line))
            self._errors += (redact(line.decode(errors="replace")) + "\n" for line in lines)
        self._dropped += length
        del self._pending[:length]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            if self._dropped:
                rest = "".join(self._errors[:_MOST_ERRORS]) + _decode_tail(self._pending, cut=True)
                self._file.write(f"\n[{self._dropped} bytes left out]\n{rest}".encode())
            else:
                self._flush(len(self._pending))


def _decode_tail(data: bytes | bytearray, *, cut: bool) -> str:
    """Return the end of some output as masked text. `cut` says that its start was cut off."""
    text = data.decode(errors="replace")
    # Half a secret would no longer be recognised, so the first, cut word is dropped.
    return redact(re.sub(r"^\S{1,4000}", "", text) if cut else text)


def tail_of(descriptor: int) -> str:
    """Return the end of an open file as masked text."""
    start = max(0, os.fstat(descriptor).st_size - _FILE_TAIL)
    return _decode_tail(os.pread(descriptor, _FILE_TAIL, start), cut=start > 0)


def read_tail(path: Path) -> str:
    """Return the end of a file as masked text, or "" if it does not exist."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        return tail_of(file.fileno())
