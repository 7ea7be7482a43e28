"""What the guards observed, in pytest's processes and in their subprocesses."""

import ast
import os
from pathlib import Path

import msgspec

from wheel_check.guest.view import USES_SUFFIX

# The wheel's frames that led to an import, from the innermost one outwards: installed path, and line
Stack = tuple[tuple[str, int], ...]


class _Observation(msgspec.Struct, tag_field="event", tag=True, frozen=True):
    """The tag is the name of the class."""


class WheelUsed(_Observation, frozen=True):
    """Python code of the wheel ran."""


class OtherCopy(_Observation, frozen=True):
    """A module that the wheel has was loaded from another file."""

    module: str
    file: str


class LeftOutModule(_Observation, frozen=True):
    """The tests imported a module of the wheel's own packages from the project, because the wheel lacks it."""

    module: str
    file: str
    importer: str


class LeftOutScript(LeftOutModule, frozen=True):
    """Such a module was run by its path."""


class ProcessStarted(_Observation, frozen=True):
    """The wheel's code started a process that may not load the guards, or the tests started such a Python."""


class ToolStarted(_Observation, frozen=True):
    """The tests started a program that does not load the guards."""


class HiddenModule(_Observation, frozen=True):
    """The wheel's code tried to import a module that only the project has."""

    module: str
    file: str
    stack: Stack


class HiddenFile(_Observation, frozen=True):
    """The wheel's code looked for a file of the project through the working folder."""

    file: str
    reader: str
    is_waived: bool


class WrittenByWheel(_Observation, frozen=True):
    """The wheel's code opened one of its own files for writing."""

    file: str


class DependencyImport(_Observation, frozen=True):
    """The wheel's code imported a module of another installed package."""

    module: str
    path: str  # relative to site-packages
    stack: Stack


class LoadedLibraries(_Observation, frozen=True):
    """The files of machine code that a process had loaded when it exited."""

    paths: tuple[str, ...]


Observation = (
    LoadedLibraries
    | WheelUsed
    | OtherCopy
    | LeftOutModule
    | LeftOutScript
    | ProcessStarted
    | ToolStarted
    | HiddenModule
    | HiddenFile
    | WrittenByWheel
    | DependencyImport
)


def uses_file(observations: Path) -> Path:
    """Return the file in which the guards list the project's files that Python code has used."""
    return Path(f"{observations}{USES_SUFFIX}")


def read_uses(observations: Path) -> dict[str, set[str]]:
    """Return the ways in which each file was used. guest/view.py names them."""
    uses: dict[str, set[str]] = {}
    for record in set(os.fsdecode(uses_file(observations).read_bytes()).split("\0")[:-1]):
        how, _, file = record.partition(" ")
        uses.setdefault(file, set()).add(how)
    return uses


def read_observations(file: Path, offset: int = 0) -> list[Observation]:
    """Return each observation after `offset` once. A line is a Python literal, since `json` is slow to import."""
    text = file.read_text(encoding="ascii")[offset:]
    lines = text.split("\n")[:-1]  # a process may have been killed in its last line
    return [msgspec.convert(ast.literal_eval(line), Observation) for line in dict.fromkeys(lines)]
