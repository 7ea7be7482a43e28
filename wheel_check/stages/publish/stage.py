"""The publish stage, a dry run: the real twine call against a loopback index. The destination is only read."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.stages.publish import compare_index, rules, twine
from wheel_check.stages.publish.configured import destination_of
from wheel_check.stages.publish.destination import PATIENT, QUICK
from wheel_check.stages.publish.rehearsal import loopback_index, sealed_variables
from wheel_check.stages.publish.simple_index import Index
from wheel_check.util.errors import RunnerError
from wheel_check.util.text import count


def execute(run: Run) -> Iterator[Finding]:
    """Rehearse the upload, and compare the files with those on the destination."""
    yield from _rehearse(run)
    yield from rules.check_tags(run.record, run.project.path)
    if run.config.publish.has_destination:
        yield from rules.check_identity(run.record)
        destination = destination_of(run.config.publish, run.project.path)
        run.progress.doing("reading the destination")
        try:
            yield from compare_index.compare(destination, run.record.files, run.record.channel, QUICK)
        except RunnerError as error:
            yield rules.UNREACHABLE.at("destination", str(error), hint=error.hint)
    run.stage.summary = f"dry run of {count(len(run.record.files), 'file')} on a loopback index"


def _rehearse(run: Run) -> Iterator[Finding]:
    run.progress.doing("rehearsing the upload")
    files = run.record.files
    with loopback_index(Path(mkdtemp(dir=run.scratch)), run.config.publish.timeout) as rehearsal:
        result = twine.send(
            [run.path(file) for file in files], rehearsal, sealed_variables(), run.folder.log("publish")
        )
        if result.status:
            detail = twine.explain_failure(result.output).text
            yield rules.REHEARSAL.at(files[0].name, "twine could not upload to the loopback index", detail=detail)
            return
        index = Index(rehearsal, PATIENT, trusts_environment=False)
        projects = {release[0] for file in files if (release := rules.release_of(file.name))}
        served = {name: index.hash(link.url) for project in projects for name, link in index.links(project).items()}
    for file in files:
        if served.get(file.name) != file.sha256:
            yield rules.REHEARSAL.at(file.name, "the loopback index does not serve the bytes that were tested")
