"""Reads the entry points of an installed wheel."""

from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple

from wheel_check.formats.wheel import Wheel
from wheel_check.util.errors import FormatError


class EntryPoint(NamedTuple):
    """One line of entry_points.txt, such as `name = module:attribute [extra]`."""

    group: str
    name: str
    value: str

    @property
    def is_command(self) -> bool:
        """Whether installers make a script for it."""
        return self.group in ("console_scripts", "gui_scripts")

    @property
    def module(self) -> str:
        """The module that it imports."""
        return self.value.partition("[")[0].partition(":")[0].strip()

    @property
    def function(self) -> str:
        """The last part of the object's name, or "" if it names only a module."""
        return self.value.partition("[")[0].partition(":")[2].rpartition(".")[2].strip()


def entry_points_of(wheel: Wheel, site: Path) -> list[EntryPoint]:
    """Return the entry points of all groups."""
    try:
        entries = PathDistribution(site / wheel.dist_info).entry_points
    except (TypeError, ValueError) as error:
        raise FormatError(f"entry_points.txt cannot be read: {error}") from None
    return [EntryPoint(entry.group, entry.name, entry.value) for entry in entries]
