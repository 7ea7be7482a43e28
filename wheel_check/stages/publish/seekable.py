"""The base of the files that are fetched in parts."""

import io
import os


class SeekableReader(io.RawIOBase):
    """Keeps the position in a file. A subclass sets `_size`, and moves `_position` as it reads."""

    _position = 0
    _size = 0

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True."""
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move to a position, and return it."""
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position
