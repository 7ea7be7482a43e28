"""Finds the libraries that a file may load: those that it links to, and those that its text names.

A name in a string is the only sign of a `dlopen` or a `ctypes.CDLL` that has not run yet.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.elf import Elf, read_elf_file

_LIBRARY_FILE = re.compile(r"\.so(\.|$)")
_SUFFIX = re.compile(rb"\.so\b")
_NAME_AT_END = re.compile(rb"[\w+.-]+\Z")
_FIND_LIBRARY = re.compile(rb"""find_library\(\s*["']([\w+.-]+)["']""")
_LONGEST_NAME = 100
_PIECE = 4 << 20


def is_library_name(name: str) -> bool:
    """Return whether a file name is that of a shared library, such as libz.so or libz.so.1."""
    return _LIBRARY_FILE.search(name) is not None


def base_name(library: str) -> str:
    """Return libz for libz.so.1. Code often computes the version, so names are compared without it."""
    return library.rpartition("/")[2].partition(".so")[0]


def files_in(path: Path) -> Iterator[Path]:
    """Yield the Python files and shared libraries in a folder and below it, or the path itself if it is a file."""
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path):
        yield from (Path(folder, name) for name in names if name.endswith(".py") or is_library_name(name))


def linked_by(path: Path) -> set[str]:
    """Return the base names of the libraries that a binary links to."""
    elf = read_elf_file(path) if os.access(path, os.R_OK) else None
    return set(map(base_name, elf.needed if elf else ()))


def named_by(path: Path, elf: Elf | None = None) -> set[str]:
    """Return the base names of the libraries that a binary or a Python file links to or names.

    Pass `elf` for a binary that has been read already.
    """
    if not os.access(path, os.R_OK) or not path.is_file():
        return set()
    if path.suffix == ".py":
        source = path.read_bytes()
        return _names_in(source) | {f"lib{name.decode()}" for name in _FIND_LIBRARY.findall(source)}
    elf = elf or read_elf_file(path)
    if elf is None:
        return set()
    names = set(map(base_name, elf.needed))
    with path.open("rb") as file:
        for section in elf.sections:
            if section.name == ".rodata":  # the strings; a GPU library's other sections can be gigabytes
                end = min(section.offset + section.size, path.stat().st_size)
                for start in range(section.offset, end, _PIECE):
                    before = min(start - section.offset, _LONGEST_NAME)
                    file.seek(start - before)
                    piece = file.read(before + min(_PIECE + len(".so."), end - start))
                    names |= _names_in(piece, before, before + _PIECE)
    return names


def _names_in(data: bytes, start: int = 0, stop: int = sys.maxsize) -> set[str]:
    """Return the names whose suffix begins from `start` on, and before `stop`."""
    # Searching for the suffix first is many times faster than one expression for the whole name.
    ends = (suffix.start() for suffix in _SUFFIX.finditer(data, start) if suffix.start() < stop)
    matches = (_NAME_AT_END.search(data[max(0, end - _LONGEST_NAME) : end]) for end in ends)
    return {match[0].decode() for match in matches if match}
