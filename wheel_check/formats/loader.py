"""Follows glibc's loader through a wheel, without looking at this machine."""

import posixpath
import re
from collections import deque
from dataclasses import dataclass, field

from wheel_check.formats.elf import Elf
from wheel_check.formats.wheel import installed_path

_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})")
_SITE = "/prefix/lib/python/site-packages"


@dataclass
class Unresolved:
    """A need that no file of the wheel meets."""

    member: str
    library: str
    searched: list[str]  # folders, relative to site-packages


@dataclass
class Linkage:
    unresolved: list[Unresolved] = field(default_factory=list)
    found: dict[str, set[str]] = field(default_factory=dict)  # member -> the members that it brings in

    @property
    def reached(self) -> set[str]:
        return set().union(*self.found.values())


def is_relative(entry: str) -> bool:
    return _ORIGIN.match(entry) is not None


def folder_of(member: str, entry: str) -> str:
    """Where an $ORIGIN entry points, relative to site-packages."""
    origin = posixpath.join(_SITE, posixpath.dirname(installed_path(member)))
    return posixpath.relpath(_ORIGIN.sub(lambda _: origin, entry), _SITE)


def follow(binaries: dict[str, Elf], *, inherit_runpath: bool = False) -> Linkage:
    """Load each entry point, in a process of its own. musl passes RUNPATH on, as glibc does RPATH."""
    by_path = {posixpath.relpath(posixpath.join(_SITE, installed_path(name)), _SITE): name for name in binaries}
    folders = {n: [folder_of(n, e) for e in elf.search_path if is_relative(e)] for n, elf in binaries.items()}
    needed_names = {library for elf in binaries.values() for library in elf.needed}
    linkage, visited, missing = Linkage(), set[str](), dict[tuple[str, str], Unresolved]()

    def load(root: str) -> None:
        loaded = {binaries[root].soname: root}
        queue = deque([(root, list[str]())])
        while queue:
            member, inherited = queue.popleft()
            visited.add(member)
            elf = binaries[member]
            has_runpath = elf.runpath is not None and not inherit_runpath
            searched = folders[member] if has_runpath else list(dict.fromkeys(folders[member] + inherited))
            for library in elf.needed:
                if library not in loaded:
                    paths = [posixpath.normpath(f"{folder}/{library}") for folder in searched]
                    if is_relative(library):
                        paths = [folder_of(member, library)]
                    found = next((by_path[path] for path in paths if path in by_path), None)
                    if found is None:
                        missing.setdefault((member, library), Unresolved(member, library, searched))
                        continue
                    if found not in loaded.values():
                        queue.append((found, inherited if has_runpath else searched))
                    loaded[library] = loaded[binaries[found].soname] = found
                linkage.found.setdefault(member, set()).add(loaded[library])

    # A library that others need is judged as they load it, with what it inherits from them.
    for member in sorted(binaries, key=lambda name: posixpath.basename(name) in needed_names):
        if member not in visited or posixpath.basename(member) not in needed_names:
            load(member)
    linkage.unresolved = list(missing.values())
    return linkage
