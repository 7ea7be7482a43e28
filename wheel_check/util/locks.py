"""Locks a folder through a regular file in it. A lock on the folder itself does not hold across NFS clients."""

import fcntl
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_LONGEST_RUN = 7 * 24 * 3600  # seconds


@contextmanager
def try_lock(folder: Path, name: str, *, purpose: str = "a run", only_own: bool = False) -> Iterator[bool]:
    """Create the folder if needed, and lock it through the file `name`. Return False at once if it is locked.

    With `only_own`, also return False for a link or another user's folder. The end of the block removes the file, and
    then the folder if it is empty.
    """
    while True:
        with ExitStack() as opened:
            with suppress(FileExistsError):
                folder.mkdir(0o755 if only_own else 0o777, parents=True)
            try:
                file = _open_locked(folder, name, only_own, opened)
            except FileNotFoundError:
                if folder.is_symlink():
                    raise
                continue  # the previous holder has just removed the file or the folder
            if file is None:
                break
            try:
                _describe_holder(file, folder, purpose)
                yield True
            finally:
                with suppress(OSError):
                    (folder / name).unlink()
                    opened.close()  # first, because NFS keeps a removed file in its folder while it is open
                    folder.rmdir()
            return
    yield False


def holder_of(file: Path) -> str:
    """Return a description of the process that has locked this file, or "" if none has. It needs no write access."""
    with suppress(OSError), ExitStack() as opened:
        descriptor = _open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, opened)
        if not _flock(descriptor, fcntl.LOCK_SH):
            return os.read(descriptor, 500).decode(errors="replace") or "another run"
    return ""


def is_abandoned(file: Path) -> bool:
    """Return whether a killed process left this lock file.

    Some cluster file systems keep locks to one machine, so another machine's file counts only once it is very old.
    """
    try:
        is_old = time.time() - file.stat().st_mtime > _LONGEST_RUN
        return (is_old or file.read_bytes().endswith(os.fsencode(_on_this_machine()))) and not holder_of(file)
    except OSError:
        return False


def is_foreign(folder: Path) -> bool:
    """Return whether this path is taken by something other than a real folder that belongs to this user."""
    try:
        return not _is_own_folder(folder.lstat(), folder.parent)
    except FileNotFoundError:
        return False


def _is_own_folder(state: os.stat_result, parent: Path) -> bool:
    if not stat.S_ISDIR(state.st_mode):
        return False
    if state.st_uid == os.geteuid():
        return True
    # NFS with root_squash and some container mounts show our own files under another uid.
    with suppress(OSError), tempfile.TemporaryFile(dir=parent) as new_file:
        return state.st_uid == os.fstat(new_file.fileno()).st_uid
    return False


def _open_locked(folder: Path, name: str, only_own: bool, opened: ExitStack) -> int | None:
    """Return the descriptor of the locked file, or None if it cannot be had."""
    if only_own and is_foreign(folder):
        return None
    directory = _open(folder, os.O_RDONLY | os.O_DIRECTORY | (os.O_NOFOLLOW if only_own else 0), opened)
    if only_own and not _is_own_folder(os.fstat(directory), folder.parent):
        return None
    # The folder is locked too: other installations on this machine may be of a release that looks only there.
    if not _flock(directory, fcntl.LOCK_EX):
        return None
    file = _open(folder / name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, opened)  # NFS needs write access
    if not _flock(file, fcntl.LOCK_EX):
        return None
    for descriptor, path in ((directory, folder), (file, folder / name)):
        if not os.path.samestat(os.fstat(descriptor), path.stat()):
            raise FileNotFoundError(path)
    return file


def _describe_holder(file: int, folder: Path, purpose: str) -> None:
    with suppress(OSError):  # on a full disk, or for another user's file, the lock works without this
        os.ftruncate(file, 0)
        os.write(file, os.fsencode(f"{purpose} (process {os.getpid()} of user {os.geteuid()}{_on_this_machine()}"))
        os.fchmod(file, 0o644 | folder.stat().st_mode & 0o022)  # whoever may write the folder can take it over


def _on_this_machine() -> str:
    return f" on {os.uname().nodename})"


def _open(path: Path, flags: int, opened: ExitStack) -> int:
    descriptor = os.open(path, flags, 0o644)
    opened.callback(os.close, descriptor)
    return descriptor


def _flock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
