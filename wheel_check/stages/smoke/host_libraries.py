"""Finds the libraries that the wheel took from this machine. Users may not have them."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from wheel_check.formats.elf import read_elf_file
from wheel_check.formats.libraries import family_of
from wheel_check.formats.platforms import linux_platforms
from wheel_check.formats.policy import Platform
from wheel_check.formats.wheel import Wheel
from wheel_check.host.venv import Environment
from wheel_check.stages.smoke.execution import Probed

_PART_OF_LIBC = re.compile(r"/libnss_[^/]*$|/gconv/")


class HostLibrary(NamedTuple):
    """A library of this machine, and the binary or module that uses it."""

    path: str
    user: str
    is_linked: bool  # as opposed to opened at run time, which may be optional
    is_for_other_module: bool  # only a module that the main import does not reach opened it

    @property
    def name(self) -> str:
        """The library's file name."""
        return Path(self.path).name


def host_libraries(wheel: Wheel, runs: Iterable[Probed], environment: Environment) -> list[HostLibrary]:
    """Return each library of this machine that the wheel's binaries need, or that its code opened."""
    found: dict[str, HostLibrary] = {}
    for probed in runs:
        for library in _in_one_run(wheel, probed, environment):
            if library.name not in found or found[library.name].is_for_other_module:
                found[library.name] = library
    return list(found.values())


def _in_one_run(wheel: Wheel, probed: Probed, environment: Environment) -> Iterator[HostLibrary]:
    platform = next(iter(linux_platforms(wheel)), Platform("linux", (), ""))
    host_packages = [link.resolve() for link in environment.host_packages.glob("*")]
    needed_by = cache(_needed_by)

    @cache
    def is_from_this_machine(path: str) -> bool:
        name = Path(path).name
        if not path.startswith("/") or probed.member_at(path) or _PART_OF_LIBC.search(path):
            return False
        if platform.provides(name) or family_of(name) == "driver":
            return False
        return not _is_in(path, [environment.path, *host_packages])

    for step, loaded in probed.processes():
        binaries = [member for member in map(probed.member_at, loaded) if member in wheel.binaries]
        users = {name: member for member in binaries for name in wheel.binaries[member].needed}
        for path, by_wheel in loaded.items():
            name = path.rpartition("/")[2]
            if not (name in users or by_wheel) or not is_from_this_machine(path):
                continue
            other_users = [other for other in loaded if not probed.member_at(other) and name in needed_by(other)]
            # What a host package itself takes from the system comes with the image, as CUDA does on NGC's.
            if any(_is_in(other, host_packages) for other in other_users):
                continue
            if name in users:
                yield HostLibrary(path, users[name], is_linked=True, is_for_other_module=False)
            elif not other_users:
                is_for_other_module = step.kind in ("batch", "packages")
                yield HostLibrary(path, step.label, is_linked=False, is_for_other_module=is_for_other_module)


def _is_in(path: str, folders: list[Path]) -> bool:
    return any(map(Path(path).resolve().is_relative_to, folders))


def _needed_by(path: str) -> list[str]:
    elf = read_elf_file(Path(path)) if Path(path).is_file() else None
    return elf.needed if elf else []
