"""Chooses the cells that a command works on, and the settings, Python and run folder of each."""

import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from wheel_check.config.loading import Configuration
from wheel_check.config.matrix import PYTHON_VERSION, Cell
from wheel_check.config.settings import Settings
from wheel_check.formats.python_tags import installs_on
from wheel_check.host.facts import RUNS_FOLDER
from wheel_check.run.folder import Folder
from wheel_check.run.options import Options
from wheel_check.run.record import Record, load_record
from wheel_check.util.errors import UsageError
from wheel_check.util.files import state_of
from wheel_check.util.text import join_truncated, matches, suggestion


@dataclass(frozen=True)
class Choice:
    """A cell that was selected, and the Python to run it with: a version or a path, or None for the default."""

    cell: Cell
    python: str | None
    suffix: str = ""  # distinguishes it from another Python of the same version in this command

    @property
    def label(self) -> str:
        """The cell's name, with the Python's version added if only the command line gave one."""
        version = f"-{python_name(self.python)}" if self.python and not self.cell.python else ""
        return self.cell.name + version + self.suffix

    def is_met_by(self, record: Record) -> bool:
        """Return whether the record is of this cell, and tested on its Python if only the command line gave one."""
        if record.cell_name != self.cell.name:
            return False
        if self.python and not self.cell.python:
            is_same_python = _short_version(record.python) == _version_of(self.python).removesuffix("t")
            return is_same_python and record.stage("test").status != "not-run"
        return True


@dataclass(frozen=True)
class CellPlan:
    """All that differs between the runs of one command."""

    choice: Choice
    channel: str
    settings: Settings
    folder: Path
    matrix: list[str]  # the names of all cells, or [] if there is no [matrix]

    def builds_like(self, other: "CellPlan") -> bool:
        """Return whether the two builds differ at most in their Python."""
        is_same_variant = self.choice.cell.variant == other.choice.cell.variant
        return is_same_variant and self.settings.build_digest == other.settings.build_digest


def select_cells(configuration: Configuration, options: Options, *, all_by_default: bool) -> list[Choice]:
    """Return the cells that --cell, --variant and --python select. Each of them must select something."""
    cells = configuration.cells
    if options.variant is not None:
        if options.variant not in configuration.variants:
            message = f"unknown variant '{options.variant}'{suggestion(options.variant, configuration.variants)}"
            raise UsageError(message, f"The variants are: {', '.join(configuration.variants)}.")
        cells = [cell for cell in cells if cell.variant == options.variant]
        _require_some(cells, f"--variant {options.variant}", configuration.cells)
    for pattern in options.cells:
        _require_some([cell for cell in cells if matches(pattern, cell.name)], f"--cell {pattern}", cells)
    if options.cells:
        cells = [cell for cell in cells if any(matches(pattern, cell.name) for pattern in options.cells)]
    elif not all_by_default:
        cells = cells[:1]
    pythons = options.pythons or options.forced_pythons
    if not pythons:
        return [Choice(cell, cell.python) for cell in cells]
    choices = [Choice(cell, python) for cell in cells for python in pythons if _runs_on(cell, python)]
    for python in pythons:
        _require_some([choice.cell for choice in choices if choice.python == python], f"--python {python}", cells)
    by_label: dict[str, list[Choice]] = {}
    for choice in choices:
        by_label.setdefault(choice.label, []).append(choice)
    return [choice for alike in by_label.values() for choice in _with_distinct_labels(alike)]


def python_name(python: str) -> str:
    """Return the version that stands for a Python in the names of cells and run folders."""
    return python if PYTHON_VERSION.fullmatch(python) else _version_of(python)


def plan_cells(configuration: Configuration, options: Options, *, continues: bool) -> list[CellPlan]:
    """Return a plan for each selected cell. `continues` says that the command works on existing run folders."""
    replay = load_record(options.replay) if options.replay else None
    continues = continues and not options.repeat  # what its folder holds now will be replaced
    if not options.cells and options.variant is None:
        # A run folder from another job, or one that is replayed, knows its own cell.
        earlier = _record_in(options.out) if continues else None
        if known := earlier or replay:
            options = replace(options, variant=known.variant, cells=(known.cell,) if known.cell else ())
    choices = select_cells(configuration, options, all_by_default=configuration.has_matrix)
    if options.session:
        choices = [choice for choice in choices if choice.cell.name in options.session.queued]
        if not choices:
            raise UsageError("the options select none of the cells that nox has selected")
        options.session.queued.intersection_update(choice.cell.name for choice in choices)
    matrix = [cell.name for cell in configuration.cells] if configuration.has_matrix else []
    plans = []
    for choice in choices:
        folder = _folder_of(choice, options, is_alone=len(choices) == 1)
        earlier = _record_in(folder) if continues else replay
        channel = options.channel or (earlier.channel if earlier else "nightly")
        python = _version_of(choice.python) if choice.python else _short_version(earlier.python if earlier else "")
        plans.append(CellPlan(choice, channel, configuration.settings(choice.cell, channel, python), folder, matrix))
    return plans


def would_share_build(choice: Choice, record: Record, configuration: Configuration) -> bool:
    """Return whether a cell that has no record would have been tested with the wheels of this one."""
    settings = settings_of(record, configuration)
    version = _version_of(choice.python) if choice.python else _short_version(record.python)
    if not settings or choice.cell.variant != record.variant:
        return False
    if configuration.settings(choice.cell, record.channel, version).build_digest != settings.build_digest:
        return False
    return not choice.python or any(installs_on(wheel.name, "cp" + version.replace(".", "")) for wheel in record.wheels)


def settings_of(record: Record, configuration: Configuration) -> Settings | None:
    """Return the settings that the record's cell has now, or None if the configuration no longer has that cell."""
    cell = configuration.cell(record.cell_name)
    return configuration.settings(cell, record.channel, _short_version(record.python)) if cell else None


def _with_distinct_labels(choices: list[Choice]) -> list[Choice]:
    """Given choices with one label, return one for each interpreter, with labels that differ."""
    if len(choices) == 1 or not any("/" in (choice.python or "") for choice in choices):
        return choices[:1]
    from wheel_check.host.pythons import find_python

    by_path = {find_python(choice.python).executable: choice for choice in choices}
    if len(by_path) == 1:
        return choices[:1]
    return [replace(each, suffix=f"-{zlib.crc32(os.fsencode(path)):08x}") for path, each in by_path.items()]


def _folder_of(choice: Choice, options: Options, *, is_alone: bool) -> Path:
    inner = (options.out or options.project / RUNS_FOLDER) / choice.label
    # One cell gets --out itself, unless an earlier command has put this cell's folder into it.
    return options.out if options.out and is_alone and not Folder(inner).has_record else inner


def _record_in(path: Path | None) -> Record | None:
    """Return a record with only the cell, channel and Python of a run folder, or None if it has no record."""
    if not path or not Folder(path).has_record:
        return None
    with suppress(OSError):  # `load_record` explains it
        if state := state_of(path / "report.json"):
            return _short_record(path, state)
    return load_record(path)


@lru_cache(maxsize=4096)  # under nox, each cell's session plans all cells
def _short_record(path: Path, _state: tuple[int, ...]) -> Record:
    record = load_record(path)
    return Record(variant=record.variant, cell=record.cell, channel=record.channel, python=record.python)


def _require_some(selected: list[Cell], option: str, cells: list[Cell]) -> None:
    if not selected:
        names = join_truncated((cell.name for cell in cells), 12)
        raise UsageError(f"{option} selects no cell", f"Choose from: {names}. `wheel-check matrix` lists all cells.")


def _runs_on(cell: Cell, python: str) -> bool:
    if cell.python in (None, python):
        return True
    if all(re.fullmatch(r"3\.\d+\.\d+t?", each) for each in (cell.python or "", python)):
        return False  # two different patch releases
    return _short_version(cell.python or "") == _version_of(python)


def _version_of(python: str) -> str:
    """Return the version, as 3.12 or 3.13t, of a Python that is given by its version, its name or its path."""
    if found := re.fullmatch(r"(?:python|cp|py)?3\.?(\d+)(?:\.\d+)?(t?)", python):
        return f"3.{found[1]}{found[2]}"
    from wheel_check.host.pythons import find_python

    return re.sub(r"cp3(\d+t?).*", r"3.\1", find_python(python).abi)


def _short_version(version: str) -> str:
    return re.sub(r"^(\d+\.\d+)\.\w*?(t?)$", r"\1\2", version)
