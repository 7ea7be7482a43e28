"""Sets up a run: chooses its variant and folder, and starts a new record or continues the old one."""

import datetime
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wheel_check.config.loading import Variants, choose_variant
from wheel_check.config.project import Project
from wheel_check.run.context import Run
from wheel_check.run.folder import Folder, default_path, lock_folder
from wheel_check.run.options import Options
from wheel_check.run.record import STAGES, Record, load_record
from wheel_check.util.errors import UsageError
from wheel_check.util.files import scratch_folder, sha256
from wheel_check.util.process import cancelling
from wheel_check.util.progress import Progress
from wheel_check.util.threads import pool


@contextmanager
def open_run(options: Options, variants: Variants, stages: tuple[str, ...]) -> Iterator[Run]:
    """Return the context for these stages. The run folder is locked until the end of the block."""
    project = Project(options.project)
    replay = load_record(options.replay) if options.replay else None
    continues = stages[0] != "build" and not options.arguments
    variant = choose_variant(variants, _variant_name(options, replay, continues))
    if stages[0] == "build":
        project.require_buildable()
    _check_files(options.arguments, stages)
    path = _folder_path(options, variant, continues)
    new_record = Record(
        variant=variant,
        channel=options.channel or (replay.channel if replay else "nightly"),
        config=variants[variant].digest,
        date=replay.date if replay else datetime.datetime.now(datetime.UTC).date().isoformat(),
    )
    with ExitStack() as stack:
        folder = stack.enter_context(lock_folder(path, or_sibling=not options.out and not continues))
        scratch = stack.enter_context(scratch_folder())
        progress = stack.enter_context(Progress())
        background = stack.enter_context(pool(2))
        record = _open_record(folder, new_record, options, stages[0])
        yield Run(options, variants[variant], project, folder, record, replay, stages, progress, scratch, background)
        with cancelling():
            background.shutdown(cancel_futures=True)


def _variant_name(options: Options, replay: Record | None, continues: bool) -> str | None:
    """Return the variant that was asked for, or else the one of the run that is continued or replayed."""
    if options.variant:
        return options.variant
    if continues and options.out and Folder(options.out).has_record:
        return load_record(options.out).variant
    return replay.variant if replay else None


def _folder_path(options: Options, variant: str, continues: bool) -> Path:
    path = options.out or default_path(options, variant)
    if continues and not Folder(path).has_record:
        raise UsageError(f"there is no wheel in {path}", "Run `wheel-check build` first, or name a wheel.")
    if options.arguments and not options.out and _holds_another_build(Folder(path), options.arguments):
        path = path.with_name(f"{path.name}-named")  # checking some other file must not delete the built wheel
    if path == options.replay and not continues:
        raise UsageError(f"the replay would overwrite {path}", "Give it another --out.")
    return path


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


def _open_record(folder: Folder, new_record: Record, options: Options, first_stage: str) -> Record:
    """Return the folder's record if this run is about its files. Otherwise clear the folder and use `new_record`."""
    given = list(dict.fromkeys(options.arguments))
    if folder.has_record and first_stage != "build":
        earlier = load_record(folder.path)
        if not given or _can_continue_with(given, folder, earlier, new_record, first_stage):
            return _continue_record(folder, earlier, new_record, options)
    folder.reset(new_record, keep=given)
    for artifact in map(folder.copy_in, given):
        is_wheel = artifact.name.lower().endswith(".whl")
        (new_record.wheels if is_wheel else new_record.sdists).append(artifact)
    return new_record


def _can_continue_with(given: list[Path], folder: Folder, earlier: Record, new_record: Record, stage: str) -> bool:
    """Return whether the named files are the folder's own, and an earlier stage has results for them."""
    has_results = any(each.status != "not-run" for each in earlier.stages[: STAGES.index(stage)])
    if not has_results or (earlier.variant, earlier.config) != (new_record.variant, new_record.config):
        return False
    return _are_files_of(earlier, given) and all(map(folder.is_unchanged, earlier.files))


def _continue_record(folder: Folder, record: Record, new_record: Record, options: Options) -> Record:
    if record.variant != new_record.variant or options.channel not in (None, record.channel):
        message = f"{folder.path} holds the {record.channel} build of the variant {record.variant}"
        raise UsageError(message, "Build again, or choose another --out.")
    if not record.files:
        raise UsageError(f"there is no wheel in {folder.path}", "Its build has not passed.")
    for file in record.files:
        folder.verified(file)
    if record.config != new_record.config:  # trying out a setting needs no new build, but a release does
        record.config = new_record.config
        for stage in record.stages:
            if stage.status == "passed":
                stage.gaps.append("earlier stages ran under another configuration")
    return record
