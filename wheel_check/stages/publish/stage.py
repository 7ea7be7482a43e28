"""The publish stage, a dry run: the real upload code against a temporary index. The destination is only read."""

import sys
from collections.abc import Iterator
from contextlib import suppress

from wheel_check.host.pythons import find_python, request_for_build
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.stages.common import archive, baseline
from wheel_check.stages.publish import compare_index, last_release, rules
from wheel_check.stages.publish.configured import destination_of, readable_destination_of
from wheel_check.stages.publish.destination import SHORT, Destination, Upload
from wheel_check.stages.publish.rehearsal import Rehearsal
from wheel_check.stages.publish.static.index import StaticIndex
from wheel_check.util.errors import RunnerError
from wheel_check.util.text import count, join_truncated


def execute(run: Run) -> Iterator[Finding]:
    """Rehearse the upload, and compare the files with those on the destination."""
    if too_large := [fault for file in run.record.files for fault in archive.check_limits(run.path(file))]:
        yield from too_large
        return
    yield from _rehearse(run)
    yield from rules.check_tags(run.record, run.project.path)
    if run.options.baseline:
        wheels = [run.path(wheel) for wheel in run.record.wheels]
        yield from baseline.check_against_baseline(wheels, run.options.baseline, run.record.cell_name)
    if run.config.publish.has_destination:
        yield from rules.check_identity(run.record)
        destination = readable_destination_of(run.config.publish, run.project.path)
        run.progress.doing("reading the destination")
        try:
            yield from compare_index.compare(destination, run.record.files, run.record.channel, SHORT)
            yield from _compare_with_last_release(run, destination)
        except RunnerError as error:
            yield rules.UNREACHABLE.at("destination", str(error), hint=error.hint)
            if not run.options.baseline:
                yield baseline.NOT_COMPARED.at("baseline", "the destination could not be read", severity="note")


def _compare_with_last_release(run: Run, destination: Destination) -> Iterator[Finding]:
    files = {run.path(file): file for file in run.record.files}
    others = last_release.OtherCells.of(run.record, run.options.pythons)
    return last_release.check(destination, files, run.config.publish, others, contents=not run.options.baseline)


def _rehearse(run: Run) -> Iterator[Finding]:
    run.progress.doing("rehearsing the upload")
    settings, logs = run.config.publish, (run.folder.log("publish"), run.folder.log("publish-install"))
    uploads = [Upload(run.path(file), file.sha256, run.record.channel) for file in run.record.files]
    # uv reads a download as a stream, and is stricter then about ZIP records. Those that the build wrote are sound.
    are_known_to_install = all(run.record.stage(name).status == "passed" for name in ("build", "smoke"))
    rehearsal = Rehearsal(uploads, _python_of(run), run.scratch, *logs, settings.timeout, are_known_to_install)
    if settings.static_index or settings.command:
        real = destination_of(settings, run.project.path)
        yield from rehearsal.with_static_index(real if isinstance(real, StaticIndex) else None)
        place = "a temporary static index"
    else:
        yield from rehearsal.with_twine()
        place = "a loopback index"
    run.stage.summary = f"dry run of {count(len(uploads), 'file')} on {place}"
    if rehearsal.not_installed:
        run.stage.summary += f"; this machine cannot install {join_truncated(rehearsal.not_installed, 2)}"


def _python_of(run: Run) -> str:
    """Return the Python that the wheels were tested with, or ours if this machine does not have that one."""
    if not run.options.python and run.record.python == find_python(None).version:
        return sys.executable
    if version := run.options.python or request_for_build(run.record.python, (file.name for file in run.record.wheels)):
        with suppress(RunnerError):
            return find_python(version).executable
    return sys.executable
