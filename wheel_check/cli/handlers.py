"""The function that runs each command. Each imports only what its command needs, to keep the start-up short."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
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


def _run(options: Options, only: str | None = None) -> int:
    from wheel_check.cli.run_cells import run

    return run(options, load_configuration(options), only)


def _matrix(options: Options) -> int:
    from wheel_check.cli.matrix import matrix

    return matrix(options, load_configuration(options))


def _release(options: Options) -> int:
    from wheel_check.cli.upload import release

    return release(options, load_configuration(options))


def _upload(options: Options) -> int:
    from wheel_check.cli.upload import upload

    return upload(options, load_configuration(options))


def _verify(options: Options) -> int:
    from wheel_check.cli.verify import verify

    return verify(options, load_configuration(options))


def _reproduce(options: Options) -> int:
    from wheel_check.cli.reproduce import reproduce

    return reproduce(options, load_configuration(options))


def _shell(options: Options) -> int:
    from wheel_check.cli.shell import shell

    return shell(options, load_configuration(options))


def _diff(options: Options) -> int:
    from wheel_check.cli.diff import diff

    return diff(options)


def _report(options: Options) -> int:
    from wheel_check.cli.report import report

    return report(options)


def _init(options: Options) -> int:
    from wheel_check.cli.init import init

    return init(options)


def _explain(options: Options) -> int:
    from wheel_check.cli.explain import explain

    return explain(options.rule)


HANDLERS: dict[str, Callable[[Options], int]] = {
    "run": _run,
    "release": _release,
    "build": partial(_run, only="build"),
    "repair": partial(_run, only="repair"),
    "audit": partial(_run, only="audit"),
    "smoke": partial(_run, only="smoke"),
    "test": partial(_run, only="test"),
    "publish": partial(_run, only="publish"),
    "upload": _upload,
    "verify": _verify,
    "reproduce": _reproduce,
    "shell": _shell,
    "matrix": _matrix,
    "diff": _diff,
    "report": _report,
    "init": _init,
    "explain": _explain,
}
