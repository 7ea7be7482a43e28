"""The upload: the only code that sends a file anywhere but to loopback."""

import os
import re
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from wheel_check import merge
from wheel_check import record as records
from wheel_check.config import Config
from wheel_check.config_file import choose_variant, load_variants
from wheel_check.errors import Error, RunnerError
from wheel_check.files import scratch_folder
from wheel_check.folder import Folder, claim, default_path, sha256
from wheel_check.index import survey, twine
from wheel_check.index.destination import Destination, destination_of, is_pypi
from wheel_check.index.simple import Index
from wheel_check.options import Options
from wheel_check.record import Artifact, Record
from wheel_check.reports import present, terminal
from wheel_check.rules import publish as rules
from wheel_check.text import last_lines, some

Job = tuple[Folder, Record]
_PATIENCE = 30.0
_RUNNERS_FAULT = re.compile(
    r"ConnectionError|Timeout|ProxyError|SSLError|HTTPError: (40[13]|429|5\d\d)|NonInteractive|TrustedPublishing"
)


@dataclass
class _Parcel:
    """What goes to one destination."""

    files: dict[str, Artifact] = field(default_factory=dict)
    jobs: list[Job] = field(default_factory=list)


def main(options: Options) -> int:
    _refuse_partial(options)
    variant = choose_variant(load_variants(options.project, options.config), options.variant)
    paths = dict.fromkeys(
        path.resolve() for path in options.arguments or [options.out or default_path(options, variant)]
    )
    for path in paths:
        records.load(path)  # before `claim` would create it
    with ExitStack() as held:
        jobs = [(held.enter_context(claim(path)), records.load(path)) for path in paths]
        try:
            send(jobs, options)
        finally:
            for folder, record in jobs:
                folder.save_with_views(record)
    present(merge.all_builds(merge.builds([record for _, record in jobs])), None, as_json=options.json)
    return 0


def check_can_release(options: Options) -> None:
    """Refuses at once what would otherwise be refused after the last stage."""
    variants = load_variants(options.project, options.config)
    destination_of(variants[choose_variant(variants, options.variant)].publish)
    _refuse_partial(options)
    if options.arguments:
        raise Error("a wheel that was built elsewhere cannot be uploaded", "Build it through `build.command` instead.")


def _refuse_partial(options: Options) -> None:
    is_shard = options.shard and options.shard[1] > 1
    for flag, is_given in (("--no-gpu", options.no_gpu), ("--pytest-args", options.pytest_args), ("--shard", is_shard)):
        if is_given:
            raise Error(f"refusing to upload: {flag} gives no full pass")


def send(jobs: Sequence[Job], options: Options) -> None:
    """Checks the whole set, then sends what the destinations lack."""
    for _, record in jobs:  # an earlier try's failure says nothing of the wheel
        record.findings = [finding for finding in record.findings if finding.stage != "upload"]
    with scratch_folder() as scratch:
        parcels = _gather(jobs, options)
        copies = {destination: Path(scratch, str(number)) for number, destination in enumerate(parcels)}
        for destination, parcel in parcels.items():
            _copy(parcel, copies[destination])
        lacking = {destination: _lacking(destination, parcel) for destination, parcel in parcels.items()}
        for destination, parcel in parcels.items():
            if names := lacking[destination]:
                _upload([copies[destination] / name for name in names], destination, parcel.jobs[0][0].log("upload"))
                _confirm(destination, [parcel.files[name] for name in names])
            for _, record in parcel.jobs:
                record.uploaded = [file.name for file in record.files]


def _gather(jobs: Sequence[Job], options: Options) -> dict[Destination, _Parcel]:
    variants = load_variants(options.project, options.config)
    parcels: dict[Destination, _Parcel] = {}
    for group in merge.groups([record for _, record in jobs]):
        own = [jobs[position] for position in group]
        record = merge.one_build([record for _, record in own])
        config = variants.get(record.variant)
        destination = destination_of(config.publish) if config else None
        if (objection := _objection(record, config, options)) or not destination:
            raise Error(f"refusing to upload {some(file.name for file in record.files) or record.variant}: {objection}")
        parcel = parcels.setdefault(destination, _Parcel())
        parcel.jobs += own
        for file in record.files:
            if parcel.files.setdefault(file.name, file).sha256 != file.sha256:
                hint = "Put {variant} in `nightly.name` or `nightly.version`."
                raise Error(f"refusing to upload: two different files are both named {file.name}", hint)
    return parcels


def _objection(record: Record, config: Config | None, options: Options) -> str:
    if (verdict := record.judge()) != "passed":
        errors = [finding.message for finding in record.findings if finding.severity == "error"]
        return f"its verdict is {verdict} ({some(errors, 2) or '; '.join(record.gaps())})"
    if config is None or config.digest != record.config:
        return "it passed under another configuration than this one"
    if options.channel not in (None, record.channel) or options.variant not in (None, record.variant):
        return f"it is the {record.channel} build of the variant {record.variant}"
    if not record.source.commit:
        return "it was not built from a git commit"
    if record.source.dirty:
        return f"it was built from a dirty tree, with uncommitted changes in {some(record.source.dirty)}"
    return next((finding.message for finding in rules.check_identity(record)), "")


def _copy(parcel: _Parcel, target: Path) -> None:
    """The copies are what gets hashed and sent, so nothing can change in between."""
    target.mkdir()
    for folder, record in parcel.jobs:
        for file in record.files:
            if not (copy := target / file.name).exists():
                shutil.copyfile(folder.verified(file), copy)
            if sha256(copy) != file.sha256:
                raise Error(f"refusing to upload: {file.name} has changed since it was tested")


def _lacking(destination: Destination, parcel: _Parcel) -> list[str]:
    files = list(parcel.files.values())
    findings = list(survey.compare(Index(destination, timeout=min(_PATIENCE, destination.timeout)), files, "stable"))
    for finding in findings:
        if finding.severity == "error":
            raise Error(f"refusing to upload {finding.where}: {finding.message}", finding.hint)
        terminal.write([("", f"[upload] {finding.where}: {finding.message}")], sys.stderr)
    there = {finding.where for finding in findings if finding.rule == rules.ALREADY_THERE.id}
    # Wheels first: while only the sdist is there, installers would compile it.
    return sorted(parcel.files.keys() - there, key=lambda name: (not name.endswith(".whl"), name))


def _confirm(destination: Destination, files: list[Artifact]) -> None:
    """A proxy's sign-in page answers 200 too. PyPI needs no such check, and its pages lag by minutes."""
    deadline = time.monotonic() + min(_PATIENCE, destination.timeout)
    while not is_pypi(destination.upload_url):
        listed = survey.listed_for(Index(destination, timeout=_PATIENCE), files)
        if not (absent := [file.name for file in files if listed[file.name].get(file.name) != file.sha256]):
            return
        if time.monotonic() > deadline:
            message = f"the server took the upload, but {destination.index_url} does not list {some(absent)} as tested"
            raise RunnerError(message, "Check `publish.repository-url` and `publish.index-url`.")
        time.sleep(1)


def _upload(files: list[Path], destination: Destination, log: Path) -> None:
    terminal.write(
        [("", f"[upload] sending {some((f.name for f in files), 20)} to {destination.upload_url}")], sys.stderr
    )
    result = twine.send(files, destination, os.environ, log)
    hint = "Some files may have arrived. Run `wheel-check upload` again to finish the set."
    if result.stalled:
        raise RunnerError(f"the upload stalled, and timed out after {destination.timeout:g} s", hint)
    if result.status:
        fault = RunnerError if _RUNNERS_FAULT.search(result.output) else Error
        raise fault(f"the upload failed:\n{last_lines(result.output, 6)}", hint)
