"""Checks, before anything is built, that no two cells would give different wheels with one file name."""

from collections.abc import Sequence

from wheel_check.config.loading import Configuration
from wheel_check.config.matrix import Cell
from wheel_check.config.project import Project
from wheel_check.config.schema import Nightly
from wheel_check.util.errors import UsageError


def check_file_names(configuration: Configuration, cells: Sequence[Cell], channel: str, project: Project) -> None:
    """Raise an error for two cells that are built differently, yet have one name, version, Python and destination.

    If the backend chooses the name or the version, it may choose another for each cell, so the upload checks that.
    """
    first_with: dict[tuple[object, ...], tuple[Cell, tuple[str, ...]]] = {}
    for cell in cells:
        settings = configuration.settings(cell, channel)
        config = settings.config
        templates = config.nightly if channel == "nightly" else Nightly()
        has_fixed_name = project.name or (templates.name and "{name}" not in templates.name)
        has_fixed_version = templates.version or project.setting("project", "version")
        if not has_fixed_name or not has_fixed_version or settings.unset.keys() & {"nightly.name", "nightly.version"}:
            continue
        name = (templates.name or "{name}").replace("{variant}", cell.variant)
        version = templates.version.replace("{variant}", cell.variant)
        destination = config.publish.repository or config.publish.repository_url
        build = cell.variant, settings.build_digest
        key = name, version, cell.python, config.repair.platform, destination
        other, other_build = first_with.setdefault(key, (cell, build))
        if other_build != build:
            raise UsageError(
                f"the cells {other.name} and {cell.name} would give two wheels with the same file name",
                _hint(other, cell, channel),
            )


def _hint(one: Cell, other: Cell, channel: str) -> str:
    if channel != "nightly":
        return "The stable channel keeps the project's own name and version. Select one of them with --cell."
    facts = [{"variant": cell.variant, **cell.axes} for cell in (one, other)]
    differing = [f"{{{axis}}}" for axis, value in facts[0].items() if facts[1].get(axis) != value]
    return f"Put {' or '.join(differing) or '{variant}'} into `nightly.name`, or after a + in `nightly.version`."
