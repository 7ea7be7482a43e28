"""The upload. This is the only code that sends a file to a real destination."""

from collections.abc import Callable
from pathlib import Path

from wheel_check.stages.publish import compare_index, rules
from wheel_check.stages.publish.destination import Destination, Upload
from wheel_check.stages.publish.gate import UploadSet
from wheel_check.stages.publish.unchanged import find_published_copies
from wheel_check.util import console
from wheel_check.util.errors import Error
from wheel_check.util.files import copy_and_hash, scratch_folder
from wheel_check.util.text import join_truncated


def send(upload_sets: dict[Destination, UploadSet], *, dry_run: bool, on_sending: Callable[[], object]) -> None:
    """Check all the files against their destinations. Then, unless `dry_run` is set, send those that are not there.

    `on_sending` is called before a destination is written to.
    """
    for destination in upload_sets:
        destination.check_ready()
    with scratch_folder() as scratch:
        copies = {destination: scratch / str(number) for number, destination in enumerate(upload_sets)}
        for destination, upload_set in upload_sets.items():
            _copy_files(upload_set, copies[destination])
        planned = {where: _plan_uploads(where, each, copies[where]) for where, each in upload_sets.items()}
        if _has_nothing_new(upload_sets, copies):
            return
        for destination, uploads in planned.items():
            jobs, new = upload_sets[destination].jobs, [each.path.name for each in uploads if not each.is_listed]
            if new:
                verb = "would send" if dry_run else "sending"
                console.print_status(f"[upload] {verb} {join_truncated(new, 20)} to {destination.name}")
            if not dry_run:
                on_sending()
                destination.send(uploads, jobs[0].folder.log("upload"))
            for record in (job.record for job in jobs):
                own = [file.name for file in record.files if file.name in new]
                record.uploaded, record.would_upload = ([], own) if dry_run else (own, [])
                record.already_published = [file.name for file in record.files if file.name not in new]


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
    hashes = {}
    for job in upload_set.jobs:
        for file in job.record.files:
            path = job.folder.path / file.path
            if file.name not in hashes and path.is_file():
                with (target / file.name).open("xb") as copy:
                    hashes[file.name] = copy_and_hash(path, copy)
            if hashes.get(file.name) != file.sha256:
                job.folder.verified(file)  # says whether it is missing or has changed
                raise Error(f"refusing to upload: {file.name} has changed since it was tested")


def _plan_uploads(destination: Destination, upload_set: UploadSet, folder: Path) -> list[Upload]:
    """Return the uploads, or raise an error for a conflict. Wheels come first, or installers would build the sdist."""
    # As "stable", because the dry run has already warned of a nightly that sorts below a published version.
    findings = list(compare_index.compare(destination, list(upload_set.files.values()), "stable"))
    for finding in findings:
        if finding.severity == "error":
            raise Error(f"refusing to upload {finding.where}: {finding.message}", finding.hint)
        console.print_status(f"[upload] {finding.where}: {finding.message}")
    listed = {finding.where for finding in findings if finding.rule == rules.ALREADY_THERE.id}
    channels = {file.name: job.record.channel for job in upload_set.jobs for file in job.record.files}
    names = sorted(upload_set.files, key=lambda name: (not name.endswith(".whl"), name))
    return [Upload(folder / name, upload_set.files[name].sha256, channels[name], name in listed) for name in names]
