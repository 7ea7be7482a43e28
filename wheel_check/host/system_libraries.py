"""Finds libraries as this machine's loader would."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from wheel_check.util.process import query


def is_installed(library: str, folders: Iterable[str]) -> bool:
    """Return whether the loader would find the library. `folders` are those of LD_LIBRARY_PATH and the RPATH."""
    in_folders = any(Path(folder, library).exists() for folder in folders if folder.startswith("/"))
    return in_folders or f"\t{library} " in _loaders_cache()


@cache
def _loaders_cache() -> str:
    return query(["/sbin/ldconfig", "-p"])
