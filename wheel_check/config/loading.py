"""Loads the configuration, checks all of it, and gives each cell its settings."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheel_check.config import checking, matrix
from wheel_check.config.files import find_settings
from wheel_check.config.matrix import Cell
from wheel_check.config.placeholders import Placeholders
from wheel_check.config.schema import Config, env_as_text
from wheel_check.config.settings import Settings
from wheel_check.config.variants import variant_tables
from wheel_check.util import secrets
from wheel_check.util.errors import UsageError
from wheel_check.util.text import suggestion

_OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Configuration:
    """A project's configuration. A mistake in any cell is an error, whichever cells are going to run.

    `file` replaces the project's own file. `forced_pythons` are versions that replace a matrix's `python` axis.
    """

    def __init__(self, project: Path, file: Path | None = None, forced_pythons: Sequence[str] = ()) -> None:
        self.path, written = find_settings(project, file)
        try:
            self._tables = variant_tables(written)
            self.cells = matrix.list_cells(self._tables)
        except ValueError as error:
            raise UsageError(f"{self.path}: {error}") from None
        self.has_matrix = matrix.has_matrix(self._tables)
        if self.has_matrix and forced_pythons:
            self.cells = matrix.force_pythons(self.cells, forced_pythons)
        self._axes = list(dict.fromkeys(axis for cell in self.cells for axis in cell.axes))
        self._variables = {f"env:{name}": value for name, value in os.environ.items()}
        self._settings: dict[tuple[str, str, str], Settings] = {}
        faults = list(checking.unknown_keys(written)) or list(self._faults())
        if faults:
            raise UsageError(f"{self.path}: " + "\n".join(dict.fromkeys(faults)))

    @property
    def variants(self) -> list[str]:
        """The names of the variants, the default first."""
        return list(self._tables)

    def cell(self, name: str) -> Cell | None:
        """Return the cell with this name, if there is one."""
        return next((cell for cell in self.cells if cell.name == name), None)

    def settings(self, cell: Cell, channel: str = "nightly", python: str = "") -> Settings:
        """Return a cell's settings. `python` is the version for `{python}` where the cell has no such axis."""
        try:
            return self._fill_in(cell, channel, python or _OWN_PYTHON)
        except ValueError as error:
            raise UsageError(f"{self.path}: in {cell.name}: {error}") from None

    def _fill_in(self, cell: Cell, channel: str, python: str) -> Settings:
        key = cell.name, channel, python
        if key not in self._settings:
            fixed = {"variant": cell.variant, "channel": channel, **cell.axes}
            placeholders = Placeholders(fixed, self._variables | {"python": python}, self._axes)
            table = {name: value for name, value in self._tables[cell.variant].items() if name != "matrix"}
            filled, constant = placeholders.fill(table)
            if placeholders.unset.keys() & {"publish.repository-url", "publish.static-index", "publish.command"}:
                filled["publish"].setdefault("rules", "none")  # a job without the variable must not assume PyPI
            config = checking.convert(filled)
            constant_config = checking.convert(constant) if placeholders.templates else config
            self._settings[key] = Settings(config, constant_config, placeholders.templates, placeholders.unset, channel)
            _learn_secrets(config)
        return self._settings[key]

    def _faults(self) -> Iterator[str]:
        cells_by_fault: dict[str, list[Cell]] = {}
        for cell in self.cells:
            try:
                faults = list(self._unknown_variants(self._fill_in(cell, "nightly", _OWN_PYTHON).config))
            except ValueError as error:
                faults = str(error).splitlines()
            for fault in faults:
                cells_by_fault.setdefault(fault, []).append(cell)
        for fault, cells in cells_by_fault.items():
            yield fault if len(cells) == len(self.cells) else f"in variant {cells[0].variant}: {fault}"

    def _unknown_variants(self, config: Config) -> Iterator[str]:
        for override in config.test.override:
            for name in override.variants:
                if name not in self._tables:
                    yield f"test.override: unknown variant '{name}'{suggestion(name, self._tables)}"


def _learn_secrets(config: Config) -> None:
    secrets.learn_urls(f"{config.publish.repository_url} {config.publish.index_url} {config.environment.torch_index}")
    secrets.withhold_credentials_of(config.publish.static_index, config.publish.command)
    for variables in (config.build.env, config.test.env, *(override.env for override in config.test.override)):
        secrets.learn_variables(env_as_text(variables))
