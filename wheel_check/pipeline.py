"""The order of the stages, written once. A release is the same list, followed by the upload."""

import datetime
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from wheel_check import record as records
from wheel_check.config import waive
from wheel_check.config_file import choose_variant, load_variants
from wheel_check.errors import Error, FormatError, Interrupted, UsageError, blame_runner
from wheel_check.findings import Finding, has_errors
from wheel_check.folder import Folder, claim, default_path, sha256
from wheel_check.options import Options
from wheel_check.process import cancelling
from wheel_check.project import Project
from wheel_check.record import STAGES, Record
from wheel_check.reports import present
from wheel_check.reports.progress import Progress
from wheel_check.rules import archive
from wheel_check.rules import run as rules
from wheel_check.run import Run
from wheel_check.secrets import redact
from wheel_check.text import printable
from wheel_check.threads import pool


def main(command: str, options: Options) -> int:
    whole = STAGES[1:] if options.arguments else STAGES
    with _open(options, whole if command in ("run", "release") else (command,)) as run:
        if command == "release":
            from wheel_check.actions import upload

            upload.check_can_release(run.config, options)
        status = 0
        for name in run.stages:
            status = max(status, _run_stage(run, name))
            if status > 1 or (status and not (options.keep_going and run.record.wheels)):
                break
        if command == "release" and not status:
            with _recorded(run, "upload") as ending:
                upload.send([(run.folder, run.record)], options)
            status = ending[0]
        run.folder.save_with_views(run.record)
    present(run.record, run.folder.path, as_json=options.json)
    return status


def _run_stage(run: Run, name: str) -> int:
    run.record.void_from(name)
    run.folder.save(run.record)
    run.stage = stage = run.record.stage(name)
    started = time.monotonic()
    with run.progress.stage(stage):
        with _recorded(run, name) as ending:
            for finding in import_module(f"wheel_check.stages.{name}").execute(run):
                _add(run, name, finding)
            if name in ("smoke", "test"):  # they run the wheel's code, which could write anywhere
                for file in run.record.files:
                    run.folder.verified(file)
        stage.seconds = round(time.monotonic() - started, 3)
        if ending[0] < 128:
            stage.status = "failed" if ending[0] else "passed"
    return ending[0]


@contextmanager
def _recorded(run: Run, name: str) -> Iterator[list[int]]:
    """Whatever ends the block goes into the record. The list then holds the exit status."""
    ending = [0]
    try:
        yield ending
    except Interrupted as stop:
        _add(run, name, rules.INTERRUPTED.at(name, str(stop)))
        ending[0] = stop.status
    except FormatError as fault:
        _add(run, name, archive.unreadable(name, fault))
    except (Error, OSError) as problem:
        error = blame_runner(problem) if isinstance(problem, OSError) else problem
        _add(run, name, rules.from_error(name, error))
        ending[0] = error.status
    if not ending[0] and has_errors(found for found in run.record.findings if found.stage == name):
        ending[0] = 1


def _add(run: Run, stage: str, finding: Finding) -> None:
    finding.stage = stage
    waive(run.config.allow, finding)
    for part in ("where", "message", "hint", "detail", "wheel"):
        setattr(finding, part, printable(redact(getattr(finding, part))))
    run.record.findings.append(finding)


@contextmanager
def _open(options: Options, stages: tuple[str, ...]) -> Iterator[Run]:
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
    if path == options.replay and not continues:
        raise UsageError(f"the replay would overwrite {path}", "Give it another --out.")
    with ExitStack() as stack:
        folder = stack.enter_context(claim(path, or_sibling=not options.out and not continues))
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="wheel-check-", ignore_cleanup_errors=True)))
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


def _check_files(files: tuple[Path, ...], stages: tuple[str, ...]) -> None:
    for file in files:
        if not file.is_file():
            raise UsageError(f"there is no file {file}")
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
        if not given:
            return _continued(folder, earlier, _difference(earlier, fresh, options))
        # Naming the folder's own files continues its record, unless that would be starting over anyway.
        has_history = any(stage.status != "not-run" for stage in earlier.stages[: STAGES.index(stages[0])])
        if has_history and not _difference(earlier, fresh, options) and all(map(folder.holds, earlier.files)):
            named = {file.name: sha256(file) for file in given}
            if named in ({file.name: file.sha256 for file in files} for files in (earlier.files, earlier.wheels)):
                return earlier
    folder.reset(fresh, keep=given)
    files = [folder.take(file) for file in given]
    fresh.wheels = [file for file in files if file.name.lower().endswith(".whl")]
    fresh.sdists = [file for file in files if file not in fresh.wheels]
    return fresh


def _continued(folder: Folder, record: Record, difference: str) -> Record:
    if difference:
        raise UsageError(f"{folder.path} was made {difference}", "Build again, or name the wheel itself.")
    if not record.files:
        raise UsageError(f"there is no wheel in {folder.path}", "Its build has not passed.")
    for file in record.files:
        folder.verified(file)
    return record


def _difference(earlier: Record, fresh: Record, options: Options) -> str:
    if earlier.variant != fresh.variant:
        return f"for the variant {earlier.variant}"
    if options.channel and options.channel != earlier.channel:
        return f"for the {earlier.channel} channel"
    return "under another configuration" if earlier.config != fresh.config else ""
