"""File operations. Removing and replacing work only inside a folder that belongs to wheel-check.

A path can lead through a symbolic link into the user's own files. So those functions take `inside`, which is our
scratch, cache or run folder, and refuse a path that resolves to any other place.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wheel_check.util.errors import UsageError
from wheel_check.util.locks import is_abandoned, is_foreign, try_lock
from wheel_check.util.threads import ahead

TEMPORARY_LOCK = "wheel-check-temporary.lock"  # marks a folder that may be removed when nothing has it locked


def _require_inside(path: Path, folder: Path) -> None:
    """Raise an error unless `path` is in `folder`. If `path` itself is a link, the link counts and not its target."""
    real = path.resolve() if path.name == ".." else path.parent.resolve() / path.name
    if not real.is_relative_to(folder.resolve()):
        raise UsageError(
            f"refusing to change {path}: it is really {real}, which is outside {folder}",
            "Replace the symbolic link on that path with a folder.",
        )


def remove(path: Path, *, inside: Path) -> None:
    """Remove a file, a link or a whole folder, if it exists. Links in it are removed, never followed."""
    _require_inside(path, inside)
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        _make_folders_writable(path)
        shutil.rmtree(path)


def replace(source: Path, target: Path, *, inside: Path) -> Path:
    """Rename `source` to `target` in one step, and return `target`."""
    _require_inside(source, inside)
    _require_inside(target, inside)
    return source.replace(target)


def move(source: Path, target: Path, *, source_inside: Path, target_inside: Path) -> Path:
    """Move a folder from one of our folders to another, which may be on another file system."""
    _require_inside(source, source_inside)
    _require_inside(target, target_inside)
    return Path(shutil.move(source, target))


def write_atomically(path: Path, data: bytes, *, inside: Path) -> None:
    """Write a file so that readers see the old content or the new, even if we are killed."""
    draft = path.with_name(f".{path.name}.draft")
    remove(draft, inside=inside)
    try:
        draft.write_bytes(data)
        replace(draft, path, inside=inside)
    finally:
        remove(draft, inside=inside)


def make_parents(path: Path, *, inside: Path) -> None:
    """Make the parents of `path` real folders, so that changing `path` changes nothing outside `inside`.

    A parent that is a link to an outside folder is replaced by a folder with one link for each entry.
    """
    parent = inside
    for part in path.relative_to(inside).parts[:-1]:
        parent /= part
        if parent.is_symlink() and not parent.resolve().is_relative_to(inside.resolve()):
            entries = list(parent.resolve().iterdir())
            remove(parent, inside=inside)
            parent.mkdir()
            for entry in entries:
                (parent / entry.name).symlink_to(entry)
        parent.mkdir(exist_ok=True)


def remove_contents(folder: Path, *, keep: str) -> None:
    """Remove everything in one of our folders, apart from the entry named `keep`."""
    for entry in folder.iterdir():
        if entry.name != keep:
            remove(entry, inside=folder)


@contextmanager
def temporary_folder(outer: Path, purpose: str = "a run") -> Iterator[Path | None]:
    """Return an empty, private folder in `outer`, or None if `outer` is in use or is another user's.

    `outer` is removed at the end of the block or, after a kill, by `remove_abandoned`.
    """
    with try_lock(outer, TEMPORARY_LOCK, purpose=purpose, only_own=True) as is_locked:
        if not is_locked:
            yield None
            return
        try:
            with suppress(OSError):  # some file systems have no modes
                outer.chmod(0o755)  # other users may read the lock file, to wait for it
            remove_contents(outer, keep=TEMPORARY_LOCK)
            (outer / "w").mkdir(0o700)
            yield outer / "w"
        finally:
            with suppress(OSError):  # a test may have left a mount or another user's file, which changes no verdict
                remove_contents(outer, keep=TEMPORARY_LOCK)


def remove_abandoned(parent: Path) -> None:
    """Remove the temporary folders that this user's killed runs have left in `parent`."""
    for outer in parent.glob("wheel-check-*"):
        if not is_foreign(outer) and is_abandoned(outer / TEMPORARY_LOCK):
            with suppress(OSError), temporary_folder(outer):
                pass


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a private temporary folder with a new name, and remove it at the end of the block."""
    parent = (parent or Path(tempfile.gettempdir())).resolve()
    remove_abandoned(parent)
    while True:
        with temporary_folder(parent / f"wheel-check-{os.urandom(4).hex()}") as folder:
            if folder:
                yield folder
                return


def expand_home(path: str) -> Path:
    """Return the path with `~` expanded. For an account without a home folder, `~` is a folder that cannot exist."""
    expanded = os.path.expanduser(path)  # noqa: PTH111
    return Path(os.devnull, expanded) if expanded.partition("/")[0] == "~" else Path(expanded)


def entries_below(top: Path | str, skip: str = "") -> Iterator[os.DirEntry[str]]:
    """Yield all that is in a folder and below it, in any order. Links, and folders named `skip`, are not entered.

    An entry knows its kind without a system call, which makes this much faster than `os.walk` with `Path`.
    """
    folders = [os.fspath(top)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.name != skip and entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                yield entry


def sha256(path: Path) -> str:
    """Return a file's SHA-256 hash, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def copy_and_hash(source: Path, target: BinaryIO) -> str:
    """Copy a file's content, and return the SHA-256 hash of what was written."""
    digest = hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        with source.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
                yield chunk

    target.writelines(ahead(hashed()))
    return digest.hexdigest()


def state_of(path: Path) -> tuple[int, ...] | None:
    """Return `state_from` for a file."""
    with path.open("rb") as file:  # on NFS, only opening makes the client ask the server
        return state_from(os.fstat(file.fileno()))


def state_from(status: os.stat_result) -> tuple[int, ...] | None:
    """Return numbers that differ after any change to a file, or None if its file system cannot tell.

    They include the time of the last change, which no program can set. Whole seconds are too coarse for that.
    """
    if status.st_ctime_ns % 1_000_000_000 == 0:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _make_folders_writable(top: Path) -> None:
    top.chmod(0o700)
    for folder, children, _ in os.walk(top):
        for child in children:
            if not Path(folder, child).is_symlink():
                Path(folder, child).chmod(0o700)
