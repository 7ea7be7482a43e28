"""Loads the configuration for a command."""

import os
from functools import lru_cache
from pathlib import Path

from wheel_check.config.files import find_settings
from wheel_check.config.loading import Configuration
from wheel_check.run.cells import python_name
from wheel_check.run.options import Options


def load_configuration(options: Options) -> Configuration:
    """Load and check the configuration. A command calls this once, and passes the result on."""
    source = options.project, options.config, tuple(map(python_name, options.forced_pythons))
    if options.session:  # nox runs one command for each cell, and each would check all cells again
        return _load_once(source, repr((find_settings(options.project, options.config), os.environ)))
    return _load(*source)


@lru_cache(maxsize=1)
def _load_once(source: tuple[Path, Path | None, tuple[str, ...]], _all_inputs: str) -> Configuration:
    return _load(*source)


def _load(project: Path, file: Path | None, forced_pythons: tuple[str, ...]) -> Configuration:
    configuration = Configuration(project, file, forced_pythons)
    if waivers := [waiver for cell in configuration.cells for waiver in configuration.settings(cell).config.allow]:
        from wheel_check.stages.catalog import check_waivers

        check_waivers(waivers)
    return configuration
