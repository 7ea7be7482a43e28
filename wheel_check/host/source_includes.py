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
from wheel_check.guest.code_kinds import is_test_code

_SOURCE = re.compile(
    r"\.(c|cc|cpp|cxx|cu|hip|cl|h|hh|hpp|hxx|cuh|inl|inc|ipp|tcc|tpp|pyx|pxd|pxi)(\.jinja2?|\.j2|\.in)?$"
)
# #include "a.h", #include <a/b.h>, and Cython's include "a.pxi" and cdef extern from "a.h"
_INCLUDE = re.compile(rb'(?m)^[ \t]*(?:#[ \t]*include|include|cdef extern from)[ \t]*(["<])([\w./+-]+)[">]')
_COMMENT = re.compile(rb"/(?:/[^\n]*|\*.*?\*/)", re.DOTALL)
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
                namesakes = shipped.get(posixpath.basename(include), [])
                if _beside(path, include) in namesakes:
                    continue
                # The others count if -I can lead to them.
                reachable = [each for each in namesakes if _ends_with(each, include)]
                if reachable:
                    is_missing = is_quoted and sources.means_another_file(path, include, reachable)
                else:
                    is_missing = sources.has_include(path, include, is_quoted)
                if is_missing:
                    missing.setdefault(include, member.name)
    return missing


def _is_compiled_already(path: str, wheel: Wheel) -> bool:
    """Return whether this is the source of one of the wheel's extensions. Backends often ship those by accident."""
    module = posixpath.splitext(path)[0]
    is_compiled_kind = path.endswith((".c", ".cc", ".cpp", ".cxx", ".pyx"))
    return is_compiled_kind and any(installed_path(name).startswith(f"{module}.") for name in wheel.extensions)


def _beside(includer: str, include: str) -> str:
    """Return the path of an included file, seen from the includer's folder."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(includer), include))


def _ends_with(path: str, ending: str) -> bool:
    """Return whether a relative path, without its leading `../`, is the end of another."""
    return f"/{path}".endswith("/" + re.sub(r"^(\.\./)+", "", posixpath.normpath(ending)))


class _SourceFiles:
    """The files of a source tree, by their paths in it."""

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
        candidates = self._by_name.get(posixpath.basename(include), [])
        if not is_quoted and "/" not in include:  # usually a system header, such as <math.h>
            candidates = [path for path in candidates if _ends_with(path, f"include/{include}")]
        if not candidates:
            return False
        original = self._original_of(includer)
        if not original:
            return False
        for folder in Path(original).parents:
            for inner in ("", "include", "src", "csrc"):
                if posixpath.normpath(folder / inner / include) in candidates:
                    return True
        # A package that compiles at run time can pass any of its own folders with -I.
        package = original.removesuffix(includer.partition("/")[2])
        in_package = (path for path in candidates if path.startswith(package) and not is_test_code(path))
        return any(_ends_with(path, include) for path in in_package)

    def means_another_file(self, includer: str, include: str, members: list[str]) -> bool:
        """Return whether the source has the included file beside the includer, and these members are other files."""
        meant = _beside(self._original_of(includer), include)
        if meant not in self._by_name.get(posixpath.basename(include), []):
            return False
        # A member that the source does not have at the same path may be that file, moved by the build.
        originals = {member: self._original_of(member) for member in members}
        return all(original != meant and _ends_with(original, member) for member, original in originals.items())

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
