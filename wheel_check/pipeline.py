"""The order of the stages, written once. A release is the same list, followed by the upload."""

import time
from collections.abc import Callable
from importlib import import_module

from wheel_check.config import waive
from wheel_check.errors import Error, FormatError, Interrupted, blame_runner
from wheel_check.findings import Finding, has_errors
from wheel_check.opening import open_run
from wheel_check.options import Options
from wheel_check.record import STAGES
from wheel_check.reports import present
from wheel_check.rules import archive
from wheel_check.rules import run as rules
from wheel_check.run import Run
from wheel_check.secrets import redact
from wheel_check.text import printable


def main(command: str, options: Options) -> int:
    if command == "release":
        from wheel_check.actions import upload

        upload.check_can_release(options)
    whole = STAGES[1:] if options.arguments else STAGES
    with open_run(options, whole if command in ("run", "release") else (command,)) as run:
        status = _run_stages(run)
        if command == "release" and not status:
            status = _attempt(run, "upload", lambda: upload.send([(run.folder, run.record)], options))
        run.folder.save_with_views(run.record)
    present(run.record, run.folder.path, as_json=options.json)
    return status


def _run_stages(run: Run) -> int:
    status = 0
    for name in run.stages:
        status = max(status, _run_stage(run, name))
        if status > 1 or (status and not (run.options.keep_going and run.record.wheels)):
            break
    return status


def _run_stage(run: Run, name: str) -> int:
    def execute() -> None:
        for finding in import_module(f"wheel_check.stages.{name}").execute(run):
            _add(run, name, finding)
        for file in run.record.files if name in ("smoke", "test") else ():
            run.folder.verified(file)  # the wheel's code has run, and could write anywhere

    run.record.void_from(name)
    run.folder.save(run.record)
    run.stage = stage = run.record.stage(name)
    started = time.monotonic()
    with run.progress.stage(stage, run.folder.path / "logs"):
        status = _attempt(run, name, execute)
        stage.seconds = round(time.monotonic() - started, 3)
        if status < 128:
            stage.status = "failed" if status else "passed"
    return status


def _attempt(run: Run, stage: str, work: Callable[[], None]) -> int:
    """Whatever ends the work goes into the record. Returns the exit status."""
    try:
        work()
    except Interrupted as stop:
        _add(run, stage, rules.INTERRUPTED.at(stage, str(stop)))
        return stop.status
    except FormatError as fault:
        _add(run, stage, archive.unreadable(stage, fault))
    except (Error, OSError) as problem:
        error = blame_runner(problem) if isinstance(problem, OSError) else problem
        _add(run, stage, rules.from_error(stage, error))
        return error.status
    return int(has_errors(finding for finding in run.record.findings if finding.stage == stage))


def _add(run: Run, stage: str, finding: Finding) -> None:
    finding.stage = stage
    waive(run.config.allow, finding)
    for part in ("where", "message", "hint", "detail", "wheel"):
        setattr(finding, part, printable(redact(getattr(finding, part))))
    run.record.findings.append(finding)
