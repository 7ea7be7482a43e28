"""Sets a run up: its settings, its folder, and the record that it starts or continues."""

import datetime
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from wheel_check import record as records
from wheel_check.config_file import choose_variant, load_variants
from wheel_check.errors import UsageError
from wheel_check.files import scratch_folder
from wheel_check.folder import Folder, claim, default_path, sha256
from wheel_check.options import Options
from wheel_check.process import cancelling
from wheel_check.project import Project
from wheel_check.record import STAGES, Record
from wheel_check.reports.progress import Progress
from wheel_check.run import Run
from wheel_check.threads import pool


@contextmanager
def open_run(options: Options, stages: tuple[str, ...]) -> Iterator[Run]:
    variants = load_variants(options.project, options.config)
    replay = records.load(options.replay) if options.replay else None
    continues = stages[0] != "build" and not options.arguments
    # A run folder that has travelled knows its own variant.
    earlier = records.load(options.out) if continues and options.out and Folder(options.out).has_record else replay
    variant = choose_variant(variants, options.variant or (earlier.variant if earlier else None))
    path = options.out or default_path(options, variant)
    if continues and not Folder(path).has_record:
        raise UsageError(f"there is no wheel in {path}", "Run `wheel-check build` first, or name a wheel.")
    if stages[0] == "build" and not Project(options.project).is_buildable:
        raise UsageError(f"{options.project} has no pyproject.toml or setup.py", "Name the project with -C.")
    _check_files(options.arguments, stages)
    if options.arguments and not options.out and _holds_another_build(Folder(path), options.arguments):
        path = path.with_name(f"{path.name}-named")
    if path == options.replay and not continues:
        raise UsageError(f"the replay would overwrite {path}", "Give it another --out.")
    with ExitStack() as stack:
        folder = stack.enter_context(claim(path, or_sibling=not options.out and not continues))
        scratch = stack.enter_context(scratch_folder())
        fresh = Record(
            variant=variant,
            channel=options.channel or (replay.channel if replay else "nightly"),
            config=variants[variant].digest,
            date=replay.date if replay else datetime.datetime.now(datetime.UTC).date().isoformat(),
        )
        progress = stack.enter_context(Progress())
        background = stack.enter_context(pool(2))
        opening = background.submit(_record_for, folder, fresh, options, stages)
        import_module(f"wheel_check.stages.{stages[0]}")  # while the files are copied and hashed
        record = opening.result()
        yield Run(options, variants[variant], folder, record, replay, stages, progress, scratch, background)
        with cancelling():
            background.shutdown(cancel_futures=True)


def _holds_another_build(folder: Folder, given: tuple[Path, ...]) -> bool:
    """Looking at some other file must not cost the wheel that was built here."""
    record = records.load(folder.path) if folder.has_record else None
    return record is not None and record.stage("build").status == "passed" and not _are_files_of(record, given)


def _are_files_of(record: Record, given: Iterable[Path]) -> bool:
    named = {file.name: sha256(file) for file in given}
    return named in ({file.name: file.sha256 for file in files} for files in (record.files, record.wheels))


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


def _record_for(folder: Folder, fresh: Record, options: Options, stages: tuple[str, ...]) -> Record:
    """The folder's record if this run is about its files, or else a fresh one in a cleared folder."""
    given = list(dict.fromkeys(options.arguments))
    if folder.has_record and stages[0] != "build":
        earlier = records.load(folder.path)
        if not given or _are_its_own(given, folder, earlier, fresh, stages[0]):
            return _continued(folder, earlier, fresh, options)
    folder.reset(fresh, keep=given)
    files = [folder.take(file) for file in given]
    fresh.wheels = [file for file in files if file.name.lower().endswith(".whl")]
    fresh.sdists = [file for file in files if file not in fresh.wheels]
    return fresh


def _are_its_own(given: list[Path], folder: Folder, earlier: Record, fresh: Record, stage: str) -> bool:
    """Naming a folder's own files continues its record, if that has any evidence to build on."""
    has_evidence = any(each.status != "not-run" for each in earlier.stages[: STAGES.index(stage)])
    if not has_evidence or (earlier.variant, earlier.config) != (fresh.variant, fresh.config):
        return False
    return _are_files_of(earlier, given) and all(map(folder.holds, earlier.files))


def _continued(folder: Folder, record: Record, fresh: Record, options: Options) -> Record:
    if record.variant != fresh.variant or options.channel not in (None, record.channel):
        message = f"{folder.path} holds the {record.channel} build of the variant {record.variant}"
        raise UsageError(message, "Build again, or choose another --out.")
    if not record.files:
        raise UsageError(f"there is no wheel in {folder.path}", "Its build has not passed.")
    for file in record.files:
        folder.verified(file)
    if record.config != fresh.config:  # trying a setting needs no new build, but a release does
        record.config = fresh.config
        for stage in record.stages:
            if stage.status == "passed":
                stage.gaps.append("earlier stages ran under another configuration")
    return record
