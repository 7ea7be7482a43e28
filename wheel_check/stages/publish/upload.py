"""The upload. This is the only code that sends a file to any place other than loopback."""

import os
import shutil
import time
from pathlib import Path

from wheel_check.config.indexes import is_pypi
from wheel_check.run.record import Artifact
from wheel_check.stages.publish import compare_index, rules, twine
from wheel_check.stages.publish.destination import Destination
from wheel_check.stages.publish.gate import UploadSet
from wheel_check.stages.publish.simple_index import Index
from wheel_check.stages.publish.unchanged import find_published_copies
from wheel_check.util import console
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.files import scratch_folder, sha256
from wheel_check.util.text import join_truncated

_SILENCE, _DEADLINE = 30.0, 60.0  # seconds, for reading one page of the index
_TIME_TO_APPEAR = 30.0  # seconds


def send(upload_sets: dict[Destination, UploadSet]) -> None:
    """Check all the files against their destinations, then send those that are not there yet."""
    with scratch_folder() as scratch:
        copies = {destination: scratch / str(number) for number, destination in enumerate(upload_sets)}
        for destination, upload_set in upload_sets.items():
            _copy_files(upload_set, copies[destination])
        new_names = {destination: _new_names(destination, each) for destination, each in upload_sets.items()}
        if _has_nothing_new(upload_sets, copies):
            return
        for destination, upload_set in upload_sets.items():
            if names := new_names[destination]:
                log = upload_set.jobs[0].folder.log("upload")
                _upload([copies[destination] / name for name in names], destination, log)
                _confirm(destination, [upload_set.files[name] for name in names])
            for job in upload_set.jobs:
                job.record.uploaded = [file.name for file in job.record.files if file.name in names]
                job.record.already_published = [file.name for file in job.record.files if file.name not in names]


def _has_nothing_new(upload_sets: dict[Destination, UploadSet], folders: dict[Destination, Path]) -> bool:
    """Return whether the last published nightly has the same contents. If so, note that in the records."""
    if not all(each.is_needless_if_unchanged for each in upload_sets.values()):
        return False
    files = {where: [folders[where] / name for name in each.files] for where, each in upload_sets.items()}
    if not (published := find_published_copies(files)):
        return False
    for upload_set in upload_sets.values():
        for job in upload_set.jobs:
            job.record.unchanged_since = [published[file.name] for file in job.record.files]
    return True


def _copy_files(upload_set: UploadSet, target: Path) -> None:
    """Copy the files to a private folder and hash the copies, so that nothing can change before they are sent."""
    target.mkdir()
    for job in upload_set.jobs:
        for file in job.record.files:
            copy = target / file.name
            if not copy.exists():
                shutil.copyfile(job.folder.verified(file), copy)
            if sha256(copy) != file.sha256:
                raise Error(f"refusing to upload: {file.name} has changed since it was tested")


def _new_names(destination: Destination, upload_set: UploadSet) -> list[str]:
    """Return the files that the destination lacks. Wheels come first, or installers would compile the sdist."""
    index = Index(destination, silence=_SILENCE, deadline=_DEADLINE)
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
        failure = twine.explain_failure(result.output)
        error_type = RunnerError if failure.is_runners_fault else Error
        raise error_type(f"the upload failed:\n{failure.text}", hint)


def _confirm(destination: Destination, files: list[Artifact]) -> None:
    """Wait until the index lists the files. Status 200 proves nothing, since a proxy's sign-in page gives it too."""
    if is_pypi(destination.upload_url):
        return  # its answer can be trusted, and its pages are minutes behind
    deadline = time.monotonic() + min(_TIME_TO_APPEAR, destination.timeout)
    index = Index(destination, silence=_SILENCE, deadline=_DEADLINE)
    while True:
        listed = compare_index.listed_for(index, files)
        missing = [file.name for file in files if listed[file.name].get(file.name) != file.sha256]
        if not missing:
            return
        if time.monotonic() > deadline:
            raise RunnerError(
                f"the server took the upload, but {index.url} does not list {join_truncated(missing)} as tested",
                "Check `publish.repository-url` and `publish.index-url`.",
            )
        time.sleep(1)
