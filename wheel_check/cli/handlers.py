"""The function that runs each command. Each imports only what its command needs, to keep the start-up short."""

from collections.abc import Callable
from functools import partial

from wheel_check.cli.configuration import load_configuration
from wheel_check.run.options import Options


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
