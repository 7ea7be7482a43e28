"""The `matrix` command."""

import json
import sys

from wheel_check.config.file_names import check_file_names
from wheel_check.config.loading import Configuration
from wheel_check.config.project import Project
from wheel_check.config.settings import Settings
from wheel_check.run.cells import select_cells
from wheel_check.run.options import Options
from wheel_check.util import console


def matrix(options: Options, configuration: Configuration) -> int:
    """List the selected cells: their names, or as JSON all that a CI system needs to make its jobs."""
    channel = options.channel or "nightly"
    choices = select_cells(configuration, options, all_by_default=True)
    if configuration.has_matrix:
        check_file_names(configuration, [choice.cell for choice in choices], channel, Project(options.project))
    if not options.json:
        console.write((("", choice.label) for choice in choices), sys.stdout)
        return 0
    rows = []
    first_of_build: dict[tuple[object, ...], str] = {}
    for choice in choices:
        cell, settings = choice.cell, configuration.settings(choice.cell, channel)
        settings.require_variables(["matrix"])
        ci = settings.config.ci
        build = cell.variant, settings.build_digest, ci.build_runner
        rows.append(
            {
                "name": cell.name,
                "variant": cell.variant,
                "python": cell.python or choice.python,
                **cell.axes,
                "build": first_of_build.setdefault(build, cell.name),
                "build-image": settings.config.build.image,
                "build-runner": ci.build_runner,
                "runner": ci.runner,
                "shards": ci.shards,
                "verify": _has_index(settings),
            }
        )
    print(json.dumps(rows))
    return 0


def _has_index(settings: Settings) -> bool:
    """Return whether `verify` has an index to install from. The job that lists the cells may lack the variables."""
    publish, templates = settings.config.publish, settings.templates
    is_command = publish.command or "publish.command" in templates
    return not is_command or bool(publish.index_url) or "publish.index-url" in templates
