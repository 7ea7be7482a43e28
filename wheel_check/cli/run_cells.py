"""Runs the pipeline for each selected cell. A failed cell does not stop the others."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wheel_check import reports
from wheel_check.config.file_names import check_file_names
from wheel_check.config.loading import Configuration
from wheel_check.config.project import Project
from wheel_check.config.pytest_paths import expand_test_paths
from wheel_check.pipeline import run_pipeline
from wheel_check.run import merge
from wheel_check.run.cells import CellPlan, plan_cells
from wheel_check.run.folder import Folder
from wheel_check.run.options import Options
from wheel_check.run.record import STAGES, Record, load_record
from wheel_check.run.rules import failure_status, from_error
from wheel_check.run.setup import new_record
from wheel_check.util import console
from wheel_check.util.errors import FIRST_SIGNAL_STATUS, Error, UsageError

SKIPPED = -1  # in place of an exit status: this nox session's cell is not among the selected ones
_STAGES_WITH_PYTHON = {"build", "smoke", "test"}


@dataclass(frozen=True)
class CellRun:
    """How one cell's run ended."""

    status: int
    folder: Path
    record: Record


def run(options: Options, configuration: Configuration, only: str | None = None) -> int:
    """Run all stages, or `only` one, for the selected cells, and show the results. Return the exit status."""
    stages = stages_for(options, only)
    plans = prepare(options, configuration, stages)
    runs = run_cells(plans, options, stages)
    return show(runs, options) if runs else SKIPPED


def stages_for(options: Options, only: str | None) -> tuple[str, ...]:
    """Return the stages that a command runs."""
    if only == "build" and options.arguments:  # only the API can ask for this
        raise UsageError("the build stage takes no wheels")
    if only:
        return (only,)
    return STAGES[1:] if options.arguments else STAGES  # a wheel that is given needs no build


def prepare(options: Options, configuration: Configuration, stages: tuple[str, ...]) -> list[CellPlan]:
    """Return the plans for the selected cells. Raise any error that can be known before the first one runs."""
    plans = plan_cells(configuration, options, continues=stages[0] != "build" and not options.arguments)
    if options.last_failed and len(plans) > 1:
        plans = [plan for plan in plans if Folder(plan.folder).has_record and load_record(plan.folder).failed_tests()]
        if not plans:
            raise UsageError("--last-failed: no selected cell has a failed test", "Leave it out to run them all.")
    for plan in plans:
        plan.settings.require_variables(stages)
        tests = plan.settings.config.test
        if {"build", "test"} <= set(stages) and not tests.before and not options.replay:
            expand_test_paths(tests, options.project / tests.directory)  # a wrong path must not cost a build
    if plans and "build" in stages and configuration.has_matrix:
        # A job that runs one cell must also notice a clash with the cells of the other jobs. Only where a release
        # keeps the project's own name and version, the user may have chosen one of several such cells.
        channel = plans[0].channel
        is_named = any(configuration.settings(cell, channel).naming.renames for cell in configuration.cells)
        cells = configuration.cells if channel == "nightly" or is_named else [plan.choice.cell for plan in plans]
        check_file_names(configuration, cells, channel, Project(options.project))
    if len(plans) > 1 and _STAGES_WITH_PYTHON.intersection(stages):
        from wheel_check.host.pythons import find_python

        for plan in plans:
            if not plan.settings.config.build.image or {"smoke", "test"}.intersection(stages):
                find_python(plan.choice.python)
    return plans


def own_plans(plans: list[CellPlan], options: Options) -> list[CellPlan]:
    """Return the plans to run now: all, or under nox only that of the session's own cell."""
    return [plan for plan in plans if not options.session or plan.choice.cell.name == options.session.cell]


def run_cells(plans: list[CellPlan], options: Options, stages: tuple[str, ...]) -> list[CellRun]:
    """Run these stages for each cell."""

    def run_one(plan: CellPlan) -> CellRun:
        status, folder, record = run_pipeline(options, plan, stages, _same_builds(plan, plans))
        return CellRun(status or _status_of_other_stages(record), folder, record)

    return for_each_cell(plans, options, run_one, stages[0])


def for_each_cell(
    plans: list[CellPlan], options: Options, run_one: Callable[[CellPlan], CellRun], first_stage: str
) -> list[CellRun]:
    """Run a function for each cell. An error fails only its own cell, and a signal stops the remaining ones."""
    own = own_plans(plans, options)
    runs = []
    for number, plan in enumerate(own, 1):
        if len(own) > 1:
            console.write([("", ""), (plan.choice.label, f" (cell {number} of {len(own)})")], sys.stderr)
        try:
            ended = run_one(plan)
        except Error as error:
            if len(own) == 1:
                raise
            ended = CellRun(error.status, plan.folder, _record_of_error(plan, options, first_stage, error))
        runs.append(ended)
        if len(own) > 1:
            reports.show_cell(ended.record, ended.folder)
        if ended.status >= FIRST_SIGNAL_STATUS:
            break
    return runs


def show(runs: list[CellRun], options: Options) -> int:
    """Show the one cell's summary, or a row for each cell. Return the exit status, which is the highest."""
    if len(runs) == 1:
        reports.show(runs[0].record, runs[0].folder, as_json=options.json)
    else:
        reports.show(merge.combine_builds([run.record for run in runs]), None, as_json=options.json, rows_only=True)
    return max(run.status for run in runs)


def _status_of_other_stages(record: Record) -> int:
    """Return the exit status of a stage that failed earlier in the same run folder, or 0 if none did."""
    return failure_status(record.findings) if record.compute_verdict() == "failed" else 0


def _same_builds(plan: CellPlan, plans: list[CellPlan]) -> list[Path]:
    """Return the run folders of the earlier cells whose build differs from this one's at most in its Python."""
    return [other.folder for other in plans[: plans.index(plan)] if other.builds_like(plan)]


def _record_of_error(plan: CellPlan, options: Options, stage: str, error: Error) -> Record:
    """Return a failed record for a cell that could not start. It is shown, but not saved."""
    record = new_record(plan, options, None)
    record.add_finding(stage, from_error(stage, error), waivers=())
    record.stage(stage).status = record.verdict = "failed"
    return record
