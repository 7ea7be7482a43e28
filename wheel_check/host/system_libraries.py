"""Finds libraries as this machine's loader would."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from wheel_check.util.process import query


def is_installed(library: str, folders: Iterable[str]) -> bool:
    """Return whether the loader would find the library. `folders` are those of LD_LIBRARY_PATH and the RPATH."""
    in_folders = any(Path(folder, library).exists() for folder in folders if folder.startswith("/"))
    return in_folders or bool(system_copies(library))


def system_copies(library: str) -> list[Path]:
    """Return the files with this name that the loader finds without any search path."""
    if cached := _loaders_cache().get(library):
        return cached
    default_paths = (Path(folder, library) for folder in ("/lib64", "/usr/lib64", "/lib", "/usr/lib"))
    return [path for path in default_paths if path.is_file()]


@cache
def _loaders_cache() -> dict[str, list[Path]]:
    libraries = defaultdict(list)
    for name, path in re.findall(r"(?m)^\t(\S+) \(.*\) => (.+)$", query(["/sbin/ldconfig", "-p"])):
        libraries[name].append(Path(path))
    return libraries
