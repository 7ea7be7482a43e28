"""The `verify` command: installs what was published, by name, and runs the smoke stage on it.

The run folders are only read. The results go into a run folder of their own, `.wheel-check/verify/CELL`.
"""

import copy
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path

from wheel_check import reports
from wheel_check.cli import run_cells
from wheel_check.cli.run_cells import CellRun
from wheel_check.config.loading import Configuration
from wheel_check.formats.wheel import Wheel
from wheel_check.host.facts import RUNS_FOLDER
from wheel_check.host.pythons import python_for
from wheel_check.pipeline import run_pipeline
from wheel_check.run import rules
from wheel_check.run.builds import Build, builds_in
from wheel_check.run.cells import CellPlan, plan_cells, settings_of
from wheel_check.run.findings import with_wheel
from wheel_check.run.folder import Folder, lock_folder
from wheel_check.run.options import Options
from wheel_check.run.record import Record
from wheel_check.run.repeat import add_commands
from wheel_check.stages.publish.configured import readable_destination_of
from wheel_check.stages.publish.destination import Destination
from wheel_check.stages.publish.verify import Verifier, time_to_wait
from wheel_check.util.console import short_path
from wheel_check.util.errors import FIRST_SIGNAL_STATUS, Error, Interrupted, UsageError, as_own_error
from wheel_check.util.files import scratch_folder
from wheel_check.util.progress import Progress


@dataclass(frozen=True)
class _Job:
    """One tested build, and where it was published. The plan's folder is that for the results."""

    plan: CellPlan
    build: Build
    destination: Destination
    other_labels: list[str]


def verify(options: Options, configuration: Configuration) -> int:
    """Verify each selected cell, and show the results. Return the exit status."""
    jobs = [_job(plan, build, options, configuration) for plan, build in _select(options, configuration)]
    runs = []
    for job in jobs:
        run = _download(job, options)
        if not run.status:
            run = CellRun(*run_pipeline(replace(options, arguments=(), out=None), job.plan, ("smoke",), ()))
        runs.append(run)
        if len(jobs) > 1:
            reports.show_cell(run.record, run.folder)
        if run.status >= FIRST_SIGNAL_STATUS:
            break
    return run_cells.show(runs, options) if runs else run_cells.SKIPPED


def _select(options: Options, configuration: Configuration) -> list[tuple[CellPlan, Build]]:
    """Return each tested build with the plan to verify it. Without a selection, all named run folders count."""
    named = list(builds_in(options.arguments).values())
    if named and not (options.cells or options.variant or options.pythons):
        options = replace(options, cells=tuple(dict.fromkeys(build.record.cell_name for build in named)))
    selected = []
    for plan in run_cells.own_plans(plan_cells(configuration, options, continues=True), options):
        builds = [build for build in named if plan.choice.is_met_by(build.record)]
        if not named and Folder(plan.folder).has_record:
            builds = list(builds_in([plan.folder]).values())
        if not builds:
            hint = "`verify` needs the run folder that was uploaded. Name it, or select other cells."
            raise UsageError(f"there is no run folder for {plan.choice.label}", hint)
        for number, build in enumerate(builds, 1):
            record = build.record
            if record.cell_name != plan.choice.cell.name or options.channel not in (None, record.channel):
                raise UsageError(f"{build.folders[0].path} holds the {record.channel} build of {record.cell_name}")
            name = plan.choice.label + (f"-{number}" if number > 1 else "")
            folder = options.project / RUNS_FOLDER / "verify" / name
            if record.installed_from or folder in (each.path for each in build.folders):
                raise UsageError(f"{build.folders[0].path} is not the run folder that was uploaded")
            settings = settings_of(record, configuration) or plan.settings
            selected.append((replace(plan, channel=record.channel, settings=settings, folder=folder), build))
    return selected


def _job(plan: CellPlan, build: Build, options: Options, configuration: Configuration) -> _Job:
    plan.settings.require_variables(["smoke", "publish"])
    publish = plan.settings.config.publish
    destination = readable_destination_of(publish, options.project)
    if not destination.can_be_read:
        raise UsageError("the destination has no index to install from", "Set `publish.index-url`.")
    labels = []
    for cell in configuration.cells:
        settings = configuration.settings(cell, plan.channel)
        label = settings.naming.version.partition("+")[2].replace("{variant}", cell.variant)
        if label and cell != plan.choice.cell and settings.config.publish.destination == publish.destination:
            labels.append(re.sub(r"[-_]", ".", re.sub(r"\{\w+\}", "*", label)).lower())
    return _Job(plan, build, destination, labels)


def _download(job: _Job, options: Options) -> CellRun:
    """Make a run folder with the wheels that pip chooses. The check of that choice is its publish stage."""
    plan, record = job.plan, _new_record(job.build.record, job.destination)
    stage, started, status = record.stage("publish"), time.monotonic(), 0
    with lock_folder(plan.folder) as folder, Progress(verbose=options.verbose) as progress:
        folder.reset(record)
        with progress.step("verify", "started"), progress.streaming(folder.path / "logs", "verify.log"):
            try:
                _verify_wheels(job, record, folder, progress)
                status = Error.status if record.has_errors_in("publish") else 0
            except (Error, OSError, Interrupted) as problem:
                error = as_own_error(problem)
                record.add_finding("publish", rules.from_error("verify", error), waivers=())
                status = error.status
        stage.seconds, stage.settings = round(time.monotonic() - started, 3), plan.settings.stage_digest("publish")
        if status < FIRST_SIGNAL_STATUS:
            stage.status = "failed" if status else "passed"
        stage.summary = f"pip chose {', '.join(wheel.name for wheel in record.wheels)}" if not status else ""
        add_commands(record, folder.path, options, ["verify", *(short_path(each.path) for each in job.build.folders)])
        reports.save(record, folder)
    return CellRun(status, folder.path, record)


def _new_record(tested: Record, destination: Destination) -> Record:
    """Return a record with no files, which keeps only the outcome of the stages that `verify` does not repeat."""
    record = copy.deepcopy(tested)
    record.clear(["smoke", "publish"])
    record.wheels, record.sdists, record.tests, record.suites, record.findings = [], [], [], [], []
    for stage in record.stages:
        stage.seconds, stage.summary = 0.0, "" if stage.status == "not-run" else "before the upload"
    record.installed_from = destination.name
    return record


def _verify_wheels(job: _Job, record: Record, folder: Folder, progress: Progress) -> None:
    """Put the wheels that pip chooses into the folder, and the findings about them into the record."""
    tested, config = job.build.record, job.plan.settings.config
    failed = [stage.name for stage in tested.stages if stage.status == "failed"]
    if failed or not tested.wheels:
        reason = f"its {failed[0]} stage failed" if failed else "it has no wheel"
        raise Error(f"{tested.cell_name} cannot have been published: {reason}", "Select the cells that passed.")
    deadline = time.monotonic() + time_to_wait(config.publish, job.destination, tested)
    with scratch_folder() as scratch:
        log = folder.log("verify")
        verifier = Verifier(
            job.destination, tested, config.allow, job.other_labels, deadline, scratch, log, progress.doing
        )
        for wheel in tested.wheels:
            path = job.build.verified(wheel)
            python = python_for(_named(path), job.plan.choice.python, tested.python if len(tested.wheels) == 1 else "")
            result = verifier.verify(wheel, path, python)
            for finding in with_wheel(wheel.name, result.findings):
                record.add_finding("publish", finding, config.allow)
            if result.file:
                record.wheels.append(folder.copy_in(result.file))


def _named(path: Path) -> Wheel:
    """Return a wheel of which only the name is known."""
    return Wheel(path, 0, [], [], "")
