"""Decides what may be uploaded. Every upload, to any destination, passes through `approve`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wheel_check.config.loading import Configuration
from wheel_check.config.settings import Settings
from wheel_check.run import merge
from wheel_check.run.cells import Choice, settings_of, would_share_build
from wheel_check.run.findings import waiver_reason
from wheel_check.run.folder import Folder
from wheel_check.run.options import Options
from wheel_check.run.record import Artifact, Record
from wheel_check.run.validity import outdated_stages
from wheel_check.stages.publish import rules
from wheel_check.stages.publish.configured import destination_of
from wheel_check.stages.publish.destination import Destination
from wheel_check.util.errors import Error
from wheel_check.util.text import count, join_truncated


class Job(NamedTuple):
    """A locked run folder and its record."""

    folder: Folder
    record: Record


@dataclass
class UploadSet:
    """The files that go to one destination, and the jobs that tested them."""

    files: dict[str, Artifact] = field(default_factory=dict)
    jobs: list[Job] = field(default_factory=list)
    is_needless_if_unchanged: bool = False  # it is part of a whole nightly with {run_time} in its version


@dataclass
class Approval:
    """What to upload, and the cells that --partial leaves out, each with the reason."""

    upload_sets: dict[Destination, UploadSet]
    left_out: dict[str, str]


class _Build(NamedTuple):
    jobs: list[Job]
    destination: Destination
    settings: Settings


def approve(
    jobs: Sequence[Job],
    expected: Sequence[Choice],
    others: Sequence[Record],
    configuration: Configuration,
    options: Options,
) -> Approval:
    """Return what to upload. Raise an error unless all jobs passed and all `expected` cells are among them.

    `others` are the records of cells that are not to be uploaded. A wheel that failed in one of them is refused.
    """
    passed: list[_Build] = []
    left_out: dict[str, str] = {}
    failed = (record for record in others if record.compute_verdict() == "failed")
    failed_files = {wheel.sha256: record.cell_name for record in failed for wheel in record.wheels}
    for group in merge.group_by_build([job.record for job in jobs]):
        build_jobs = [jobs[index] for index in group]
        record = merge.merge_build([job.record for job in build_jobs], allow_missing_shards=options.partial)
        settings = settings_of(record, configuration)
        destination = _destination(settings, options.project) if settings else None
        reason = _reason_to_refuse(record, settings, options)
        if settings and destination and not reason:
            passed.append(_Build(build_jobs, destination, settings))
        elif options.partial:
            left_out[record.cell_name] = reason
            failed_files |= {file.sha256: record.cell_name for file in record.wheels}
        else:
            subject = join_truncated(file.name for file in record.files) or record.cell_name
            raise Error(f"refusing to upload {subject}: {reason}", f"Its cell is {record.cell}." if record.cell else "")
    missing = {choice.label: choice for choice in expected if not any(choice.is_met_by(job.record) for job in jobs)}
    if missing and not options.partial:
        message = f"refusing to upload: the set lacks {count(len(missing), 'cell')}: {join_truncated(missing, 20)}"
        raise Error(message, "Run them or fetch their folders. `--partial` uploads the cells that passed.")
    left_out |= dict.fromkeys(missing, "there is no run folder for it")
    for label, choice in missing.items():  # its job may be missing because the wheel crashed the runner
        shared = (job.record for job in jobs if would_share_build(choice, job.record, configuration))
        failed_files = {wheel.sha256: label for record in shared for wheel in record.wheels} | failed_files
    passed = [build for build in passed if not _shares_failed_wheel(build, failed_files, left_out)]
    if not passed or (left_out and not options.partial):
        reasons = "".join(f"\n{name}: {reason}" for name, reason in left_out.items())
        raise Error(f"refusing to upload: {'not every' if passed else 'no'} cell passed{reasons}")
    if expected:
        _check_one_release(passed, allow_other_runs=options.partial)
    upload_sets = _group_by_destination(passed)
    if not left_out and _is_whole_timed_nightly(passed, configuration):
        for upload_set in upload_sets.values():
            upload_set.is_needless_if_unchanged = True
    return Approval(upload_sets, left_out)


def _is_whole_timed_nightly(builds: list[_Build], configuration: Configuration) -> bool:
    """Return whether all builds are nightlies with {run_time} in their version, and no cell of a matrix is absent.

    An absent cell may be uploaded by another command, and skipping these would then leave users with mixed versions.
    """
    names = {build.jobs[0].record.cell_name for build in builds}
    if configuration.has_matrix and any(cell.name not in names for cell in configuration.cells):
        return False
    return all(each.settings.channel == "nightly" and "{run_time}" in each.settings.naming.version for each in builds)


def _check_one_release(builds: list[_Build], *, allow_other_runs: bool) -> None:
    """Raise an error if the cells are of different channels, or have different times in their names or versions."""
    channels, days, times = set(), set(), set()
    for build in builds:
        record, naming = build.jobs[0].record, build.settings.naming
        channels.add(record.channel)
        if naming.uses("today", "calver"):
            days.add(record.date)
        if naming.uses("run_time"):
            times.add(record.run_time)
    if len(channels) > 1:
        raise Error(f"refusing to upload: the cells are of different channels: {', '.join(sorted(channels))}")
    if len(times) > 1 and not allow_other_runs:
        message = f"refusing to upload: the cells differ in their {{run_time}}: {join_truncated(sorted(times))}"
        raise Error(message, "Build all cells in one command, or give every build job the same WHEEL_CHECK_RUN_TIME.")
    if len(days) > 1 and not allow_other_runs:
        message = f"refusing to upload: the cells were built on different days: {', '.join(sorted(days))}"
        raise Error(message, "Build the older cells again. `--partial` uploads them as they are.")


def _destination(settings: Settings, project: Path) -> Destination:
    settings.require_variables(["publish"])
    return destination_of(settings.config.publish, project)


def _reason_to_refuse(record: Record, settings: Settings | None, options: Options) -> str:
    if record.cells:
        return "its folder holds a merged report of several cells; name their own run folders"
    if settings and (outdated := outdated_stages(record, settings)):
        return f"it ran under another configuration than this one, so run these stages again: {', '.join(outdated)}"
    if (verdict := record.compute_verdict()) != "passed":
        errors = [finding.message for finding in record.findings if finding.severity == "error"]
        return f"its verdict is {verdict} ({join_truncated(errors, 2) or '; '.join(record.gaps())})"
    if settings is None:
        return f"it passed under another configuration than this one, which has no cell {record.cell_name}"
    if options.channel not in (None, record.channel) or options.variant not in (None, record.variant):
        return f"it is the {record.channel} build of {record.cell_name}, which the options do not select"
    if obstacle := record.source.obstacle_to_upload:
        return obstacle
    findings = [*rules.check_identity(record), *rules.check_tags(record, options.project)]
    unwaived = (finding for finding in findings if not waiver_reason(finding, settings.config.allow))
    return next((finding.message for finding in unwaived if finding.severity == "error"), "")


def _shares_failed_wheel(build: _Build, failed_files: dict[str, str], left_out: dict[str, str]) -> bool:
    """Return whether another cell did not pass with the same wheel. If so, note that in `left_out`."""
    record = build.jobs[0].record
    for wheel in record.wheels:
        if wheel.sha256 in failed_files:
            left_out[record.cell_name] = f"the same wheel did not pass in {failed_files[wheel.sha256]}"
            return True
    return False


def _group_by_destination(builds: list[_Build]) -> dict[Destination, UploadSet]:
    upload_sets: dict[Destination, UploadSet] = {}
    hashes: dict[tuple[str, str], str] = {}  # by place and name, since one place can have two timeouts, for example
    for jobs, destination, settings in builds:
        place = settings.config.publish.destination.rstrip("/")
        upload_set = upload_sets.setdefault(destination, UploadSet())
        upload_set.jobs += jobs
        for file in jobs[0].record.files:
            in_set = upload_set.files.setdefault(file.name, file).sha256
            in_place = hashes.setdefault((place, file.name), file.sha256)
            if not in_set == in_place == file.sha256:
                channel = jobs[0].record.channel
                hint = f"Put {{variant}} and the other axes into `{channel}.name` or `{channel}.version`."
                raise Error(f"refusing to upload: two different files are both named {file.name}", hint)
    return upload_sets
