"""Compares a run's wheels with the destination's last release, and with the room that the project has left."""

import io
import os
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from wheel_check.config.schema import Publish, parse_size
from wheel_check.formats.policy import numbers
from wheel_check.formats.release_files import WheelName, last_release, predecessor, release_of, wheel_names
from wheel_check.formats.wheel_facts import MayRead, WheelFacts, read_facts, read_local_facts
from wheel_check.host.pythons import find_python
from wheel_check.run.findings import Finding, Rule, with_wheel
from wheel_check.run.record import Artifact, Record
from wheel_check.stages.common import baseline
from wheel_check.stages.publish.destination import SHORT, Destination
from wheel_check.stages.publish.pages import Links
from wheel_check.stages.publish.remote_file import BLOCK
from wheel_check.util.errors import FormatError, RunnerError
from wheel_check.util.text import join_truncated, size

LOST_TARGET = Rule(
    "baseline-lost-target",
    "warning",
    "The last release has a wheel for a Python or a platform, and neither this run nor the matrix has one.",
    "Add it to `[matrix]`. If another job builds it, or it is dropped on purpose, waive this.",
)
LABEL_SORTS_BELOW = Rule(
    "publish-label-sorts-below",
    "warning",
    "The destination has this version with a local label that installers prefer. Labels are compared as text, so "
    "+rocm10.1 sorts below +rocm7.15.",
    "Raise the version, or give each variant an index of its own.",
)
QUOTA = Rule(
    "publish-quota",
    "warning",
    "With this run's files, the project uses 80% or more of the room that PyPI gives it. It is an error if they "
    "take it past the limit, since PyPI would refuse them.",
    "Delete old nightlies on PyPI, or ask for more room and set `publish.project-size-limit`.",
)
_MOST_BYTES, _MOST_BYTES_FOR_KERNELS = 8 << 20, 128 << 20
_NEARLY_FULL = 0.8
_MOST_SECONDS = 60  # for reading the code of one published wheel
_OTHER_NAMES = {"aarch64": "arm", "x86_64": "x86|x64|amd64", "ppc64le": "ppc", "i686": "i[36]86"}


@dataclass(frozen=True)
class OtherCells:
    """What is known of the wheels that the other cells or jobs of this run make."""

    names: Sequence[str]
    pythons: Collection[str]  # such as cp312 or cp313t

    @classmethod
    def of(cls, record: Record, pythons: Collection[str]) -> "OtherCells":
        """Return the other cells of a record's matrix. `pythons` are those that the command line asked for."""
        names = [name for name in record.matrix if name != record.cell]
        # Variants with one label, or none, publish to the same users.
        is_labelled = any("+" in wheel.name for wheel in record.wheels)
        related = [name for name in names if name.startswith(f"{record.variant}-") or not is_labelled]
        versions = (re.search(r"-3\.(\d+)(?:\.\d+)?(t?)(?:-|$)", name) for name in related)
        abis = {f"cp3{found[1]}{found[2]}" for found in versions if found}
        if len(pythons) > 1:
            abis.update(find_python(python).abi for python in pythons)
        return cls(names, abis)

    def has_system(self, system: str) -> bool:
        """Return whether a cell's name says that it is for a Linux system such as manylinux_aarch64."""
        family, _, cpu = system.partition("_")
        is_named = any(re.search(_OTHER_NAMES.get(cpu, re.escape(cpu)), name) for name in self.names)
        if family == "musllinux":
            return any("musl" in name or "alpine" in name for name in self.names)
        return family == "manylinux" and (is_named or (cpu == "x86_64" and bool(self.names)))


def check(
    destination: Destination, files: Mapping[Path, Artifact], settings: Publish, others: OtherCells, *, contents: bool
) -> Iterator[Finding]:
    """Compare the files with their project's published ones. Without `contents`, no published wheel is read."""
    if not destination.can_be_read:
        if contents:
            hint = "Set `publish.index-url`, or name an earlier wheel with --baseline."
            yield baseline.NOT_COMPARED.at("baseline", "the destination has no index", hint=hint, severity="note")
        return
    by_project: dict[str, dict[Path, Artifact]] = {}
    for path, file in files.items():
        if release := release_of(file.name):
            by_project.setdefault(release[0], {})[path] = file
    for project, own in by_project.items():
        listed = destination.files(project, SHORT)
        published = wheel_names(file for file, link in listed.items() if not link.is_yanked)
        wheels = {path: name for path in own for name in wheel_names([path.name])}
        for path, name in wheels.items():
            earlier = predecessor(name, (other for other in published if other != name))
            if contents and (earlier or name.file not in listed):  # the conflict check reports a file of this name
                yield from _check_changes(destination, path, earlier, listed, settings.compare_limit)
            yield from _check_label(name, published, others)
        if wheels:
            yield from _check_targets(list(wheels.values()), published, others)
        if settings.follows_pypi:
            yield from _check_quota(project, list(own.values()), listed, parse_size(settings.project_size_limit))


def _check_changes(
    destination: Destination, wheel: Path, earlier: WheelName | None, listed: Links, read_limit: str | int | None
) -> Iterator[Finding]:
    """Compare a wheel with the published one that it replaces."""
    if not earlier:
        message = "the destination has no earlier wheel of this variant, Python and platform to compare with"
        yield from with_wheel(wheel.name, [baseline.NOT_COMPARED.at("baseline", message, severity="note")])
        return
    link, new = listed[earlier.file], read_local_facts(wheel)
    old, fault = WheelFacts(earlier.file, link.size), ""

    def read(file: IO[bytes]) -> WheelFacts:
        counted = _CountingReader(file)
        return read_facts(cast("IO[bytes]", counted), earlier.file, new, counted.is_within(read_limit))

    try:
        old = destination.read(link, read, SHORT)
    except (RunnerError, FormatError) as error:
        fault = str(error)
    yield from baseline.check_changes(old, new, f"the published {earlier.version}", fault)


def _check_targets(wheels: list[WheelName], published: list[WheelName], others: OtherCells) -> Iterator[Finding]:
    """Report the Pythons and platforms that the last release has and this one lacks."""
    release = last_release(wheels[0], (name for name in published if name.version != wheels[0].version))
    systems = {system for name in release for system in name.systems}
    pythons = {python for name in release if _shares_system(name, wheels) for python in name.pythons}
    lost_systems = [s for s in systems if not any(w.runs_on_system(s) for w in wheels) and not others.has_system(s)]
    lost_pythons = [p for p in pythons if not any(w.runs_on_python(p) for w in wheels) and p not in others.pythons]
    for where, lost in (("platform", sorted(lost_systems)), ("Python", sorted(lost_pythons, key=numbers))):
        if lost:
            targets = join_truncated(map(_describe_target, lost), 12)
            yield LOST_TARGET.at(
                where, f"the published {release[0].version} has wheels for {targets}; this set has none"
            )


def _check_label(wheel: WheelName, published: list[WheelName], others: OtherCells) -> Iterator[Finding]:
    """Report a published wheel that differs only in a local label of the same kind, and that installers prefer."""
    own = wheel.version.local or ""
    for name in sorted(published, key=lambda name: name.version, reverse=True):
        label = name.version.local or ""
        if name.version.public != wheel.version.public or name.version <= wheel.version:
            continue
        is_same_kind = re.sub(r"[\d.]", "", name.variant) == re.sub(r"[\d.]", "", wheel.variant)
        # Cells such as cu128 and cu130 are published side by side on purpose, and sort as people expect.
        is_other_cell = name.variant != wheel.variant and any(name.variant in cell for cell in others.names)
        if is_same_kind and wheel.competes_with(name) and not (is_other_cell and numbers(label) > numbers(own)):
            yield LABEL_SORTS_BELOW.at(wheel.file, f"+{own} sorts below +{label}, so installers choose {name.version}")
            return


def _check_quota(project: str, files: Sequence[Artifact], listed: Links, limit: int) -> Iterator[Finding]:
    """Report a project that has nearly used up its room on PyPI."""
    sizes: Mapping[str, int | None] = {name: link.size for name, link in listed.items()} | {
        file.name: file.size for file in files
    }
    used = sum(each or 0 for each in sizes.values())
    if used >= _NEARLY_FULL * limit:
        # A project that is past the limit already must have been granted a higher one.
        is_refused = sum(link.size or 0 for link in listed.values()) <= limit < used
        message = f"with this run's files it takes {size(used)} of its quota of {size(limit)}"
        yield QUOTA.at(project, message, severity="error" if is_refused else "warning")
    elif None in sizes.values():
        yield QUOTA.at(project, "not checked, because the index does not state the files' sizes", severity="note")


def _shares_system(name: WheelName, wheels: list[WheelName]) -> bool:
    return any(name.runs_on_system(system) or system == "any" for wheel in wheels for system in wheel.systems)


def _describe_target(target: str) -> str:
    if found := re.fullmatch(r"cp3(\d+t?)", target):
        return f"Python 3.{found[1]} ({target})"
    return {"py3": "any Python 3", "any": "any platform"}.get(target, target)


class _CountingReader(io.RawIOBase):
    """A published file that counts the blocks which have been read, since each is fetched whole."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._blocks: set[int] = set()

    def is_within(self, limit: str | int | None) -> MayRead:
        """Return a function that allows reading while there is time, up to `limit` or else up to the default limits."""
        deadline = time.monotonic() + _MOST_SECONDS

        def may_read(is_for_kernels: bool) -> bool:
            default = _MOST_BYTES_FOR_KERNELS if is_for_kernels else _MOST_BYTES
            most = default if limit is None else parse_size(limit)
            return len(self._blocks) * BLOCK < most and time.monotonic() < deadline

        return may_read

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        start, data = self._file.tell(), self._file.read(size)
        self._blocks.update(range(start // BLOCK, (start + len(data) - 1) // BLOCK + 1))
        return data
