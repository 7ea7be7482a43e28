"""Chooses a cache folder that this user can write, and in which no other user can put code."""

import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

from wheel_check.util import console
from wheel_check.util.errors import RunnerError
from wheel_check.util.files import expand_home
from wheel_check.util.locks import is_foreign


def user_cache_home() -> Path:
    """Return the folder in which this user's programs keep their caches. It may not exist."""
    return expand_home(os.environ.get("XDG_CACHE_HOME") or "~/.cache").resolve()


def can_write(folder: Path) -> bool:
    """Return whether this user can write into a folder, or create it."""
    existing = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


@cache
def find_own_folder(wanted: Path, usual: Path, temporary: Path) -> Path:
    """Return this user's part of `wanted`. If that is unusable, say so, and take `usual` or a folder in `temporary`."""
    faults = []
    last_resort = temporary.resolve() / f"wheel-check-cache.{os.geteuid()}"
    for candidate in (wanted, usual, last_resort):
        try:
            folder = make_private_folder(candidate) if candidate is last_resort else _own_part(candidate.resolve())
        except (RunnerError, OSError) as fault:
            faults.append(str(fault))
            continue
        if faults:
            console.print_status(f"The cache is {folder}, because {faults[0]}.")
        return folder
    raise RunnerError(f"there is no place for the cache: {faults[0]}", "Set WHEEL_CHECK_CACHE to a folder of yours.")


def _own_part(folder: Path) -> Path:
    """Return the folder if only this user can write it, or else a private folder in it."""
    with suppress(OSError):
        folder.mkdir(0o700, parents=True)
    if not os.access(folder, os.W_OK | os.X_OK) or not folder.is_dir():
        raise RunnerError(f"{folder} is not a writable folder")
    state = folder.stat()
    if not is_foreign(folder) and not state.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return folder
    # Whoever can rename the entries of a folder can replace ours. Only its group counts as chosen for that.
    is_for_all = state.st_mode & stat.S_IWOTH
    is_like_tmp = state.st_mode & stat.S_ISVTX and (state.st_uid == 0 or not is_foreign(folder))
    is_for_group = state.st_mode & stat.S_IWGRP and not is_for_all
    if not (is_like_tmp or is_for_group):
        raise RunnerError(f"another user could change {folder} (to share it, let root own it with mode 1777)")
    return make_private_folder(folder / f"user-{os.geteuid()}")


def make_private_folder(folder: Path) -> Path:
    """Make a folder that no other user can enter, whatever the umask, and return it."""
    with suppress(FileExistsError):
        folder.mkdir(0o700, parents=True)
    if is_foreign(folder):
        raise RunnerError(f"{folder} belongs to another user", "Remove it, or set HOME and WHEEL_CHECK_CACHE.")
    if folder.stat().st_mode & 0o077:
        with suppress(OSError):  # some file systems have no modes
            folder.chmod(0o700)
    return folder
