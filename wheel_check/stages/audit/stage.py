"""The audit stage: checks all that can be learned from the files without running them."""

from collections.abc import Iterator
from pathlib import Path

from wheel_check.config.schema import Config, parse_size
from wheel_check.formats.wheel import Wheel
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, with_wheel
from wheel_check.run.record import Artifact
from wheel_check.stages.audit import (
    archive,
    contents,
    elf,
    extensions,
    gpu,
    link,
    metadata,
    pypi,
    pypi_metadata,
    sources,
    symbols,
)
from wheel_check.stages.audit.grouping import group_warnings
from wheel_check.stages.common.archive import unreadable
from wheel_check.util.errors import FormatError
from wheel_check.util.text import count

_LISTED_MEMBERS = 12


def execute(run: Run) -> Iterator[Finding]:
    """Audit each wheel and sdist of the run."""
    follows_pypi = run.config.publish.follows_pypi
    wheels = []
    for file in run.record.files:
        run.progress.doing(file.name)
        try:
            if file in run.record.wheels:
                wheels.append(_read(run, file))
                yield from with_wheel(file.name, _audit_wheel(run, wheels[-1], follows_pypi))
                _describe(file, wheels[-1], run.config)
            else:
                yield from with_wheel(file.name, _audit_sdist(run.path(file), run.config, follows_pypi))
        except FormatError as error:
            yield from with_wheel(file.name, [unreadable(file.name, error)])

    yield from metadata.check_siblings(wheels)
    if run.options.baseline and "publish" not in run.stages:
        from wheel_check.stages.common.baseline import check_against_baseline

        yield from check_against_baseline([wheel.path for wheel in wheels], run.options.baseline, run.record.cell_name)
    if follows_pypi:
        yield from pypi.check_set([file.name for file in run.record.sdists])
    run.stage.summary = _summary(wheels, follows_pypi)


def _summary(wheels: list[Wheel], follows_pypi: bool) -> str:
    members = sum(len(wheel.names) for wheel in wheels)
    binaries = sum(len(wheel.binaries) for wheel in wheels)
    parts = [f"{count(members, 'member')}, {count(binaries, 'binary file')}" if wheels else "no wheel"]
    if follows_pypi:
        parts.append(f"PyPI's rules of {pypi.RULES_DATE}")
    return "; ".join(parts)


def _read(run: Run, file: Artifact) -> Wheel:
    """Return the facts about a wheel."""

    def check_metadata(wheel: Wheel) -> None:
        """Fill the check's cache. Rendering a description takes as long as inflating a mid-sized wheel."""
        if run.config.publish.follows_pypi:
            pypi_metadata.check(wheel.metadata, f"{wheel.dist_info}/METADATA")

    if early := run.options.early_read:
        if run.config.audit.checks_symbols:
            early.stop()  # it does not list every export
        elif wheel := early.facts_about(run.path(file), meanwhile=check_metadata):
            return wheel
    return run.wheel(file, meanwhile=check_metadata)


def _audit_wheel(run: Run, wheel: Wheel, follows_pypi: bool) -> Iterator[Finding]:
    yield from archive.check(wheel, run.config.audit)
    if run.project.is_source_of(wheel.metadata.name, run.record.project):
        yield from group_warnings(sources.check(run.project.path, wheel, run.config.environment.provided_names))
    yield from metadata.check(wheel)
    yield from metadata.check_torch(wheel, must_pin=run.config.repair.pin_torch)
    yield from group_warnings(contents.check(wheel))
    yield from elf.check(wheel)
    yield from extensions.check(wheel)
    yield from symbols.check(wheel, run.config.audit)
    yield from group_warnings(link.check(wheel, run.config))
    yield from gpu.check(wheel, run.config)
    if follows_pypi:
        yield from pypi.check_wheel(wheel, parse_size(run.config.publish.size_limit))


def _audit_sdist(path: Path, config: Config, follows_pypi: bool) -> Iterator[Finding]:
    import zipfile

    from wheel_check.formats.sdist import read_sdist

    if path.name.endswith(".tar.gz"):
        sdist = read_sdist(path)
        if follows_pypi:
            limit = parse_size(config.publish.size_limit)
            yield from pypi.check_sdist(sdist, limit, is_also_zip=zipfile.is_zipfile(path))
    elif follows_pypi:
        yield pypi.FILE_NAME.at(path.name, "PyPI takes an sdist only as .tar.gz")
    elif not zipfile.is_zipfile(path):
        raise FormatError("it is not a ZIP file")


def _describe(file: Artifact, wheel: Wheel, config: Config) -> None:
    """Store the sizes and the GPU support that the reports show."""
    largest = sorted(wheel.members, key=lambda member: -member.packed)[:_LISTED_MEMBERS]
    file.contents = {member.name: member.packed for member in largest}
    file.contents["(the rest)"] = wheel.size - sum(file.contents.values())
    file.gpu_support = gpu.grid(wheel, config.audit.targets)
