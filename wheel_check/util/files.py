"""File operations. Removing and replacing work only inside a folder that belongs to wheel-check.

A path can lead through a symbolic link into the user's own files. So those functions take `inside`, which is our
scratch, cache or run folder, and refuse a path that resolves to any other place.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wheel_check.util.errors import UsageError


def require_inside(path: Path, folder: Path) -> None:
    """Raise an error unless `path` is in `folder`. If `path` itself is a link, the link counts and not its target."""
    real = path.resolve() if path.name == ".." else path.parent.resolve() / path.name
    if not real.is_relative_to(folder.resolve()):
        raise UsageError(
            f"refusing to change {path}: it is really {real}, which is outside {folder}",
            "Replace the symbolic link on that path with a folder.",
        )


def remove(path: Path, *, inside: Path) -> None:
    """Remove a file, a link or a whole folder, if it exists. Links in it are removed, never followed."""
    require_inside(path, inside)
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        _make_folders_writable(path)
        shutil.rmtree(path)


def replace(source: Path, target: Path, *, inside: Path) -> Path:
    """Rename `source` to `target` in one step, and return `target`."""
    require_inside(source, inside)
    require_inside(target, inside)
    return source.replace(target)


def move(source: Path, target: Path, *, source_inside: Path, target_inside: Path) -> Path:
    """Move a folder from one of our folders to another, which may be on another file system."""
    require_inside(source, source_inside)
    require_inside(target, target_inside)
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


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a private temporary folder, and remove it at the end of the block."""
    folder = Path(tempfile.mkdtemp(prefix="wheel-check-", dir=parent)).resolve()
    try:
        yield folder
    finally:
        with suppress(OSError):  # a test may have left a mount or another user's file, which changes no verdict
            remove(folder, inside=folder)


def sha256(path: Path) -> str:
    """Return a file's SHA-256 hash, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def try_lock(descriptor: int) -> bool:
    """Lock an open file until it is closed. Return False at once if another process has it locked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_folders_writable(top: Path) -> None:
    top.chmod(0o700)
    for folder, children, _ in os.walk(top):
        for child in children:
            if not Path(folder, child).is_symlink():
                Path(folder, child).chmod(0o700)
