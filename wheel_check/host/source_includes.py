"""Finds the files of a source tree that a wheel's C, C++, CUDA or Cython sources include, and that it lacks."""

import os
import posixpath
import re
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.formats.zip import LARGEST_TEXT, Archive

_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu|hip|cl|h|hh|hpp|hxx|cuh|inl|inc|ipp|tcc|pyx|pxd|pxi)(\.jinja2?|\.j2|\.in)?$")
# #include "a.h", #include <a/b.h>, and Cython's include "a.pxi" and cdef extern from "a.h"
_INCLUDE = re.compile(rb'(?m)^[ \t]*(?:#[ \t]*include|include|cdef extern from)[ \t]*(["<])([\w./+-]+)[">]')
_COMMENT = re.compile(rb"/\*.*?\*/", re.DOTALL)
_NOT_SOURCE = ("build", "dist", "node_modules", "__pycache__")


def missing_includes(tree: Path, wheel: Wheel) -> dict[str, str]:
    """Return each included name that the source tree has and the wheel lacks, with a member that includes it."""
    shipped = _by_file_name(map(installed_path, wheel.names))
    sources = _SourceFiles(tree)
    missing: dict[str, str] = {}
    with Archive(wheel.path) as archive:
        for member in archive.members:
            if not _SOURCE.search(member.name) or member.name in wheel.unreadable or member.size > LARGEST_TEXT:
                continue
            text, path = archive.read(member), installed_path(member.name)
            if _is_compiled_already(path, wheel):
                continue
            for bracket, spelling in _INCLUDE.findall(_COMMENT.sub(b"", text)):
                include, is_quoted = spelling.decode(), bracket == b'"'
                if not _is_shipped(include, path, shipped) and sources.has_include(path, include, is_quoted):
                    missing.setdefault(include, member.name)
    return missing


def _is_compiled_already(path: str, wheel: Wheel) -> bool:
    """Return whether this is the source of one of the wheel's extensions. Backends often ship those by accident."""
    module = posixpath.splitext(path)[0]
    is_compiled_kind = path.endswith((".c", ".cc", ".cpp", ".cxx", ".pyx"))
    return is_compiled_kind and any(installed_path(name).startswith(f"{module}.") for name in wheel.extensions)


def _is_shipped(include: str, includer: str, shipped: dict[str, list[str]]) -> bool:
    """Return whether the file is beside the includer, or under any folder that could be passed with -I."""
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), include))
    ending = re.sub(r"^(\.\./)+", "", posixpath.normpath(include))
    return any(
        path == beside or f"/{path}".endswith(f"/{ending}") for path in shipped.get(posixpath.basename(include), ())
    )


class _SourceFiles:
    def __init__(self, tree: Path) -> None:
        self._tree = tree

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = []
        for folder, children, files in os.walk(self._tree):
            if "pyvenv.cfg" in files or ("CMakeCache.txt" in files and folder != str(self._tree)):
                children.clear()
                continue
            children[:] = [child for child in children if child not in _NOT_SOURCE and not child.startswith(".")]
            relative = os.path.relpath(folder, self._tree)
            paths += [posixpath.normpath(f"{relative}/{file}") for file in files]
        return _by_file_name(paths)

    def has_include(self, includer: str, include: str, is_quoted: bool) -> bool:
        """Return whether an include in a member names a file of the project, and not one of the system."""
        if not is_quoted and "/" not in include:
            return False  # such as <math.h>
        candidates = self._by_name.get(posixpath.basename(include), [])
        if not candidates:
            return False
        original = self._original_of(includer)
        if not original:
            return False
        for folder in Path(original).parents:
            for inner in ("", "include", "src", "csrc"):
                if posixpath.normpath(folder / inner / include) in candidates:
                    return True
        return False

    def _original_of(self, member: str) -> str:
        """Return the source file with the member's name whose path ends most like the member's, or ""."""

        def common_ending(path: str) -> int:
            pairs = zip(reversed(path.split("/")), reversed(member.split("/")), strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

        return max(sorted(self._by_name.get(posixpath.basename(member), [])), key=common_ending, default="")


def _by_file_name(paths: Iterable[str]) -> dict[str, list[str]]:
    by_name: dict[str, list[str]] = {}
    for path in paths:
        by_name.setdefault(posixpath.basename(path), []).append(path)
    return by_name
