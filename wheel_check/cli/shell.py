"""The `shell` command. It only reads the run folder, and works on a temporary one."""

from dataclasses import replace
from pathlib import Path

from wheel_check.cli.run_cells import SKIPPED, own_plans
from wheel_check.config.loading import Configuration
from wheel_check.run.cells import CellPlan, plan_cells, select_cells
from wheel_check.run.folder import Folder, find_run_folders
from wheel_check.run.options import Options
from wheel_check.run.record import Artifact, Record, load_record
from wheel_check.run.setup import open_run
from wheel_check.run.validity import outdated_stages
from wheel_check.stages.common.install import copy_project
from wheel_check.stages.common.runner import new_runner
from wheel_check.stages.test.shell import open_shell
from wheel_check.util.console import print_status, short_path
from wheel_check.util.errors import UsageError
from wheel_check.util.files import scratch_folder, sha256
from wheel_check.util.text import join_truncated


def shell(options: Options, configuration: Configuration) -> int:
    """Open a shell, or run one command, in the test environment of a run folder's wheel. Return its exit status."""
    options, named = _read_argument(options)
    if options.out and not Folder(options.out).has_record and not named:
        options = replace(options, out=_choose_job(options.out, options, configuration))
    is_loose = bool(named and named.is_file() and not options.out)  # a wheel that belongs to no run
    plan = _choose_cell(options, configuration, needs_run=not is_loose)
    if not own_plans([plan], options):
        return SKIPPED
    if named and is_loose:
        return _open(options, plan, named, None)
    record = load_record(plan.folder)
    wheel = Folder(plan.folder).verified(_choose_wheel(record, named, plan.folder))
    if "test" in outdated_stages(record, plan.settings):
        print_status("note: the test settings have changed since the run, and the new ones apply")
    return _open(options, plan, wheel, plan.folder)


def _open(options: Options, plan: CellPlan, wheel: Path, recorded: Path | None) -> int:
    with scratch_folder() as scratch:
        # The user may be at a machine with no GPU. If there is one, it stays visible.
        options = replace(options, arguments=(wheel,), out=scratch, replay=recorded, no_gpu=True)
        with open_run(options, replace(plan, folder=scratch), ("test",)) as run:
            if run.replay:
                _continue_from(run.replay, run.record, wheel.name)
            return open_shell(run, new_runner(run, lambda: copy_project(run)))


def _continue_from(recorded: Record, record: Record, wheel: str) -> None:
    """Make the new record lead to the Python and the versions that the wheel was tested with."""
    tested_with = (suite.python for suite in recorded.suites if suite.wheel in ("", wheel))
    record.python, record.project = next(tested_with, recorded.python), recorded.project
    if len(recorded.wheels) > 1:  # it has the versions of only one of them
        recorded.environments.clear()
    else:
        record.torch = recorded.torch
        recorded.environments.setdefault("test", recorded.environments.get("smoke", []))


def _read_argument(options: Options) -> tuple[Options, Path | None]:
    """Return the options with a named run folder as --out, and the wheel if one is named."""
    if not options.arguments:
        return options, None
    path, *others = options.arguments
    if others or not (path.is_dir() or path.suffix == ".whl"):
        raise UsageError(f"{short_path(options.arguments[-1])} is not a run folder", "A command goes after --.")
    if path.is_dir():
        return replace(options, out=path.resolve()), None
    holder = path.resolve().parent.parent
    return replace(options, out=options.out or (holder if Folder(holder).has_record else None)), path


def _choose_job(parent: Path, options: Options, configuration: Configuration) -> Path:
    """Return the selected run folder in a folder of several, such as downloaded shards. One that failed comes first."""
    choices = select_cells(configuration, options, all_by_default=True)
    choices = [choice for choice in choices if not options.session or choice.cell.name in options.session.queued]
    records = {folder: load_record(folder) for folder in find_run_folders([parent]) if Folder(folder).has_record}
    jobs = [job for job, record in records.items() if record.wheels and any(each.is_met_by(record) for each in choices)]
    jobs = [job for job in jobs if _has_failed(records[job])] or jobs
    if len({(records[job].cell_name, records[job].python, records[job].wheels[0].sha256) for job in jobs}) > 1:
        raise UsageError("a shell is for one run folder", f"Name one: {join_truncated(map(short_path, jobs), 12)}.")
    return jobs[0] if jobs else parent


def _choose_cell(options: Options, configuration: Configuration, *, needs_run: bool) -> CellPlan:
    """Return the selected cell that has a wheel. Of several, it is the one that has failed."""
    if options.out and Folder(options.out).has_record and load_record(options.out).cells:
        raise UsageError(f"{short_path(options.out)} is a report of several cells", "Name one cell's own run folder.")
    candidates = plans = plan_cells(configuration, options, continues=needs_run)
    if needs_run:
        records = [(plan, load_record(plan.folder)) for plan in plans if Folder(plan.folder).has_record]
        failed = [plan for plan, record in records if record.wheels and _has_failed(record)]
        candidates = failed or [plan for plan, record in records if record.wheels]
    if options.session:  # nox then drops the sessions of the other cells
        options.session.queued.intersection_update(plan.choice.cell.name for plan in candidates if len(candidates) == 1)
    if not candidates:
        place = short_path(plans[0].folder if len(plans) == 1 else plans[0].folder.parent)
        raise UsageError(f"there is no wheel in {place}", "Run `wheel-check build` first, or name a run folder.")
    if len(candidates) > 1:
        names = join_truncated((plan.choice.label for plan in candidates), 12)
        raise UsageError("a shell is for one cell", f"Choose one with --cell: {names}.")
    return candidates[0]


def _has_failed(record: Record) -> bool:
    return record.compute_verdict() == "failed" or bool(record.failed_tests())  # a later run may have left them out


def _choose_wheel(record: Record, named: Path | None, folder: Path) -> Artifact:
    wheels = [wheel for wheel in record.wheels if not named or wheel.name == named.name]
    if named and (not wheels or (named.is_file() and sha256(named) != wheels[0].sha256)):
        raise UsageError(f"{short_path(named)} is not a wheel of {short_path(folder)}")
    if len(wheels) > 1:
        raise UsageError("the run has several wheels", f"Name one: {join_truncated(wheel.name for wheel in wheels)}.")
    return wheels[0]
