"""Accounts for each library that got loaded: users have only what the wheel and its dependencies bring."""

import os
import re
from collections.abc import Iterator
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
    path: str
    user: str
    is_linked: bool  # as opposed to opened at run time, which may be optional

    @property
    def name(self) -> str:
        return Path(self.path).name


def host_libraries(wheel: Wheel, probed: Probed, environment: Environment) -> Iterator[HostLibrary]:
    platform = next(iter(linux_platforms(wheel)), Platform("linux", (), ""))
    lent = [link.resolve() for link in environment.host_packages.glob("*")]
    needed_by = cache(_needed_by)
    reported = set()
    for number, loaded in _loaded_in_each(probed, 0, {}):
        step = probed.steps[number]
        own = {path: member for path in loaded if (member := probed.members.get(os.path.normpath(path)))}
        users = {name: m for m in own.values() if m in wheel.binaries for name in wheel.binaries[m].needed}
        for path, by_wheel in loaded.items():
            name = Path(path).name
            if not (name in users or by_wheel) or path in own or name in reported or not path.startswith("/"):
                continue
            if platform.provides(name) or family_of(name) == "driver" or _PART_OF_LIBC.search(path):
                continue
            real = Path(path).resolve()
            if any(map(real.is_relative_to, [environment.path, *lent])):
                continue
            needers = [Path(other).resolve() for other in loaded if other not in own and name in needed_by(other)]
            # What a host package itself takes from the system comes with the image, as CUDA does on NGC's.
            if any(needer.is_relative_to(folder) for needer in needers for folder in lent):
                continue
            if name in users or not needers:
                reported.add(name)
                yield HostLibrary(path, users.get(name, step.label), name in users)


def _loaded_in_each(probed: Probed, number: int, inherited: dict[str, bool]) -> Iterator[tuple[int, dict[str, bool]]]:
    """Each step that loaded something, with all that its process then held."""
    step, report = probed.steps[number], probed.reports[number]
    loaded = inherited | report.libraries
    if report.libraries and not report.error:
        yield number, loaded
    for child in step.children:
        yield from _loaded_in_each(probed, child, loaded)
    if step.fallback:
        yield from _loaded_in_each(probed, step.fallback, inherited)


def _needed_by(path: str) -> list[str]:
    elf = read_elf_file(Path(path)) if Path(path).is_file() else None
    return elf.needed if elf else []
