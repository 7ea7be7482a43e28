"""The upload. This is the only code that sends a file to any place other than loopback."""

import os
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wheel_check.config.indexes import is_pypi
from wheel_check.config.loading import Variants
from wheel_check.config.schema import Config
from wheel_check.run import merge
from wheel_check.run.folder import Folder
from wheel_check.run.options import Options
from wheel_check.run.record import UPLOAD, Artifact, Record
from wheel_check.stages.publish import compare_index, rules, twine
from wheel_check.stages.publish.destination import Destination, destination_of
from wheel_check.stages.publish.simple_index import Index
from wheel_check.util import console
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.files import scratch_folder, sha256
from wheel_check.util.text import join_truncated, last_lines

_INDEX_TIMEOUT = 30.0  # seconds
_RUNNERS_FAULT = re.compile(
    r"ConnectionError|Timeout|ProxyError|SSLError|HTTPError: (40[13]|429|5\d\d)|NonInteractive|TrustedPublishing"
)


class Job(NamedTuple):
    """A locked run folder and its record."""

    folder: Folder
    record: Record


@dataclass
class _UploadSet:
    """The files that go to one destination, and the jobs that tested them."""

    files: dict[str, Artifact] = field(default_factory=dict)
    jobs: list[Job] = field(default_factory=list)


def send(jobs: Sequence[Job], variants: Variants, options: Options) -> None:
    """Check all the files, then send those that their destinations do not have yet."""
    for job in jobs:  # the failure of an earlier upload says nothing about the wheel
        job.record.findings = [finding for finding in job.record.findings if finding.stage != UPLOAD]
    upload_sets = _upload_sets(jobs, variants, options)
    with scratch_folder() as scratch:
        copies = {destination: scratch / str(number) for number, destination in enumerate(upload_sets)}
        for destination, upload_set in upload_sets.items():
            _copy_files(upload_set, copies[destination])
        new_names = {destination: _new_names(destination, each) for destination, each in upload_sets.items()}
        for destination, upload_set in upload_sets.items():
            if names := new_names[destination]:
                log = upload_set.jobs[0].folder.log("upload")
                _upload([copies[destination] / name for name in names], destination, log)
                _confirm(destination, [upload_set.files[name] for name in names])
            for job in upload_set.jobs:
                job.record.uploaded = [file.name for file in job.record.files]


def _upload_sets(jobs: Sequence[Job], variants: Variants, options: Options) -> dict[Destination, _UploadSet]:
    """Group the files by destination. Raise an error if any build must not be uploaded."""
    upload_sets: dict[Destination, _UploadSet] = {}
    for group in merge.group_by_build([job.record for job in jobs]):
        build_jobs = [jobs[index] for index in group]
        record = merge.merge_build([job.record for job in build_jobs])
        config = variants.get(record.variant)
        destination = destination_of(config.publish) if config else None
        reason = _reason_to_refuse(record, config, options)
        if reason or not destination:
            subject = join_truncated(file.name for file in record.files) or record.variant
            raise Error(f"refusing to upload {subject}: {reason}")
        upload_set = upload_sets.setdefault(destination, _UploadSet())
        upload_set.jobs += build_jobs
        for file in record.files:
            if upload_set.files.setdefault(file.name, file).sha256 != file.sha256:
                hint = "Put {variant} in `nightly.name` or `nightly.version`."
                raise Error(f"refusing to upload: two different files are both named {file.name}", hint)
    return upload_sets


def _reason_to_refuse(record: Record, config: Config | None, options: Options) -> str:
    if (verdict := record.compute_verdict()) != "passed":
        errors = [finding.message for finding in record.findings if finding.severity == "error"]
        return f"its verdict is {verdict} ({join_truncated(errors, 2) or '; '.join(record.gaps())})"
    if config is None or config.digest != record.config:
        return "it passed under another configuration than this one"
    if options.channel not in (None, record.channel) or options.variant not in (None, record.variant):
        return f"it is the {record.channel} build of the variant {record.variant}"
    if not record.source.commit:
        return "it was not built from a git commit"
    if record.source.dirty:
        return f"it was built from a dirty tree, with uncommitted changes in {join_truncated(record.source.dirty)}"
    return next((finding.message for finding in rules.check_identity(record)), "")


def _copy_files(upload_set: _UploadSet, target: Path) -> None:
    """Copy the files to a private folder and hash the copies, so that nothing can change before they are sent."""
    target.mkdir()
    for job in upload_set.jobs:
        for file in job.record.files:
            copy = target / file.name
            if not copy.exists():
                shutil.copyfile(job.folder.verified(file), copy)
            if sha256(copy) != file.sha256:
                raise Error(f"refusing to upload: {file.name} has changed since it was tested")


def _new_names(destination: Destination, upload_set: _UploadSet) -> list[str]:
    """Return the files that the destination lacks. Wheels come first, or installers would compile the sdist."""
    index = Index(destination, timeout=min(_INDEX_TIMEOUT, destination.timeout))
    findings = list(compare_index.compare(index, list(upload_set.files.values()), "stable"))
    for finding in findings:
        if finding.severity == "error":
            raise Error(f"refusing to upload {finding.where}: {finding.message}", finding.hint)
        console.print_status(f"[upload] {finding.where}: {finding.message}")
    already_there = {finding.where for finding in findings if finding.rule == rules.ALREADY_THERE.id}
    return sorted(upload_set.files.keys() - already_there, key=lambda name: (not name.endswith(".whl"), name))


def _upload(files: list[Path], destination: Destination, log: Path) -> None:
    names = join_truncated((file.name for file in files), 20)
    console.print_status(f"[upload] sending {names} to {destination.upload_url}")
    result = twine.send(files, destination, os.environ, log)
    hint = "Some files may have arrived. Run `wheel-check upload` again to finish the set."
    if result.stalled:
        raise RunnerError(f"the upload stalled, and timed out after {destination.timeout:g} s", hint)
    if result.status:
        error_type = RunnerError if _RUNNERS_FAULT.search(result.output) else Error
        raise error_type(f"the upload failed:\n{last_lines(result.output, 6)}", hint)


def _confirm(destination: Destination, files: list[Artifact]) -> None:
    """Wait until the index lists the files. Status 200 proves nothing, since a proxy's sign-in page gives it too."""
    if is_pypi(destination.upload_url):
        return  # its answer can be trusted, and its pages are minutes behind
    deadline = time.monotonic() + min(_INDEX_TIMEOUT, destination.timeout)
    while True:
        listed = compare_index.listed_for(Index(destination, timeout=_INDEX_TIMEOUT), files)
        missing = [file.name for file in files if listed[file.name].get(file.name) != file.sha256]
        if not missing:
            return
        if time.monotonic() > deadline:
            raise RunnerError(
                f"the server took the upload, but {destination.index_url} does not list {join_truncated(missing)} "
                "as tested",
                "Check `publish.repository-url` and `publish.index-url`.",
            )
        time.sleep(1)
