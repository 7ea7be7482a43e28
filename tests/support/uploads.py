"""Run folders that are made by hand, and uploads of them in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from wheel_check.cli import main
from wheel_check.config.loading import Configuration
from wheel_check.host.facts import Source
from wheel_check.run.folder import Folder
from wheel_check.run.record import STAGES, Record, Stage

from .running import Outcome
from .wheels import make_wheel


def passed_folder(version, files=None, *, cell="default", channel="nightly", commit="c", metadata="", **fields):
    """Write the run folder of a cell that passed all stages with this wheel. Return the wheel's path."""
    configuration, folder = Configuration(Path()), Folder(Path(".wheel-check", cell).absolute())
    settings = configuration.settings(configuration.cell(cell), channel)
    wheel = make_wheel(files, version=version, folder=folder.dist, metadata=metadata)
    record = Record(
        variant=configuration.cell(cell).variant,
        cell=cell if configuration.has_matrix else "",
        channel=channel,
        config=settings.digest,
        source=Source(commit),
        stages=[Stage(name, "passed", settings=settings.stage_digest(name)) for name in STAGES],
        wheels=[folder.register(wheel)],
        **fields,
    )
    folder.save(record)
    wheel.chmod(0o644)
    return wheel


def in_process(*words):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = main(list(words))
    return Outcome(status, stdout.getvalue(), stderr.getvalue() + stdout.getvalue())
