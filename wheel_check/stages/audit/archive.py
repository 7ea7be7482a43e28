"""The wheel as a container: RECORD, member names, size and contents."""

import re
from collections.abc import Iterator

from wheel_check.config.schema import Audit
from wheel_check.formats.wheel import HASHES, Wheel, installed_path
from wheel_check.run.findings import Finding, Rule, Severity
from wheel_check.stages.common.archive import check_integrity, parent_folders
from wheel_check.util.text import count, join_truncated, matches, size

RECORD = Rule(
    "archive-record",
    "error",
    "RECORD is missing or malformed, or disagrees with the members on names, hashes or sizes.",
    "Something changed the wheel after it was built. Repack it with `wheel pack`, which rewrites RECORD.",
)
CASE_CLASH = Rule(
    "archive-case-clash",
    "error",
    "Two paths differ by case alone, so one overwrites the other on macOS and Windows. "
    "A wheel for Linux alone gets a warning.",
    "Rename one of them.",
)
STRAY = Rule(
    "archive-stray-file",
    "warning",
    "The wheel holds temporary files of a build or a checkout, or installs a top-level `tests` or `build` package.",
    "Narrow the project's package and data patterns.",
)
TOO_LARGE = Rule(
    "archive-too-large",
    "error",
    "The wheel is larger than `audit.max-size`.",
    "Strip debug information, drop GPU architectures or compress fatbins (-Xfatbin=-compress-all).",
)
REQUIRED_FILE = Rule(
    "archive-required-file",
    "error",
    "No member matches a pattern in `audit.require-files`.",
    "Add the file to the package data, or find out why the build skipped it.",
)

_STRAY = re.compile(
    r"(^|/)(__pycache__|\.git|CMakeFiles|\.pytest_cache|\.mypy_cache|[^/]*\.egg-info)/"
    r"|(^|/)(CMakeCache\.txt|\.DS_Store|\.ninja_(log|deps)|build\.ninja|\.env|\.pypirc|core\.\d+)$"
    r"|(\.(pyc|o|orig|rej|swp|gcda|gcno)|~)$|^(build|tests?)/"
)


def check(wheel: Wheel, config: Audit) -> Iterator[Finding]:
    """Check the archive's structure, RECORD, member names and size."""
    yield from check_integrity(wheel)
    yield from check_record(wheel)
    yield from _case_clashes(wheel)
    if strays := [name for name in wheel.names if _is_stray(name, wheel)]:
        yield STRAY.at(strays[0], f"{count(len(strays), 'stray file')}: {join_truncated(strays)}")
    if 0 < config.max_bytes < wheel.size:
        message = f"it is {size(wheel.size)}, over the limit of {size(config.max_bytes)}; {largest(wheel)}"
        yield TOO_LARGE.at(wheel.path.name, message)
    for pattern in config.require_files:
        if not _has_file(wheel, pattern):
            yield REQUIRED_FILE.at(pattern, f"no member matches {pattern}")


def _is_stray(name: str, wheel: Wheel) -> bool:
    if name.endswith("/package.json.orig"):
        return False  # JupyterLab reads these
    if wheel.name_parts[0] == "build":
        name = name.removeprefix("build/")
    return _STRAY.search(name) is not None


def _has_file(wheel: Wheel, pattern: str) -> bool:
    paths = {*wheel.names, *map(installed_path, wheel.names)}
    without_folders = pattern.replace("**/", "")  # ** also matches no folder at all
    return any(matches(pattern, path) or matches(without_folders, path) for path in paths)


def largest(wheel: Wheel) -> str:
    """Return a list of the largest members, for a message about the wheel's size."""
    members = sorted(wheel.members, key=lambda member: -member.packed)[:5]
    return "largest: " + ", ".join(f"{member.name} ({size(member.packed)})" for member in members)


def check_record(wheel: Wheel) -> Iterator[Finding]:
    """Compare RECORD with the name, hash and size of every member."""
    record = f"{wheel.dist_info}/RECORD".lstrip("/")
    if wheel.record is None:
        yield RECORD.at(record, "RECORD is missing, or is not UTF-8 CSV")
        return
    sizes = {member.name: member.size for member in wheel.members}
    unhashed = {record, f"{record}.jws", f"{record}.p7s"}
    for row in filter(None, wheel.record):
        if len(row) != 3:
            yield RECORD.at(record, f"the row for {row[0]} has {len(row)} fields, not 3")
            continue
        name, stated, length = row
        if name in unhashed or name.endswith("/") or name in wheel.unreadable:
            continue
        if name not in sizes:
            yield RECORD.at(name, "RECORD lists it, but the wheel lacks it")
        elif stated.partition("=")[0] not in HASHES:
            yield RECORD.at(name, f"RECORD gives it no sha256 or stronger hash: '{stated}'")
        elif stated.rstrip("=") != wheel.hashes[name]:
            yield RECORD.at(name, f"its hash is {wheel.hashes[name]}, but RECORD says {stated}")
        elif length not in ("", str(sizes[name])):
            yield RECORD.at(name, f"its size is {sizes[name]}, but RECORD says {length}")
    listed = {row[0] for row in wheel.record if row} | unhashed
    for name in wheel.names:
        if name not in listed:
            yield RECORD.at(name, "it is in the wheel, but not in RECORD")


def _case_clashes(wheel: Wheel) -> Iterator[Finding]:
    is_linux_only = all("linux" in platform for platform in wheel.platforms)
    severity: Severity = "warning" if is_linux_only else "error"
    first: dict[str, str] = {}
    for name in [*sorted(parent_folders(wheel.names)), *wheel.names]:
        if (other := first.setdefault(name.casefold(), name)) != name:
            yield CASE_CLASH.at(name, f"it differs from {other} by case alone", severity=severity)
