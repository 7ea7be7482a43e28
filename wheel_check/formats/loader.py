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
    """A needed library that the loader does not find in the wheel."""

    member: str
    library: str
    searched: list[str]  # folders, relative to site-packages


@dataclass
class Linkage:
    """What the loader finds, and does not find, for the binaries of a wheel."""

    unresolved: list[Unresolved] = field(default_factory=list)
    found: dict[str, set[str]] = field(default_factory=dict)  # member -> the members that it brings in

    @property
    def reached(self) -> set[str]:
        """The members that some other member loads."""
        return set().union(*self.found.values())


def is_relative(entry: str) -> bool:
    """Return whether an entry of a search path starts with $ORIGIN."""
    return _ORIGIN.match(entry) is not None


def folder_of(member: str, entry: str) -> str:
    """Return where an $ORIGIN entry points, relative to site-packages."""
    origin = posixpath.join(_SITE, posixpath.dirname(installed_path(member)))
    return posixpath.relpath(_ORIGIN.sub(lambda _: origin, entry), _SITE)


def follow(binaries: dict[str, Elf], *, inherit_runpath: bool = False) -> Linkage:
    """Return what the loader finds when each binary is the first that a process loads.

    glibc passes only RPATH on to the libraries that a file needs. musl passes RUNPATH on too: `inherit_runpath`.
    """
    loader = _Loader(binaries, inherit_runpath)
    needed_names = {library for elf in binaries.values() for library in elf.needed}
    needed_by_others = [name for name in binaries if posixpath.basename(name) in needed_names]
    for member in binaries:
        if posixpath.basename(member) not in needed_names:
            loader.load(member)
    # A library that others need is judged as they load it, with the search path that it inherits from them.
    for member in needed_by_others:
        if member not in loader.visited:
            loader.load(member)
    return Linkage(list(loader.unresolved.values()), loader.found)


class _Loader:
    def __init__(self, binaries: dict[str, Elf], inherit_runpath: bool) -> None:
        self.binaries = binaries
        self.inherit_runpath = inherit_runpath
        self.by_path = {posixpath.relpath(posixpath.join(_SITE, installed_path(n)), _SITE): n for n in binaries}
        self.folders = {
            name: [folder_of(name, entry) for entry in elf.search_path if is_relative(entry)]
            for name, elf in binaries.items()
        }
        self.visited: set[str] = set()
        self.found: dict[str, set[str]] = {}
        self.unresolved: dict[tuple[str, str], Unresolved] = {}

    def load(self, root: str) -> None:
        """Load a binary and all that it needs into a new process, breadth first."""
        loaded = {self.binaries[root].soname: root}  # a library's name -> its member
        queue: deque[tuple[str, list[str]]] = deque([(root, [])])
        while queue:
            member, inherited = queue.popleft()
            self.visited.add(member)
            elf = self.binaries[member]
            if elf.runpath is not None and not self.inherit_runpath:
                searched, passed_on = self.folders[member], inherited
            else:
                searched = passed_on = list(dict.fromkeys(self.folders[member] + inherited))
            for library in elf.needed:
                if library not in loaded:
                    holder = self._search(member, library, searched)
                    if holder is None:
                        self.unresolved.setdefault((member, library), Unresolved(member, library, searched))
                        continue
                    if holder not in loaded.values():
                        queue.append((holder, passed_on))
                    loaded[library] = loaded[self.binaries[holder].soname] = holder
                self.found.setdefault(member, set()).add(loaded[library])

    def _search(self, member: str, library: str, folders: list[str]) -> str | None:
        if is_relative(library):
            paths = [folder_of(member, library)]
        else:
            paths = [posixpath.normpath(f"{folder}/{library}") for folder in folders]
        return next((self.by_path[path] for path in paths if path in self.by_path), None)
