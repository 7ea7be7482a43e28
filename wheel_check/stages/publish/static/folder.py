"""Keeps a static index in a folder, which may be on NFS.

A file is written in a private folder and then linked to its name, which fails if the name is taken. Pages are changed
under a lock. The kernel releases locks when their process ends, so a job that was killed blocks nobody.
"""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from wheel_check.stages.publish.static.store import PAGE, Change, Entries, Store
from wheel_check.util import files
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.locks import holder_of, try_lock

_LOCK = ".wheel-check.lock"


class FolderStore(Store):
    """A folder, which is made if it is missing. `timeout` is how many seconds to wait for another job's lock."""

    def __init__(self, path: Path, timeout: float) -> None:
        self.root, self._path, self._timeout = str(path), path, timeout

    def check_writable(self) -> None:
        """Raise an error unless the folder, or the nearest parent that exists, can be written."""
        nearest = next(path for path in (self._path, *self._path.parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise RunnerError(f"{nearest} is not a folder that can be written", "Check `publish.static-index`.")

    def entries(self, folder: str) -> Entries:
        """Return what is in a folder."""
        found = Entries({}, [])
        with suppress(FileNotFoundError), os.scandir(self._path / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # another job has just removed it
                    if entry.is_dir():
                        found.folders.append(entry.name)
                    else:
                        found.files[entry.name] = entry.stat().st_size
        return found

    def open(self, key: str) -> IO[bytes]:
        """Open a file."""
        return (self._path / key).open("rb")

    def read_page(self, folder: str) -> bytes | None:
        """Return a folder's page, or None."""
        try:
            return (self._path / folder / PAGE).read_bytes()
        except FileNotFoundError:
            return None

    def add(self, key: str, path: Path, sha256: str) -> str:
        """Copy a file into the folder, unless its name is taken. Return the hash of the file that has the name."""
        target = self._path / key
        if stored := self.sha256(key):
            return stored
        target.parent.mkdir(parents=True, exist_ok=True)
        with files.scratch_folder(target.parent) as scratch:
            empty = target.with_name(f".{scratch.parent.name}")  # made here, to get the group of a shared folder
            empty.touch()
            moved = files.replace(empty, scratch / "draft", inside=target.parent)
            with moved.open("wb") as draft:
                if files.copy_and_hash(path, draft) != sha256:
                    raise Error(f"refusing to upload: {path.name} has changed since it was tested")
                draft.flush()
                os.fsync(draft.fileno())
            try:
                os.link(moved, target)
            except FileExistsError:
                return files.sha256(target)
        return sha256

    def write(self, key: str, data: bytes) -> None:
        """Write a small file in one step."""
        with self._lock():
            self._write(key, data)

    def update_page(self, folder: str, change: Change) -> None:
        """Change a page under the lock."""
        with self._lock():
            old = self.read_page(folder)
            if (new := change(old)) != old:
                self._write(folder + PAGE, new)

    def delete(self, keys: Collection[str]) -> None:
        """Delete files."""
        for path in (self._path / key for key in keys):
            if not path.is_dir():
                files.remove(path, inside=path.parent)

    def _write(self, key: str, data: bytes) -> None:
        path = self._path / key
        path.parent.mkdir(exist_ok=True)
        files.write_atomically(path, data, inside=path.parent)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            with try_lock(self._path, _LOCK, purpose="an upload") as is_locked:
                if is_locked:
                    yield
                    return
            time.sleep(0.02)
        holder = holder_of(self._path / _LOCK) or "another job"
        raise RunnerError(f"{holder} has kept {self._path} locked for {self._timeout:g} s", "Try again later.")
