"""The two commands that upload: `release` and `upload`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from wheel_check import reports
from wheel_check.cli import run_cells
from wheel_check.config.loading import Configuration
from wheel_check.run import merge, rules
from wheel_check.run.cells import Choice, plan_cells, select_cells
from wheel_check.run.folder import Folder, find_run_folders, lock_folder
from wheel_check.run.options import Options
from wheel_check.run.record import STAGES, UPLOAD, Record, load_record
from wheel_check.stages.publish.configured import destination_of
from wheel_check.stages.publish.gate import Approval, Job, approve
from wheel_check.stages.publish.upload import send
from wheel_check.util import console
from wheel_check.util.errors import FIRST_SIGNAL_STATUS, Error, Interrupted, UsageError, as_own_error
from wheel_check.util.text import join_truncated


@dataclass
class _Outcome:
    records: list[Record]
    cells: list[str]  # the cells of a matrix that should be among them
    approval: Approval | None = None
    problem: Error | Interrupted | None = None
    has_begun_sending: bool = False

    def begin_sending(self) -> None:
        self.has_begun_sending = True


def release(options: Options, configuration: Configuration) -> int:
    """Run all stages for the selected cells, then upload. Refuse at the start whatever can be known then."""
    options = replace(options, ends_in_upload=True)
    plans = run_cells.prepare(options, configuration, STAGES)
    for destination in {destination_of(plan.settings.config.publish, options.project) for plan in plans}:
        destination.check_ready()
    runs = run_cells.run_cells(plans, options, STAGES)
    if not runs:
        return run_cells.SKIPPED
    status = max(run.status for run in runs)
    is_last = not options.session or options.session.later.isdisjoint(plan.choice.cell.name for plan in plans)
    if not is_last or status >= FIRST_SIGNAL_STATUS or (status and not options.partial):
        return run_cells.show(runs, options)
    # Under nox, the other cells ran in earlier sessions. A folder from an earlier command does not count.
    folders = [run.folder for run in runs] if not options.session else [plan.folder for plan in plans]
    fresh = [path for path in folders if Folder(path).has_record and load_record(path).started == options.started]
    expected = [plan.choice for plan in plans]
    outcome = _upload_folders(fresh, expected, options, configuration)
    status = max(status, outcome.problem.status if outcome.problem else 0)
    _show(outcome, fresh[0] if len(plans) == 1 else None, options)
    return status or _end_as_success(outcome, options)


def upload(options: Options, configuration: Configuration) -> int:
    """Upload the files of run folders that passed all stages. With a matrix, every selected cell must be among them."""
    expected = []
    if configuration.has_matrix or options.cells or len(options.pythons) > 1:
        expected = select_cells(configuration, options, all_by_default=configuration.has_matrix)
    if options.arguments:
        paths = find_run_folders(options.arguments)
    else:
        # The gate names those that are missing, but cannot tell two interpreters of one version apart.
        plans = plan_cells(configuration, options, continues=True)
        paths = [plan.folder for plan in plans if not expected or plan.choice.suffix or Folder(plan.folder).has_record]
        for path in paths:
            if not Folder(path).has_record:
                hint = "Run `wheel-check run` first, or name a run folder."
                raise UsageError(f"there is no wheel in {console.short_path(path)}", hint)
    others: list[Record] = []
    if options.cells or (configuration.has_matrix and (options.variant or options.pythons)):
        selected = {choice.cell.name for choice in expected}
        paths, others = _split_by_selection(paths, selected, configuration)
    outcome = _upload_folders(paths, expected, options, configuration, others=others, note_refusal=False)
    if outcome.problem:
        raise outcome.problem
    _show(outcome, None, options)
    return _end_as_success(outcome, options)


def _end_as_success(outcome: _Outcome, options: Options) -> int:
    """Return 0. If cells were left out, the set's verdict is FAILED, so add a last line that fits the status."""
    if outcome.approval and outcome.approval.left_out:
        names = join_truncated(outcome.approval.left_out, 20)
        stream = sys.stderr if options.json else sys.stdout
        console.write([("PARTIAL", f": as --partial allows, the upload leaves out {names}.")], stream)
    return 0


def _split_by_selection(
    paths: list[Path], selected: set[str], configuration: Configuration
) -> tuple[list[Path], list[Record]]:
    """Return the paths of the selected cells, and the records of the other cells that are among them or beside them."""
    beside = {path.parent / cell.name for path in paths for cell in configuration.cells}
    records = {path: load_record(path) for path in {*paths, *beside} if Folder(path).has_record}
    others = {path: record for path, record in records.items() if record.cell_name not in selected and not record.cells}
    return [path for path in paths if path not in others], list(others.values())


def _upload_folders(
    paths: Sequence[Path],
    expected: Sequence[Choice],
    options: Options,
    configuration: Configuration,
    *,
    others: Sequence[Record] = (),
    note_refusal: bool = True,
) -> _Outcome:
    """Check and upload these run folders. A failure, and with `note_refusal` a refusal too, goes into their records."""
    for path in paths:
        if not Folder(path).has_record:
            load_record(path)  # fails, before locking would create the folder
    with ExitStack() as stack:
        jobs = [Job(stack.enter_context(lock_folder(path)), load_record(path)) for path in paths]
        cells = [choice.cell.name for choice in expected] if configuration.has_matrix else []
        outcome = _Outcome([job.record for job in jobs], list(dict.fromkeys(cells)))
        for record in outcome.records:  # forget an earlier upload; its failure says nothing about the wheel
            record.clear([])
        try:
            outcome.approval = approve(jobs, expected, others, configuration, options)
            send(outcome.approval.upload_sets, dry_run=options.dry_run, on_sending=outcome.begin_sending)
        except (Error, OSError, Interrupted) as problem:
            if not outcome.approval and not (note_refusal and jobs):
                raise
            outcome.problem = as_own_error(problem)
            where = UPLOAD if outcome.has_begun_sending else rules.BEFORE_SENDING
            for record in outcome.records:
                record.add_finding(UPLOAD, rules.from_error(where, outcome.problem), waivers=())
        if not options.dry_run:
            for job in jobs:
                reports.save(job.record, job.folder)
    return outcome


def _show(outcome: _Outcome, only_folder: Path | None, options: Options) -> None:
    record = outcome.records[0]
    if not only_folder:
        record = merge.merge_all(outcome.records, outcome.cells, allow_missing_shards=True)
    if outcome.approval:
        for name, reason in outcome.approval.left_out.items():
            record.add_finding(UPLOAD, rules.LEFT_OUT.at(name, f"{name} was not uploaded: {reason}"), waivers=())
    reports.show(record, only_folder, as_json=options.json)
