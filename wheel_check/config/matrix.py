"""Lists the cells: each variant with each combination of its `[matrix]`. `nox -l` loads this module."""

import itertools
import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from wheel_check.config.files import RawTable
from wheel_check.util.text import suggestion

MOST_CELLS = 10_000
PYTHON_VERSION = re.compile(r"3\.\d+(\.\d+)?t?")
# These are placeholders, or fields of `matrix --json`.
_RESERVED = {
    *("variant", "channel", "name", "base", "version", "commit_time", "run_time", "today", "sha"),
    *("env", "out", "wheel", "files", "build", "runner", "shards"),
}
Axes = dict[str, list[str]]


class Cell(NamedTuple):
    """One variant, with one value of each axis. `python` is the first axis, if it is one."""

    variant: str
    axes: dict[str, str]

    @property
    def name(self) -> str:
        """The name that selects it and names its run folder, such as cu130-3.12-torch2.13."""
        return _name(self.variant, *self.axes.items())

    @property
    def python(self) -> str | None:
        """The version on its `python` axis, or None if it has none."""
        return self.axes.get("python")

    def with_python(self, python: str | None) -> "Cell":
        """Return the cell that has another version of Python, or none, and is otherwise the same."""
        others = {axis: value for axis, value in self.axes.items() if axis != "python"}
        if not python:
            return Cell(self.variant, others)
        return Cell(self.variant, {"python": python, **others})


@cache  # under nox, each cell's session asks for the names of all cells
def _name(variant: str, *axes: tuple[str, str]) -> str:
    parts = [value if axis == "python" else axis + value for axis, value in axes]
    return re.sub(r"[^\w.+-]+", "_", "-".join([variant, *parts]))


def has_matrix(tables: dict[str, RawTable]) -> bool:
    """Return whether any variant has a `[matrix]`."""
    return any("matrix" in table for table in tables.values())


def list_cells(tables: dict[str, RawTable]) -> list[Cell]:
    """Return the cells of all variants, given each variant's settings. Raise `ValueError` for a mistake."""
    axes = {variant: _axes(table.get("matrix", {})) for variant, table in tables.items()}
    if sum(math.prod(map(len, own.values())) for own in axes.values()) > MOST_CELLS:
        raise ValueError(f"the matrix has more than {MOST_CELLS} cells")
    known: dict[str, set[str]] = {"variant": set(tables)}
    for own in axes.values():
        for axis, values in own.items():
            known.setdefault(axis, set()).update(values)
    cells: dict[str, Cell] = {}
    for variant, table in tables.items():
        exclusions = _exclusions(table.get("matrix", {}).get("exclude", []), known)
        for combination in itertools.product(*axes[variant].values()):
            cell = Cell(variant, dict(zip(axes[variant], combination, strict=True)))
            facts = {"variant": variant, **cell.axes}.items()
            if any(exclusion.items() <= facts for exclusion in exclusions):
                continue
            if cells.setdefault(cell.name, cell) is not cell:
                raise ValueError(f"two cells of the matrix are both named {cell.name}")
    if not cells:
        raise ValueError("matrix.exclude leaves no cell")
    return list(cells.values())


def force_pythons(cells: Sequence[Cell], pythons: Sequence[str]) -> list[Cell]:
    """Return the cells with these Pythons in place of their own."""
    forced = (cell.with_python(python) for cell in cells for python in pythons)
    return list({cell.name: cell for cell in forced}.values())


def _axes(matrix: Any) -> Axes:
    """Return the values of each axis, with `python` first. An empty list removes an axis that a variant inherits."""
    if not isinstance(matrix, dict):
        raise ValueError('write matrix as a table, such as [matrix] with python = ["3.11", "3.12"]')
    axes: Axes = {}
    for axis in sorted(matrix, key=lambda axis: axis != "python"):
        if axis == "exclude":
            continue
        if axis in _RESERVED or not re.fullmatch(r"[A-Za-z][\w-]*", axis):
            raise ValueError(f"matrix: '{axis}' cannot be the name of an axis")
        if axis != "python" and (hint := suggestion(axis.lower(), ["python", "exclude"], cutoff=0.8)):
            raise ValueError(f"matrix: '{axis}' looks like a misspelt key{hint}")
        if not isinstance(matrix[axis], list):
            raise ValueError(f'matrix.{axis}: write a list of values, such as ["3.11", "3.12"]')
        if matrix[axis]:
            axes[axis] = [_value(f"matrix.{axis}", value) for value in matrix[axis]]
    for python in axes.get("python", ()):
        if not PYTHON_VERSION.fullmatch(python):
            raise ValueError(f"matrix.python: '{python}' is not a version such as 3.12 or 3.13t")
    return axes


def _exclusions(entries: Any, known: dict[str, set[str]]) -> list[dict[str, str]]:
    if not isinstance(entries, list) or not all(entry and isinstance(entry, dict) for entry in entries):
        raise ValueError('matrix.exclude: write a list of tables, such as [{ variant = "cpu", python = "3.11" }]')
    exclusions = [{axis: _value("matrix.exclude", value) for axis, value in entry.items()} for entry in entries]
    for exclusion in exclusions:
        for axis, value in exclusion.items():
            if axis not in known:
                raise ValueError(f"matrix.exclude: unknown axis '{axis}'{suggestion(axis, known)}")
            if value not in known[axis]:
                raise ValueError(f"matrix.exclude: no cell has {axis} = '{value}'{suggestion(value, known[axis])}")
    return exclusions


def _value(key: str, value: Any) -> str:
    if isinstance(value, float):
        raise ValueError(f"{key}: put {value} in quotes; as a number, 3.10 would be read as 3.1")
    if isinstance(value, bool) or not isinstance(value, (str, int)) or not str(value).strip():
        raise ValueError(f"{key}: each value must be text in quotes, or a whole number")
    return str(value)
