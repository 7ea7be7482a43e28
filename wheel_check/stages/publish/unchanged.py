"""Finds out whether a nightly is the last published one again, with only a later `{run_time}` in its version.

Any doubt means that it is new: a needless upload does little harm, and a missing one does.
"""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from packaging.version import Version

from wheel_check.config.identity import clock_values
from wheel_check.formats.release_files import release_of
from wheel_check.formats.wheel import read_wheel, record_rows
from wheel_check.stages.publish.destination import Destination
from wheel_check.stages.publish.pages import Link, Links
from wheel_check.util.errors import FormatError, RunnerError

_RUN_TIME = re.compile(r"(?<!\d)\d{14}(?!\d)")
_UNREADABLE = (FormatError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
_MOST_TO_COMPARE = 4 << 20  # bytes of members that differ, and may do so only by having the version in them


def find_published_copies(files: Mapping[Destination, Sequence[Path]]) -> dict[str, str]:
    """Return the name of each file's published copy, or {} unless one earlier run has published a copy of every file.

    It is all or nothing, so that users get one version of all cells.
    """
    try:
        pairs = [
            (destination, path, _last_published(path.name, listed))
            for destination, paths in files.items()
            for path, listed in _with_listings(paths, destination)
        ]
        copies = [(destination, path, *last) for destination, path, last in pairs if last]
        if len(copies) < len(pairs) or len({_run_time(name) for _, _, name, _ in copies}) != 1:
            return {}
        # An sdist is made of the commit alone, and the wheels show that the commit is the same.
        wheels = [copy for copy in copies if copy[1].suffix == ".whl"]
        if not all(_is_same_wheel(*copy) for copy in wheels):
            return {}
    except (RunnerError, *_UNREADABLE):
        return {}
    return {path.name: name for _, path, name, _ in copies}


def copy_among(name: str, published: Sequence[str]) -> str:
    """Return the published file whose name differs from this one only in the run's time, or ""."""
    timed = (other for other in published if _run_time(other) and _run_time(name))
    return next((other for other in timed if _without_time(other) == _without_time(name)), "")


def is_copy(path: Path, downloaded: Path) -> bool:
    """Return whether a downloaded wheel differs from this one only in its version. Every member is hashed."""
    try:
        wheel = read_wheel(downloaded)
        stated = {row[0]: row[1] for row in wheel.record or () if len(row) > 1}
        if any(wheel.hashes.get(name) != stated.get(name) for name in wheel.names if not _is_record(name)):
            return False
        with downloaded.open("rb") as file:
            return _is_same_file(path, downloaded.name, file)
    except _UNREADABLE:
        return False


def _with_listings(paths: Sequence[Path], destination: Destination) -> list[tuple[Path, Links]]:
    """Return each file with the published files of its project."""
    projects = {path: _release(path.name)[0] for path in paths}
    listings = {project: destination.files(project) for project in set(projects.values())}
    return [(path, listings[project]) for path, project in projects.items()]


def _last_published(name: str, listed: Links) -> tuple[str, Link] | None:
    """Return the file of the newest nightly with this file's local label, if only the time in its name differs."""
    if name in listed:
        return None  # this run's upload has begun, and must be finished
    nightlies = [other for other in listed if _run_time(other) and release_of(other)]
    versions = {other: _release(other)[1] for other in nightlies if _local_label(other) == _local_label(name)}
    newest = max(versions.values(), default=None)
    for other, version in versions.items():
        if version == newest and _without_time(other) == _without_time(name) and not listed[other].is_yanked:
            return other, listed[other]
    return None


def _release(name: str) -> tuple[str, Version]:
    if not (release := release_of(name)):
        raise ValueError(f"{name} has no version")
    return release


def _run_time(name: str) -> str:
    times = _RUN_TIME.findall(name)
    return times[0] if len(set(times)) == 1 else ""


def _without_time(name: str) -> str:
    """Return a file's name with placeholders in place of the run's time and date."""
    for key, value in clock_values(_run_time(name)).items():
        name = re.sub(rf"(?<!\d){re.escape(value)}(?!\d)", f"{{{key}}}", name)
    return name


def _local_label(name: str) -> str:
    return _RUN_TIME.sub("", _release(name)[1].local or "")


def _is_same_wheel(destination: Destination, path: Path, published_name: str, link: Link) -> bool:
    return destination.read(link, lambda published: _is_same_file(path, published_name, published))


def _is_same_file(path: Path, published_name: str, published: IO[bytes]) -> bool:
    renames = [
        (str(_release(published_name)[1]), str(_release(path.name)[1])),
        (_run_time(published_name), _run_time(path.name)),
    ]
    with zipfile.ZipFile(path) as ours:
        return _has_same_members(ours, zipfile.ZipFile(published), renames)


def _has_same_members(ours: zipfile.ZipFile, published: zipfile.ZipFile, renames: list[tuple[str, str]]) -> bool:
    """Return whether two wheels are the same once `renames` are applied to the published one's names and contents."""

    def renamed(data: bytes) -> bytes:
        for old, new in renames:
            data = data.replace(old.encode(), new.encode())
        return data

    old_members = {renamed(old.filename.encode()).decode(): old for old in published.infolist()}
    if sorted(old_members) != sorted(ours.namelist()) or len(old_members) != len(published.infolist()):
        return False
    pairs = [(new, old_members[new.filename]) for new in ours.infolist()]
    # A member's time is the commit's, so a new commit is always published.
    if any((new.date_time, new.external_attr) != (old.date_time, old.external_attr) for new, old in pairs):
        return False
    new_hashes, old_hashes = _hashes(ours), _hashes(published)

    def is_known_to_be_same(new: zipfile.ZipInfo, old: zipfile.ZipInfo) -> bool:
        stated = new_hashes.get(new.filename)
        return bool(stated) and (stated, new.CRC) == (old_hashes.get(old.filename), old.CRC)

    others = [(new, old) for new, old in pairs if not _is_record(new.filename) and not is_known_to_be_same(new, old)]
    if sum(old.file_size for _, old in others) > _MOST_TO_COMPARE:
        return False
    return all(ours.read(new) == renamed(published.read(old)) for new, old in others)


def _is_record(name: str) -> bool:
    return re.fullmatch(r"[^/]+\.dist-info/RECORD", name) is not None


def _hashes(wheel: zipfile.ZipFile) -> dict[str, str]:
    """Return the hash that RECORD states for each member."""
    records = [wheel.read(name) for name in wheel.namelist() if _is_record(name)]
    return {row[0]: row[1] for record in records for row in record_rows(record) if len(row) > 1}
