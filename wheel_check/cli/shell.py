"""The `shell` command. It only reads the run folder, and works on a temporary one."""

from dataclasses import replace
from pathlib import Path

from wheel_check.cli.run_cells import SKIPPED, own_plans
from wheel_check.config.loading import Configuration
from wheel_check.run.cells import CellPlan, plan_cells
from wheel_check.run.folder import Folder
from wheel_check.run.options import Options
from wheel_check.run.record import Artifact, Record, load_record
from wheel_check.run.setup import open_run
from wheel_check.run.validity import outdated_stages
from wheel_check.stages.common.install import copy_project
from wheel_check.stages.common.runner import new_runner
from wheel_check.stages.test.shell import open_shell
from wheel_check.util.console import print_status, short_path
from wheel_check.util.errors import UsageError
from wheel_check.util.files import scratch_folder
from wheel_check.util.text import join_truncated


def shell(options: Options, configuration: Configuration) -> int:
    """Open a shell, or run one command, in the test environment of a run folder's wheel. Return its exit status."""
    options, wheel_name = _read_argument(options)
    plan = _choose_cell(options, configuration)
    if not own_plans([plan], options):
        return SKIPPED
    record = load_record(plan.folder)
    artifact = _choose_wheel(record, wheel_name, plan.folder)
    if "test" in outdated_stages(record, plan.settings):
        print_status("note: the test settings have changed since the run, and the new ones apply")
    wheel = Folder(plan.folder).verified(artifact)
    with scratch_folder() as scratch:
        # The user may be at a machine with no GPU. If there is one, it stays visible.
        temporary = replace(options, arguments=(wheel,), out=scratch, replay=plan.folder, no_gpu=True)
        with open_run(temporary, replace(plan, folder=scratch), ("test",)) as run:
            assert run.replay
            tested_with = [suite.python for suite in record.suites if suite.wheel in ("", artifact.name)]
            run.record.python, run.record.project = next(iter(tested_with), record.python), record.project
            run.replay.environments.setdefault("test", record.environments.get("smoke", []))
            if len(record.wheels) > 1:  # the record has the versions of only one of them
                run.replay.environments.clear()
            else:
                run.record.torch = record.torch
            return open_shell(run, new_runner(run, lambda: copy_project(run)))


def _read_argument(options: Options) -> tuple[Options, str]:
    """Return the options with a named run folder as --out, and the name of a wheel if one is given."""
    if not options.arguments:
        return options, ""
    path, *others = options.arguments
    if others or not (path.is_dir() or path.suffix == ".whl"):
        raise UsageError(f"{short_path(options.arguments[-1])} is not a run folder", "A command goes after --.")
    if path.is_dir():
        return replace(options, out=path.resolve()), ""
    holder = path.resolve().parent.parent
    return replace(options, out=options.out or (holder if Folder(holder).has_record else None)), path.name


def _choose_cell(options: Options, configuration: Configuration) -> CellPlan:
    """Return the selected cell that has a run folder. Of several, it is the one that has failed."""
    if options.out and Folder(options.out).has_record and load_record(options.out).cells:
        raise UsageError(f"{short_path(options.out)} is a report of several cells", "Name one cell's own run folder.")
    plans = plan_cells(configuration, options, continues=True)
    present = [plan for plan in plans if Folder(plan.folder).has_record]
    candidates = [plan for plan in present if load_record(plan.folder).compute_verdict() == "failed"] or present
    if options.session:  # nox then drops the sessions of the other cells
        options.session.queued.intersection_update(plan.choice.cell.name for plan in candidates if len(candidates) == 1)
    if not candidates:
        place = short_path(plans[0].folder if len(plans) == 1 else plans[0].folder.parent)
        raise UsageError(f"there is no wheel in {place}", "Run `wheel-check build` first, or name a run folder.")
    if len(candidates) > 1:
        names = join_truncated((plan.choice.label for plan in candidates), 12)
        raise UsageError("a shell is for one cell", f"Choose one with --cell: {names}.")
    return candidates[0]


def _choose_wheel(record: Record, name: str, folder: Path) -> Artifact:
    wheels = [wheel for wheel in record.wheels if name in ("", wheel.name)]
    if not wheels:
        hint = "Run `wheel-check test` on it first." if name else "Its build has not passed."
        raise UsageError(f"there is no {name or 'wheel'} in {short_path(folder)}", hint)
    if len(wheels) > 1:
        raise UsageError("the run has several wheels", f"Name one: {join_truncated(wheel.name for wheel in wheels)}.")
    return wheels[0]
