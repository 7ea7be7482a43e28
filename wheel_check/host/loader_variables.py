"""Reduces the runner's LD_LIBRARY_PATH and LD_PRELOAD to the libraries that a user's machine also has.

Those are the GPU driver, what Python itself links to, and what the host packages load.
"""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wheel_check.formats.elf import MAGIC
from wheel_check.formats.libraries import family_of
from wheel_check.host.library_names import base_name, files_in, is_library_name, linked_by, named_by
from wheel_check.host.system_libraries import system_copies
from wheel_check.host.venv import Environment

_HIP_RUNTIME = ("libamdhip64", "libhsa-runtime64")  # on ROCm, these do the work of CUDA's driver library
_DRIVER_CALLS = re.compile(rb"\0(cuInit|cuGetProcAddress|hipInit|hsa_init)\0")


class RunnerLibrary(NamedTuple):
    """A library that the loader finds only because of one of the runner's variables."""

    path: Path
    variable: str  # LD_LIBRARY_PATH or LD_PRELOAD

    @property
    def name(self) -> str:
        """The file name."""
        return self.path.name


class LoaderVariables:
    """The libraries in the runner's variables. Each one is withheld until it is allowed."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        entries = re.split("[:;]", variables.get("LD_LIBRARY_PATH", ""))
        # An empty entry means the working folder, which has the project's source during the tests.
        folders = dict.fromkeys(Path(os.path.realpath(entry)) for entry in entries if entry)
        self._listings = {folder: _entries_of(folder) for folder in folders}
        preloads = filter(None, re.split("[: ]", variables.get("LD_PRELOAD", "")))
        self._preloads = [RunnerLibrary(self._locate(entry), "LD_PRELOAD") for entry in preloads]
        self.withheld = {*self._on_path, *self._preloads}
        self._followed: set[Path] = set()

    def allow(self, libraries: Iterable[RunnerLibrary]) -> None:
        """Let these libraries through, with those that they link to or name."""
        queue = list(libraries)
        while queue:
            library = queue.pop()
            self.withheld.discard(library)
            real = library.path.resolve()
            if not self.withheld or real in self._followed:
                continue
            self._followed.add(real)
            queue += self._on_path_for(self._names_used_by(library.path))

    def allow_driver(self) -> None:
        """Let the GPU driver through, and preloaded libraries that intercept it, as GPU virtualisation does."""
        self.allow(library for library in list(self.withheld) if _is_part_of_driver(library))

    def allow_python(self, environment: Environment) -> None:
        """Let through what the interpreter and its standard modules link to, such as libpython and libssl."""
        self.withheld -= {library for library in self._on_path if family_of(library.name) == "python"}
        if not self.withheld:
            return
        # Our own Python counts too, because it starts every command with the same variables.
        binaries = [library.path for library in self._on_path if family_of(library.name) == "python"]
        binaries += [Path(environment.python.executable).resolve(), Path(sys.executable).resolve()]
        for folder in {*environment.python.path, *sys.path}:
            if folder.endswith("lib-dynload"):
                binaries += files_in(Path(folder))
        self.allow(self._on_path_for({name for binary in binaries for name in linked_by(binary)}))

    def allow_host_packages(self, environment: Environment) -> None:
        """Let through the libraries that the host packages hold, link to or name."""
        if not self.withheld:
            return
        names = set()
        files = {file for link in environment.host_packages.glob("*") for file in files_in(link.resolve())}
        for file in files:
            names |= self._names_used_by(file)
        self.allow([library for library in self.withheld if library.path.resolve() in files])
        self.allow(self._on_path_for(names))
        self.allow(library for library in self._preloads if base_name(library.name) in names)

    def reduced(self, scratch: Path) -> dict[str, str]:
        """Return both variables without the withheld libraries. Folders of links are made in `scratch`."""
        folders = []
        for number, (folder, names) in enumerate(self._listings.items()):
            kept = [name for name in names if RunnerLibrary(folder / name, "LD_LIBRARY_PATH") not in self.withheld]
            if not any(map(is_library_name, kept)):
                continue
            if kept == names:
                folders.append(folder)
            else:
                folders.append(_link_copy(folder, kept, scratch / str(number)))
        preloads = [library.path for library in self._preloads if library not in self.withheld]
        return {"LD_LIBRARY_PATH": ":".join(map(str, folders)), "LD_PRELOAD": ":".join(map(str, preloads))}

    @cached_property
    def _on_path(self) -> list[RunnerLibrary]:
        libraries = []
        for folder, names in self._listings.items():
            paths = [folder / name for name in names if is_library_name(name)]
            found_anyway = {copy.resolve() for path in paths for copy in system_copies(path.name)}
            for path in paths:
                if _is_elf(path) and path.resolve() not in found_anyway:
                    libraries.append(RunnerLibrary(path, "LD_LIBRARY_PATH"))
        return libraries

    def _on_path_for(self, base_names: set[str]) -> list[RunnerLibrary]:
        """Return the withheld libraries on the search path that have these base names."""
        return [each for each in self._on_path if each in self.withheld and base_name(each.name) in base_names]

    def _names_used_by(self, file: Path) -> set[str]:
        family = family_of(file.name) if is_library_name(file.name) else ""
        if family == "cuda":  # these are too large to read, and they compute the names of the others that they load
            return {base_name(library.name) for library in self._on_path if family_of(library.name) == "cuda"}
        if family == "driver":  # it works without the toolkit, though it names some of its libraries
            return {name for name in named_by(file) if family_of(name) != "cuda"}
        return named_by(file)

    def _locate(self, preload: str) -> Path:
        """Return the file for an entry of LD_PRELOAD. An entry without a slash is searched for like any library."""
        if "/" not in preload:
            on_path = [folder / preload for folder, names in self._listings.items() if preload in names]
            return next(iter(on_path + system_copies(preload)), Path(preload))
        return Path(preload).absolute()


def _is_part_of_driver(library: RunnerLibrary) -> bool:
    if family_of(library.name) == "driver" or base_name(library.name) in _HIP_RUNTIME:
        return True
    if library.variable != "LD_PRELOAD" or not library.path.is_file():
        return False
    return _DRIVER_CALLS.search(library.path.read_bytes()) is not None


def _is_elf(path: Path) -> bool:
    """Return whether this is a binary, and not a linker script or a broken link with a library's name."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _link_copy(folder: Path, kept: list[str], target: Path) -> Path:
    """Return a new folder with links to the kept entries of `folder`.

    A library that is loaded through a link looks for its plugins and data relative to that link. So the subfolders and
    the neighbours of `folder`, such as ../share, get links too.
    """
    copy = target / (folder.name or "root")
    copy.mkdir(parents=True)
    for name in kept:
        if name != "glibc-hwcaps":  # the loader searches this subfolder, and would find the withheld libraries there
            (copy / name).symlink_to(folder / name)
    for name in _entries_of(folder.parent):
        if name != copy.name:
            (target / name).symlink_to(folder.parent / name)
    return copy


def _entries_of(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except OSError:  # images often list folders that they do not have
        return []
