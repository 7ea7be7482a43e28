"""The wheel as a container: RECORD, member names, size and contents."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from wheel_check.config import Audit
from wheel_check.errors import FormatError, LimitError
from wheel_check.findings import Finding, Rule
from wheel_check.formats.wheel import HASHES, Wheel, installed_path
from wheel_check.text import count, matches, size, some

UNREADABLE = Rule(
    "archive-unreadable",
    "error",
    "The file or one of its members is cut short or corrupt, or its ZIP or ZIP64 records are wrong.",
    "Build or download it again, and look for a full disk or a step that edits the archive.",
    waivable=False,
)
LIMIT = Rule(
    "archive-limit",
    "error",
    "The file is past a limit: 1,000,000 members, 64 GiB unpacked, or 200 times its own size once past 1 GiB.",
    "Split the package, or take out the data that expands so much.",
    waivable=False,
)
IRREGULAR = Rule(
    "archive-irregular",
    "error",
    "The ZIP records contradict each other, so that two installers can see different contents.",
    "Write the wheel with a standard ZIP library, such as `wheel pack`.",
)
RECORD = Rule(
    "archive-record",
    "error",
    "RECORD is missing or malformed, or disagrees with the members on names, hashes or sizes.",
    "Something changed the wheel after it was built. Repack it with `wheel pack`, which rewrites RECORD.",
)
DUPLICATE = Rule(
    "archive-duplicate",
    "error",
    "Two members have the same name or install to the same place; installers disagree on which one wins.",
    "Find the build step that adds the file a second time.",
)
ESCAPE = Rule(
    "archive-path-escapes",
    "error",
    "A member's path is absolute, climbs out of the installation, or is under an unknown .data folder.",
    "Give it a plain relative path with forward slashes.",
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
    "The wheel holds leftovers of a build or a checkout, or installs a top-level `tests` or `build` package.",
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
SOURCE_MISSING = Rule(
    "archive-source-missing",
    "warning",
    "Python files of the source package are not in the wheel. It is an error when the wheel imports one "
    "at the top level of a module.",
    "List the subpackage in the build configuration, or waive the finding if it is left out on purpose.",
)

_STRAY = re.compile(
    r"(^|/)(__pycache__|\.git|CMakeFiles|\.pytest_cache|\.mypy_cache|[^/]*\.egg-info)/"
    r"|(^|/)(CMakeCache\.txt|\.DS_Store|\.ninja_(log|deps)|build\.ninja|\.env|\.pypirc|core\.\d+)$"
    r"|(\.(pyc|o|orig|rej|swp|gcda|gcno)|~)$|^(build|tests?)/"
)
_DATA_FOLDER = re.compile(r"[^/]+\.data/([^/]*)")
_ESCAPES = re.compile(r"^/|^[A-Za-z]:|\\|(^|/)\.\.(/|$)")
# Installers read these the same way; only PyPI minds them.
_HARMLESS = re.compile(r"data descriptor|has a comment|extensible data")


def unreadable(where: str, error: FormatError) -> Finding:
    return (LIMIT if isinstance(error, LimitError) else UNREADABLE).at(where, str(error))


def check_integrity(wheel: Wheel) -> Iterator[Finding]:
    for name, cause in wheel.unreadable.items():
        yield UNREADABLE.at(name, cause)
    for name, fault in wheel.irregular:
        if not _HARMLESS.search(fault):
            yield IRREGULAR.at(name or wheel.path.name, fault)
    for member in wheel.members:
        if _ESCAPES.search(member.name):
            yield ESCAPE.at(member.name, "it would be written outside the installation")
    for name in wheel.names:
        if (data := _DATA_FOLDER.match(name)) and data[1] not in ("purelib", "platlib", "scripts", "data", "headers"):
            yield ESCAPE.at(name, f"installers know no place called '{data[1]}' under .data")
    paths = Counter(posixpath.normpath(installed_path(name)) for name in wheel.names)
    for path, times in paths.items():
        if times > 1:
            yield DUPLICATE.at(path, f"it is in the wheel {times} times")
    for path in sorted(_folders(paths) & paths.keys()):
        yield DUPLICATE.at(path, "it is both a file and a folder")


def check_safety(wheel: Wheel) -> list[Finding]:
    """The faults that forbid unpacking it. A merely irregular archive is left to the audit."""
    return [fault for fault in check_integrity(wheel) if fault.rule != IRREGULAR.id]


def _folders(paths: Iterable[str]) -> set[str]:
    folders = list({path.rpartition("/")[0] for path in paths})
    return {folder[: end.start()] for folder in folders for end in re.finditer("/|$", folder)}


def check(wheel: Wheel, config: Audit) -> Iterator[Finding]:
    yield from check_integrity(wheel)
    yield from check_record(wheel)
    yield from _case_clashes(wheel)
    if strays := [name for name in wheel.names if _STRAY.search(name)]:
        yield STRAY.at(strays[0], f"{count(len(strays), 'stray file')}: {some(strays)}")
    if 0 < config.max_bytes < wheel.size:
        message = f"it is {size(wheel.size)}, over the limit of {size(config.max_bytes)}; {largest(wheel)}"
        yield TOO_LARGE.at(wheel.path.name, message)
    for pattern in config.require_files:
        spellings = {pattern, pattern.replace("**/", "")}
        if not any(matches(s, path) for s in spellings for n in wheel.names for path in {n, installed_path(n)}):
            yield REQUIRED_FILE.at(pattern, f"no member matches {pattern}")


def largest(wheel: Wheel) -> str:
    members = sorted(wheel.members, key=lambda member: -member.packed)[:5]
    return "largest: " + ", ".join(f"{member.name} ({size(member.packed)})" for member in members)


def check_record(wheel: Wheel) -> Iterator[Finding]:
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
    first: dict[str, str] = {}
    for name in [*sorted(_folders(wheel.names)), *wheel.names]:
        if (other := first.setdefault(name.casefold(), name)) != name:
            finding = CASE_CLASH.at(name, f"it differs from {other} by case alone")
            if all("linux" in platform for platform in wheel.platforms):
                finding.severity = "warning"
            yield finding


def check_sources(missing: Iterable[tuple[str, str]]) -> Iterator[Finding]:
    """Each pair is a source file that the wheel lacks, and the member that imports it, if one does."""
    pairs = list(missing)
    for path, importer in pairs:
        if importer:
            finding = SOURCE_MISSING.at(path, f"it is in the source but not in the wheel, and {importer} imports it")
            finding.severity = "error"
            yield finding
    if rest := [path for path, importer in pairs if not importer]:
        yield SOURCE_MISSING.at(rest[0], f"in the source but not in the wheel: {some(rest)}")
