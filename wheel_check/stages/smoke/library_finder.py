"""Finds the installed files of the libraries that a binary names, and reads their symbols."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from wheel_check.formats.elf import Elf, read_elf_file
from wheel_check.host.venv import Environment
from wheel_check.stages.smoke.plan import Plan

_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})")
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


class LibraryFinder:
    """Looks in a binary's search path, among the `loaded` paths, in the wheel, its dependencies and the system.

    `own_exports` keeps the symbols of the wheel's members, which are the same in every environment.
    """

    def __init__(
        self, plan: Plan, environment: Environment, loaded: Iterable[str], own_exports: dict[str, frozenset[str]]
    ) -> None:
        self._environment, self._own_exports = environment, own_exports
        self._members = {plan.path_of(member): member for member in plan.binaries}
        self._loaded = {Path(path).name: Path(path) for path in loaded if path.startswith("/")}
        self._elves = {path: plan.binaries[member] for path, member in self._members.items()}
        self._shipped = {elf.soname: path for path, elf in self._elves.items() if elf.soname}
        self._shipped |= {path.name: path for path in self._elves}
        self._exports: dict[Path, frozenset[str]] = {}
        self._needs: dict[Path, dict[str, Path | None]] = {}

    def find(self, name: str) -> Path | None:
        """Return the file for a library's name or path."""
        if "/" in name:
            return _first_file([Path(name)])
        if known := self._loaded.get(name) or self._shipped.get(name):
            return known.resolve()
        beside_libc = [str(path.parent) for path in self._loaded.values() if path.name == "libc.so.6"]
        in_system = _first_file(Path(folder, name) for folder in [*beside_libc, *_SYSTEM_FOLDERS])
        return self._installed.get(name) or in_system

    def needs_of(self, path: Path) -> dict[str, Path | None]:
        """Return the file for each library that a binary names, or None where there is none."""
        if path not in self._needs:
            elf = self._elves.get(path) or self._read(path)
            folders = [_with_origin(entry, path) for entry in elf.search_path if entry]
            self._needs[path] = {}
            for name in elf.needed:
                on_search_path = _first_file(Path(folder, name) for folder in folders)
                self._needs[path][name] = on_search_path or self.find(_with_origin(name, path))
        return self._needs[path]

    def loaded_with(self, path: Path) -> Iterator[Path | None]:
        """Yield the binary, and then all that it needs in the loader's order. None stands for a missing library."""
        seen, waiting = {path}, deque([path])
        yield path
        while waiting:
            for library in self.needs_of(waiting.popleft()).values():
                if library is None:
                    yield None
                elif library not in seen:
                    seen.add(library)
                    waiting.append(library)
                    yield library

    def exports_of(self, path: Path) -> frozenset[str]:
        """Return the symbols that a binary defines for others."""
        member = self._members.get(path)
        if member in self._own_exports:
            return self._own_exports[member]
        if path not in self._exports:
            self._read(path)
        if member:
            self._own_exports[member] = self._exports[path]
        return self._exports[path]

    def _read(self, path: Path) -> Elf:
        elf = read_elf_file(path, every_export=True) or Elf()
        self._elves[path], self._exports[path] = elf, frozenset(elf.exports)
        return elf

    @cached_property
    def _installed(self) -> dict[str, Path]:
        """File name -> path, for the libraries of all packages in the environment."""
        found = {}
        host_packages = self._environment.host_packages.glob("*")
        for top in [*host_packages, self._environment.site_packages]:
            for folder, _, names in os.walk(top):
                for name in names:
                    if ".so" in name and (file := _first_file([Path(folder, name)])):
                        found[name] = file
        return found


def _with_origin(entry: str, binary: Path) -> str:
    return _ORIGIN.sub(lambda _: str(binary.parent), entry)


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next((path.resolve() for path in paths if os.access(path, os.R_OK) and path.is_file()), None)
