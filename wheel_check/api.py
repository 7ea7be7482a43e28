"""The pipeline from Python. docs/commands.md has an example."""

import os
import pickle
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from wheel_check.run.findings import Finding
from wheel_check.run.record import Artifact, Record, Stage, TestResult
from wheel_check.util import process
from wheel_check.util.errors import FIRST_SIGNAL_STATUS, Error, RunnerError, UsageError
from wheel_check.util.files import scratch_folder
from wheel_check.util.text import describe_exit

__all__ = ["Artifact", "Error", "Finding", "Report", "RunnerError", "Stage", "TestResult", "UsageError", "run"]

AnyPath = str | os.PathLike[str]


class Report(Record, kw_only=True):
    """The result of one cell: the fields of its `report.json`, and these two."""

    folder: Path  # its run folder; the paths in `wheels` and `sdists` start there
    status: int  # the exit status that the command would have had for this cell alone


def run(
    project: AnyPath = ".",
    *,
    stage: Literal["build", "repair", "audit", "smoke", "test", "publish"] | None = None,
    wheels: AnyPath | Sequence[AnyPath] = (),
    cell: str | Sequence[str] | None = None,
    variant: str | None = None,
    python: AnyPath | Sequence[AnyPath] | None = None,
    channel: Literal["nightly", "rc", "stable"] | None = None,
    config: AnyPath | None = None,
    out: AnyPath | None = None,
    shard: str | None = None,
    pytest_args: str | Sequence[str] = (),
    last_failed: bool = False,
    no_gpu: bool = False,
    keep_going: bool = False,
    replay: AnyPath | None = None,
    baseline: AnyPath | None = None,
    verbose: bool = False,
    quiet: bool = False,
) -> list[Report]:
    """Run all six stages, or one `stage`, for the selected cells. Return one report for each. It never uploads.

    The parameters mean what the command's options of the same names mean. Progress goes to standard error, unless
    `quiet` is set. A cell that fails is a report with the verdict "failed". `UsageError` or `RunnerError` is raised for
    a mistake that stops the run before any stage starts.

    The work is done in a child process. So the caller's signal handlers, logging, environment and working folder are
    left alone, and several threads can call this at once.
    """
    given = {
        "project": project,
        "stage": stage,
        "arguments": _as_list(wheels),
        "cell": _as_list(cell),
        "variant": variant,
        "python": _as_list(python),
        "channel": channel,
        "config": config,
        "out": out,
        "shard": shard,
        "pytest_args": pytest_args if isinstance(pytest_args, str) else shlex.join(pytest_args),
        "last_failed": last_failed,
        "verbose": verbose,
        "no_gpu": no_gpu,
        "keep_going": keep_going,
        "replay": replay,
        "baseline": baseline,
    }
    with scratch_folder() as folder:
        (folder / "request").write_bytes(msgspec.json.encode(given, enc_hook=os.fspath))
        status = _run_worker(folder, quiet)
        if not (folder / "answer").exists():
            raise RunnerError(f"wheel-check's process {describe_exit(status)} before it had a result")
        answer = pickle.loads((folder / "answer").read_bytes())
    if isinstance(answer, Error):
        raise answer
    if any(each.status >= FIRST_SIGNAL_STATUS for each in answer):
        raise RunnerError("wheel-check's process was interrupted by a signal")
    return [Report(**msgspec.structs.asdict(each.record), folder=each.folder, status=each.status) for each in answer]


def _as_list(value: AnyPath | Sequence[AnyPath] | None) -> list[AnyPath]:
    return [value] if isinstance(value, (str, os.PathLike)) else list(value or ())


def _run_worker(folder: Path, quiet: bool) -> int:
    output = subprocess.DEVNULL if quiet else None
    command = [*process.module("wheel_check.cli.api_worker"), str(folder)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=output) as worker:
        try:
            return worker.wait()
        finally:
            worker.terminate()  # after an exception in the caller, such as Ctrl-C; it then cleans up as usual
            worker.wait()
