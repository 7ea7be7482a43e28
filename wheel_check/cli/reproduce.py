"""The `reproduce` command."""

import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path

from wheel_check import reports
from wheel_check.cli.run_cells import SKIPPED, CellRun, for_each_cell, prepare, show
from wheel_check.config.loading import Configuration
from wheel_check.config.schema import Build
from wheel_check.formats.compare import Difference, differences
from wheel_check.formats.dates import dates_in_file, dates_in_wheel, spellings
from wheel_check.host import snapshot
from wheel_check.run.cells import CellPlan
from wheel_check.run.findings import Finding
from wheel_check.run.folder import Folder, lock_folder
from wheel_check.run.options import RUN_TIME_VARIABLE, Options
from wheel_check.run.record import load_record
from wheel_check.run.repeat import add_commands
from wheel_check.stages.build import rules
from wheel_check.stages.common.epoch import source_date_epoch
from wheel_check.util import process
from wheel_check.util.errors import Error, RunnerError, UsageError
from wheel_check.util.files import scratch_folder
from wheel_check.util.progress import Progress

_BUILD_LOGS = ("logs/build.log", "second/logs/build.log")
_ZIP_TIME_STEP = 2.0  # seconds
_RECENT = 48 * 3600  # seconds; in some time zone, such a time may be on the day of the build
_TIME_TO_CLEAN_UP = 20.0  # an interrupted build has to remove its container
_ON_FEWER_CORES = (
    "import os, sys; cores = sorted(os.sched_getaffinity(0)); os.sched_setaffinity(0, cores[1:] or cores); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


@dataclass(frozen=True)
class _Build:
    """One of the two builds, with the circumstances that must not change its output."""

    project: Path
    out: Path
    replay: Path | None
    launcher: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    umask: int = 0o022

    def run(self, flags: list[str], log: Path) -> None:
        variables = {name: value for name, value in os.environ.items() if name != "GITHUB_ACTIONS"}
        variables |= self.variables | {"WHEEL_CHECK_COMPILER_CACHE": "off"}
        flags = [*flags, f"--project={self.project}", f"--out={self.out}"]
        replay = [f"--replay={self.replay}"] if self.replay else []
        for stage, own_flags in (("build", replay), ("repair", [])):
            command = [*self.launcher, *process.module("wheel_check"), stage, *flags, *own_flags]
            result = process.run(command, log, variables=variables, umask=self.umask, grace=_TIME_TO_CLEAN_UP)
            if result.status:
                error_type = {UsageError.status: UsageError, RunnerError.status: RunnerError}.get(result.status, Error)
                raise error_type(f"the {stage} stage failed:\n{result.output[-4000:]}")


def reproduce(options: Options, configuration: Configuration) -> int:
    """Build and repair each selected cell twice under different circumstances, and compare the bytes."""
    plans = prepare(options, configuration, ("build", "repair"))
    runs = for_each_cell(plans, options, lambda plan: _reproduce_cell(plan, options), "build")
    return show(runs, options) if runs else SKIPPED


def _reproduce_cell(plan: CellPlan, options: Options) -> CellRun:
    config, cell = plan.settings.config, plan.choice.cell
    out = plan.folder if options.out else plan.folder.with_name(f"{plan.folder.name}-reproduce")
    python = "force-python" if options.forced_pythons else "python"
    given = {"cell": cell.name, "channel": options.channel, python: plan.choice.python, "config": options.config}
    flags = [f"--{name}={value}" for name, value in given.items() if value]
    with (
        scratch_folder() as scratch,
        Progress(verbose=options.verbose) as progress,
        progress.streaming(out, *_BUILD_LOGS),
    ):
        with progress.step("reproduce", "first build"):
            first_day = datetime.now(UTC).date()
            first = _Build(options.project, out, options.replay, variables={RUN_TIME_VARIABLE: options.run_time})
            first.run(flags, scratch / "log")
        time.sleep(_ZIP_TIME_STEP)
        with progress.step("reproduce", "second build, from another path, cache, umask, time zone and core count"):
            checkout = scratch / "another checkout"
            copy = snapshot.take(options.project, checkout, include=config.build.include, avoid=[out])
            second = _Build(
                copy.project,
                out / "second",
                replay=out,
                launcher=[sys.executable, "-Ic", _ON_FEWER_CORES],
                variables={
                    "WHEEL_CHECK_CACHE": str(scratch / "cache"),
                    "TZ": "XXX-13:45",
                    "LC_ALL": "C",
                    "TMPDIR": str(scratch),
                },
                umask=0o077,
            )
            second.run(flags, scratch / "log")
        dates = list(_check_dates(Folder(out), first_day, checkout, config.build))
    with lock_folder(out) as folder:
        record = load_record(out)
        found = list(_compare(folder, Folder(second.out)))
        for where, what in found:
            record.add_finding("repair", rules.NOT_REPRODUCIBLE.at(where, what.replace("\n", "; ")), config.allow)
        for finding in dates:
            if all(where != finding.where for where, _ in found):
                record.add_finding("repair", finding, config.allow)
        has_failed = record.has_errors_in("repair")
        repair = record.stage("repair")
        repair.status = "failed" if has_failed else "passed"
        if found:
            repair.summary = "a second build differs"
        elif has_failed:
            repair.summary = "a build on another day would differ"
        else:
            repair.summary = "reproducible: a second build gave identical bytes"
        add_commands(record, out, options, ["reproduce", f"--cell={cell.name}", f"--channel={record.channel}"])
        reports.save(record, folder)
    return CellRun(int(has_failed), out, record)


def _compare(first: Folder, second: Folder) -> Iterator[Difference]:
    first_files, second_files = load_record(first.path).files, load_record(second.path).files
    if [file.name for file in first_files] != [file.name for file in second_files]:
        yield Difference("names", ", ".join(file.name for file in first_files + second_files))
    for one, other in zip(first_files, second_files, strict=False):
        yield from differences(first.verified(one), second.verified(other))


def _check_dates(folder: Folder, day: date, source: Path, settings: Build) -> Iterator[Finding]:
    """Look for the day of the build in the wheels. Two builds on one day cannot show it."""
    record = load_record(folder.path)
    wanted = spellings({day, datetime.now(UTC).date()})
    times = (record.source.time, source_date_epoch(settings, record.source))
    is_recent = any(abs(time.time() - (each or 0)) < _RECENT for each in times)
    for wheel in record.wheels:
        if any(text in wheel.name for text in wanted):
            continue  # tomorrow's wheel has another version anyway
        found = dict(dates_in_wheel(folder.verified(wheel), wanted))
        unexplained = _not_in_files(set().union(*found.values()), source)
        for member, texts in found.items():
            if texts & unexplained:
                message = f"it holds the day of the build, {min(texts & unexplained)}"
                if is_recent:
                    yield rules.EMBEDDED_DATE.at(member, f"{message}, which may be the commit's", severity="warning")
                else:
                    yield rules.EMBEDDED_DATE.at(member, message)


def _not_in_files(texts: set[str], folder: Path) -> set[str]:
    for path in folder.rglob("*"):
        if not texts:
            break
        if path.is_file() and ".git" not in path.relative_to(folder).parts:
            with path.open("rb") as file:
                texts = texts - dates_in_file(file, texts)
    return texts
