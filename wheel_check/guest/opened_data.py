"""Searches the data files that the wheel's code has opened for the names of modules and of other files."""

from __future__ import annotations

from _io import FileIO
from os import fsencode
from posix import stat
from stat import S_ISREG

CYTHON_MARK = "cython_runtime"  # each Cython extension has this string, and may have compressed its others
_MOST_BYTES = 1 << 18  # at the start of each file
_MOST_FILES = 100  # the last ones that were opened
_WORD_STARTS = (b'"', b"'", b" ", b"=", b",", b"\n", b"./")
_PICKLE_STARTS = (b"\x80", b"PK")  # a torch checkpoint is a ZIP file that begins with a pickle


class OpenedData:
    """A set of files. Each is read when it is first searched."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes | None] = {}  # by path, the oldest first

    def add(self, file: str) -> None:
        """Add a file by its absolute path."""
        self._contents[file] = self._contents.pop(file, None)
        for old in list(self._contents)[:-_MOST_FILES]:
            self._contents.pop(old, None)

    def names_module(self, name: str) -> bool:
        """Return whether a file names this module, or something in it."""
        word = fsencode(name)
        for data in self._containing(word):
            if data.startswith(_PICKLE_STARTS):
                forms = [word + end for end in (b".", b"\n", b"\x94")]
            else:
                forms = [start + word + end for start in _WORD_STARTS for end in (b".", b'"', b"'")]
            if any(form in data for form in forms):
                return True
        return False

    def names_path(self, path: str, *, as_end: bool = False) -> bool:
        """Return whether a file has this relative path. With `as_end`, it may be the end of a longer one."""
        if "/" not in path and "." not in path:  # a plain word proves nothing
            return False
        word, starts = fsencode(path), (*_WORD_STARTS, b"/") if as_end else _WORD_STARTS
        return any(start + word in b"\n" + data for data in self._containing(word) for start in starts)

    def _containing(self, word: bytes) -> list[bytes]:
        found = []
        for file, known in list(self._contents.items()):
            data = self._contents[file] = read_bytes(file, _MOST_BYTES) if known is None else known
            if word in data:
                found.append(data)
        return found


def has_c_string(file: str, module: str) -> bool:
    """Return whether a binary has a string that is the name of this module, or of something in it."""
    from mmap import ACCESS_READ, mmap

    with FileIO(file) as stream, mmap(stream.fileno(), 0, access=ACCESS_READ) as data:
        word = fsencode(module)
        position = data.find(word)
        while position > 0:
            before, after = data[position - 1 : position], data[position + len(word) : position + len(word) + 1]
            if after in b"\0." and not (before.isalnum() or before in b"_./-"):
                return True
            position = data.find(word, position + 1)
    return False


def read_bytes(file: str, size: int = -1) -> bytes:
    """Return the start of a file, or all of it. What is not a readable, regular file is empty."""
    try:
        if not S_ISREG(stat(file).st_mode):
            return b""
        with FileIO(file) as stream:
            return stream.read(size)
    except OSError:
        return b""
