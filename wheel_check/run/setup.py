"""Sets up a run: locks its folder, and starts a new record or continues the old one."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from wheel_check.config.project import Project
from wheel_check.config.settings import Settings
from wheel_check.run.cells import CellPlan
from wheel_check.run.context import Run
from wheel_check.run.durations import durations_for
from wheel_check.run.folder import Folder, find_run_folders, lock_folder
from wheel_check.run.options import Options
from wheel_check.run.record import STAGES, Record, load_record
from wheel_check.run.validity import apply_settings, values_to_record
from wheel_check.util.console import short_path
from wheel_check.util.errors import UsageError
from wheel_check.util.files import scratch_folder, sha256
from wheel_check.util.process import cancelling
from wheel_check.util.progress import Progress
from wheel_check.util.threads import pool


@contextmanager
def open_run(options: Options, plan: CellPlan, stages: tuple[str, ...]) -> Iterator[Run]:
    """Return the context for these stages of one cell. The run folder is locked until the end of the block."""
    options = replace(options, python=plan.choice.python)
    project = Project(options.project)
    replay = load_record(options.replay) if options.replay else None
    continues = stages[0] != "build" and not options.arguments
    if stages[0] == "build":
        project.require_buildable()
    _check_files(options.arguments, stages)
    path = _folder_path(options, plan.folder, continues and not options.repeat)
    if options.baseline:
        _check_baseline(options.baseline, path)
    with ExitStack() as stack:
        folder = stack.enter_context(
            lock_folder(path, or_sibling=not options.out and not continues and not plan.matrix)
        )
        scratch = stack.enter_context(scratch_folder())
        progress = stack.enter_context(Progress(verbose=options.verbose))
        background = stack.enter_context(pool(2))
        if options.repeat:
            folder.reset_to_copy_of(Folder(options.repeat))
        record = _open_record(folder, new_record(plan, options, replay), plan.settings, options, stages[0])
        run = Run(options, plan.settings.config, project, folder, record, replay, stages, progress, scratch, background)
        with run.at_end:
            yield run
        with cancelling():
            background.shutdown(cancel_futures=True)


def new_record(plan: CellPlan, options: Options, replay: Record | None) -> Record:
    """Return the record of a run that has done nothing yet."""
    cell = plan.choice.cell
    run_time = _replayed_time(replay) or options.run_time
    return Record(
        variant=cell.variant,
        channel=plan.channel,
        config=plan.settings.digest,
        settings=values_to_record(plan.settings),
        date=f"{run_time[:4]}-{run_time[4:6]}-{run_time[6:8]}",
        run_time=run_time,
        started=options.started,
        cell=cell.name if plan.matrix else "",
        axes=dict(cell.axes),
        matrix=plan.matrix,
    )


def _replayed_time(replay: Record | None) -> str:
    """Return the time of the run that is replayed, or "". For an old record, that is the start of its day."""
    if not replay:
        return ""
    run_time = replay.run_time or replay.date.replace("-", "") + "000000"
    return run_time if re.fullmatch(r"\d{14}", run_time) else ""


def _folder_path(options: Options, path: Path, continues: bool) -> Path:
    if continues and not Folder(path).has_record:
        raise UsageError(f"there is no wheel in {short_path(path)}", "Run `wheel-check build` first, or name a wheel.")
    if options.arguments and not options.out and _holds_another_build(Folder(path), options.arguments):
        path = path.with_name(f"{path.name}-named")  # checking some other file must not delete the built wheel
    if path == options.replay and not continues:
        raise UsageError(f"the replay would overwrite {path}", "Give it another --out.")
    return path


def _check_baseline(baseline: Path, own_folder: Path) -> None:
    """Raise an error for a --baseline that holds no wheel, or that this run would write to."""
    folders = [path for path in find_run_folders([baseline]) if Folder(path).has_record]
    if own_folder.resolve() in folders or baseline.is_relative_to(own_folder.resolve() / "dist"):
        message = f"--baseline {baseline} belongs to the run folder that this command writes to"
        raise UsageError(message, "Copy it to another place first, or choose another --out.")
    for folder in folders:
        load_record(folder)
    if not folders and not any(baseline.glob("*.whl")) and not (baseline.suffix == ".whl" and baseline.is_file()):
        raise UsageError(f"--baseline {baseline} is neither a wheel nor a folder with wheels or runs")


def _holds_another_build(folder: Folder, given: tuple[Path, ...]) -> bool:
    if not folder.has_record:
        return False
    record = load_record(folder.path)
    return record.stage("build").status == "passed" and not _are_files_of(record, given)


def _are_files_of(record: Record, given: Iterable[Path]) -> bool:
    """Return whether the given files are exactly the record's files, or exactly its wheels."""
    hashes = {file.name: sha256(file) for file in given}
    return any(hashes == {file.name: file.sha256 for file in files} for files in (record.files, record.wheels))


def _check_files(files: tuple[Path, ...], stages: tuple[str, ...]) -> None:
    for file in files:
        if not file.is_file():
            raise UsageError(f"there is no file {file}")
        if not file.name.isprintable():
            raise UsageError(f"the name of {file} is not UTF-8, or has control characters")
        if not file.name.lower().endswith((".whl", ".tar.gz", ".zip")):
            raise UsageError(f"{file.name} is neither a wheel nor an sdist")
    if len({file.name for file in files}) < len(set(files)):
        raise UsageError("two of the files have the same name")
    if files and not any(file.suffix == ".whl" for file in files) and stages not in (("audit",), ("publish",)):
        raise UsageError("an sdist alone can only be audited or rehearsed", "Name a wheel too.")


def _open_record(folder: Folder, empty: Record, settings: Settings, options: Options, first_stage: str) -> Record:
    """Return the folder's record if this run is about its files. Otherwise clear the folder and use `empty`."""
    given = list(dict.fromkeys(options.arguments))
    earlier = load_record(folder.path) if folder.has_record else None
    if earlier and earlier.cell_name == empty.cell_name:
        empty.earlier_failures = earlier.failed_tests()  # a fix usually needs a new build
    if options.last_failed and not empty.earlier_failures:
        message = f"--last-failed: no failed test is recorded in {short_path(folder.path)}"
        raise UsageError(message, "Leave it out to run them all.")
    if (
        earlier
        and first_stage != "build"
        and (not given or _can_continue_with(given, folder, earlier, empty, first_stage))
    ):
        return _continue_record(folder, earlier, empty, settings)
    empty.durations = durations_for(empty.cell_name, options, earlier)
    folder.reset(empty, keep=given)
    for artifact in map(folder.copy_in, given):
        is_wheel = artifact.name.lower().endswith(".whl")
        (empty.wheels if is_wheel else empty.sdists).append(artifact)
    return empty


def _can_continue_with(given: list[Path], folder: Folder, earlier: Record, empty: Record, stage: str) -> bool:
    """Return whether the named files are the folder's own, and an earlier stage has results for them."""
    has_results = any(each.status != "not-run" for each in earlier.stages[: STAGES.index(stage)])
    if not has_results or (earlier.cell_name, earlier.config) != (empty.cell_name, empty.config):
        return False
    return _are_files_of(earlier, given) and all(map(folder.is_unchanged, earlier.files))


def _continue_record(folder: Folder, record: Record, empty: Record, settings: Settings) -> Record:
    if (record.cell_name, record.channel) != (empty.cell_name, empty.channel):
        message = f"{folder.path} holds the {record.channel} build of {record.cell_name}"
        raise UsageError(message, "Build again, or choose another --out.")
    if not record.files:
        raise UsageError(f"there is no wheel in {short_path(folder.path)}", "Its build has not passed.")
    for file in record.files:
        folder.verified(file)
    apply_settings(record, settings)
    record.matrix = empty.matrix
    return record
