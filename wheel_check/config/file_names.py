"""Checks, before anything is built, that no two cells would give different wheels with one file name."""

from collections.abc import Sequence

from wheel_check.config.loading import Configuration
from wheel_check.config.matrix import Cell
from wheel_check.config.project import Project
from wheel_check.util.errors import UsageError


def check_file_names(configuration: Configuration, cells: Sequence[Cell], channel: str, project: Project) -> None:
    """Raise an error for two cells that are built differently, yet have one name, version, Python and destination.

    If the backend chooses the name or the version, it may choose another for each cell, so the upload checks that.
    """
    first_with: dict[tuple[object, ...], tuple[Cell, tuple[str, ...]]] = {}
    for cell in cells:
        settings = configuration.settings(cell, channel)
        config = settings.config
        templates = settings.naming
        has_fixed_name = project.name or (templates.name and "{name}" not in templates.name)
        keeps_own_label = "{version}" in (templates.version or "{version}") and "+" not in templates.version
        has_fixed_version = not keeps_own_label or project.setting("project", "version")
        needs_variable = settings.unset.keys() & {f"{channel}.name", f"{channel}.version"}
        if not has_fixed_name or not has_fixed_version or needs_variable:
            continue
        name = (templates.name or "{name}").replace("{variant}", cell.variant)
        version = (templates.version or "{version}").replace("{variant}", cell.variant)
        build = cell.variant, settings.build_digest
        key = name, version, cell.python, config.repair.platform, config.publish.destination
        other, other_build = first_with.setdefault(key, (cell, build))
        if other_build != build:
            raise UsageError(
                f"the cells {other.name} and {cell.name} would give two wheels with the same file name",
                _hint(other, cell, channel),
            )


def _hint(one: Cell, other: Cell, channel: str) -> str:
    facts = [{"variant": cell.variant, **cell.axes} for cell in (one, other)]
    differing = [f"{{{axis}}}" for axis, value in facts[0].items() if facts[1].get(axis) != value]
    hint = f"Put {' or '.join(differing) or '{variant}'} into `{channel}.name`, or after a + in `{channel}.version`."
    return hint if channel == "nightly" else f"{hint} Without [{channel}], you can select one of them with --cell."
