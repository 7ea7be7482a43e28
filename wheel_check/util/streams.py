"""Lets a command go on when nobody reads its output, as after `| head`, `>&-` or a closed terminal."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

_NO_READER = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF)


@contextmanager
def tolerant_streams() -> Iterator[None]:
    """Discard output that nobody reads, for the length of the block.

    Progress on standard error is discarded after any error. A result that a full disk cuts short is still an error.
    """
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            _send_to_null(descriptor)  # or else the next file that we open would get this number
    for descriptor in (1, 2):
        os.set_blocking(descriptor, True)  # some CI agents pass pipes that refuse a write when they are full
    with (
        Path(os.devnull).open("w", encoding="utf-8") as null,
        redirect_stdout(cast(TextIO, _Stream(sys.stdout or null, is_result=True))),
        redirect_stderr(cast(TextIO, _Stream(sys.stderr or null, is_result=False))),
    ):
        yield


class _Stream:
    """Passes everything on to `stream`, until writing to it fails."""

    def __init__(self, stream: TextIO, *, is_result: bool) -> None:
        self._stream, self._is_result = stream, is_result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_after_error():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_after_error():
            self._stream.flush()

    @contextmanager
    def _discarding_after_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _send_to_null(self._stream.fileno())  # Python flushes the stream once more when it exits
            if self._is_result and error.errno not in _NO_READER:
                raise


def _send_to_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    os.set_inheritable(null, True)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
