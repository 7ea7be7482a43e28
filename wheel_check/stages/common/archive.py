"""Checks that a wheel can be unpacked safely. Every stage that opens a wheel does this first."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from wheel_check.formats.sdist import read_sdist
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.formats.zip import Archive, IrregularityKind
from wheel_check.run.findings import Finding, Rule
from wheel_check.util.errors import FormatError, LimitError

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
DUPLICATE = Rule(
    "archive-duplicate",
    "error",
    "Two members have the same name or install to the same place; installers disagree on which one wins.",
    "Find the build step that adds the file a second time.",
)
ESCAPE = Rule(
    "archive-path-escapes",
    "error",
    "A member's path is absolute, leads out of the installation, or is under an unknown .data folder.",
    "Give it a plain relative path with forward slashes.",
)

_DATA_FOLDER = re.compile(r"[^/]+\.data/([^/]*)")
_ESCAPES = re.compile(r"^/|^[A-Za-z]:|\\|(^|/)\.\.(/|$)")


def unreadable(where: str, error: FormatError) -> Finding:
    """Return the finding for a file that could not be read."""
    rule = LIMIT if isinstance(error, LimitError) else UNREADABLE
    return rule.at(where, str(error))


def check_integrity(wheel: Wheel) -> Iterator[Finding]:
    """Check that the archive is readable and unambiguous, and that each member has a safe path of its own."""
    for name, cause in wheel.unreadable.items():
        yield UNREADABLE.at(name, cause)
    for irregularity in wheel.irregular:
        if irregularity.kind is IrregularityKind.AMBIGUOUS:
            yield IRREGULAR.at(irregularity.member or wheel.path.name, irregularity.description)
    for member in wheel.members:
        if _ESCAPES.search(member.name):
            yield ESCAPE.at(member.name, "it would be written outside the installation")
    for name in wheel.names:
        if (data := _DATA_FOLDER.match(name)) and data[1] not in ("purelib", "platlib", "scripts", "data", "headers"):
            yield ESCAPE.at(name, f"installers do not know a folder called '{data[1]}' under .data")
    paths = Counter(posixpath.normpath(installed_path(name)) for name in wheel.names)
    for path, times in paths.items():
        if times > 1:
            yield DUPLICATE.at(path, f"it is in the wheel {times} times")
    for path in sorted(parent_folders(paths) & paths.keys()):
        yield DUPLICATE.at(path, "it is both a file and a folder")


def check_safety(wheel: Wheel) -> list[Finding]:
    """Return the faults that make it unsafe to unpack the wheel. Irregular ZIP records are left to the audit."""
    return [fault for fault in check_integrity(wheel) if fault.rule != IRREGULAR.id]


def check_limits(path: Path) -> list[Finding]:
    """Return a finding if a wheel or an sdist is past the limits. Other faults are left to the tool that opens it."""
    try:
        if path.name.lower().endswith(".tar.gz"):
            read_sdist(path)
        else:
            with Archive(path):
                pass
    except FormatError as error:
        return [unreadable(path.name, error)] if isinstance(error, LimitError) else []
    return []


def parent_folders(paths: Iterable[str]) -> set[str]:
    """Return every folder that holds one of the paths, at any depth."""
    folders = {path.rpartition("/")[0] for path in paths}
    return {folder[: end.start()] for folder in folders for end in re.finditer("/|$", folder)}
