"""Makes coverage's settings for the project's folders apply to the installed wheel too."""

from __future__ import annotations

import os
from typing import Any

from .channel import Layout

_SOURCE_OPTIONS = ("run:source", "run:source_dirs")
_PATTERN_OPTIONS = ("run:include", "run:omit", "report:include", "report:omit")


def installed_paths(paths: list[Any], layout: Layout) -> list[str]:
    """Return the installed counterparts of paths or patterns that lie in, or above, the source of a package."""
    found = []
    for path in (os.path.join(layout["start"], each) for each in paths if isinstance(each, str)):
        path = os.path.normpath(path)
        folder = path.removesuffix("/**").removesuffix("/*")
        for name, source in layout["sources"].items():
            installed = os.path.join(layout["site"], name)
            if f"{path}/".startswith(f"{source}/"):
                found.append(installed + path[len(source) :])
            elif source.startswith(f"{folder}/"):
                found.append(installed + path[len(folder) :] if os.path.isdir(installed) else installed)
    return found


def installed_folders(paths: list[Any], layout: Layout) -> list[str]:
    """Return the installed folders that belong to coverage's source folders."""
    return [path for path in installed_paths(paths, layout) if os.path.isdir(path)]


def extend_settings(layout: Layout) -> None:
    """Add the installed paths to the settings of every measurement that this process starts."""
    import coverage

    plain_init = coverage.Coverage.__init__

    def init(measurement: Any, *arguments: Any, **options: Any) -> None:
        plain_init(measurement, *arguments, **options)
        for option in (*_SOURCE_OPTIONS, *_PATTERN_OPTIONS):
            try:
                values = list(measurement.get_option(option) or ())
            except coverage.CoverageException:  # an older release has no source_dirs
                continue
            more = (installed_folders if option in _SOURCE_OPTIONS else installed_paths)(values, layout)
            if option.endswith(":omit"):  # the project's own copies of these run in their place
                more += [os.path.join(layout["site"], name) for name in layout["shipped_tests"]]
            if more:
                measurement.set_option(option, values + more)

    coverage.Coverage.__init__ = init
