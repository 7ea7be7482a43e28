"""What the guards observed, in pytest's processes and in their subprocesses."""

import ast
from pathlib import Path

import msgspec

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
    | HiddenModule
    | HiddenFile
    | WrittenByWheel
    | DependencyImport
)


def read_observations(file: Path, offset: int = 0) -> list[Observation]:
    """Return each observation after `offset` once. A line is a Python literal, since `json` is slow to import."""
    text = file.read_text(encoding="ascii")[offset:]
    lines = text.split("\n")[:-1]  # a process may have been killed in its last line
    return [msgspec.convert(ast.literal_eval(line), Observation) for line in dict.fromkeys(lines)]
