"""What a static index needs from the place that holds its files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, NamedTuple

from wheel_check.stages.publish.destination import hash_stream

PAGE = "index.html"
Change = Callable[[bytes | None], bytes]  # from the old content, or None if there is none, to the new


class Entries(NamedTuple):
    """What is directly in one folder."""

    files: dict[str, int]  # name -> size
    folders: list[str]


class Store(ABC):
    """Files under keys such as `demo/index.html`. A folder is "" or ends with a slash. Several jobs may write at once.

    A failure is a `RunnerError` or an `OSError`, and leaves no half-written file under any key.
    """

    root: str  # the absolute path at which keys start, in the file system or in the bucket

    @abstractmethod
    def check_writable(self) -> None:
        """Raise an error if it is clear, without writing, that writing will fail."""

    @abstractmethod
    def entries(self, folder: str) -> Entries:
        """Return what is in a folder, which need not exist."""

    @abstractmethod
    def open(self, key: str) -> IO[bytes]:
        """Open a file for reading and seeking. Raise `FileNotFoundError` if it is not there."""

    @abstractmethod
    def read_page(self, folder: str) -> bytes | None:
        """Return a folder's page, or None if it has none."""

    def read_page_copy(self, folder: str) -> bytes | None:
        """Return the copy of a page that installers get in its place, if there is one. It is written after the page."""
        return None

    @abstractmethod
    def add(self, key: str, path: Path, sha256: str) -> str:
        """Store a file unless the key is taken. Return the hash of the file that has the key."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """Store a small file that is the same whichever job writes it."""

    @abstractmethod
    def update_page(self, folder: str, change: Change) -> None:
        """Change a folder's page, with no other change in between. `change` may be called again with a newer page."""

    @abstractmethod
    def delete(self, keys: Collection[str]) -> None:
        """Delete those of the files that exist, in this order."""

    def sha256(self, key: str) -> str:
        """Return a file's hash, or "" if it is not there."""
        try:
            with self.open(key) as file:
                return hash_stream(file)
        except FileNotFoundError:
            return ""
