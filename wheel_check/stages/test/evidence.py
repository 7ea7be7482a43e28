"""Judges what the workers saw besides outcomes: where modules came from, and which variables changed."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from wheel_check.guest.code_kinds import is_test_code
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules
from wheel_check.stages.test.results import Entry
from wheel_check.util.text import count, join_truncated, matches


class Origin(NamedTuple):
    module: str
    file: str
    is_wheels: bool  # by its name
    importer: str  # the wheel's file that imported it, if one did


def check_origins(origins: Iterable[Origin], site: Path, projects: Iterable[str]) -> Iterator[Finding]:
    names = set(map(canonicalize_name, projects))
    for origin in sorted(origins):
        if Path(origin.file).is_relative_to(site):
            continue
        is_needed = origin.importer and not is_test_code(origin.importer.rpartition("/site-packages/")[2])
        if origin.is_wheels:
            message = f"{origin.module} was loaded from {origin.file}, not from the wheel"
            yield rules.SOURCE_IMPORTED.at(origin.module, message)
        elif is_needed or canonicalize_name(origin.module) in names:
            message = f"{origin.module} was loaded from the source tree, since the wheel lacks it"
            yield rules.SOURCE_IMPORTED.at(origin.module, message, hint="Add it to the packages that are built.")


def check_variables(entries: list[Entry], protected: tuple[str, ...]) -> Iterator[Finding]:
    """Report the variables that differed while tests ran. A protected one is an error, unless an override applies."""
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.result.was_executed:
            for name in set(entry.variables):
                by_name.setdefault(name, []).append(entry)
    for name, affected in sorted(by_name.items()):
        uncovered = [entry.result.id for entry in affected if not entry.overrides]
        if uncovered and any(matches(pattern, name) for pattern in protected):
            message = f"{name} was changed for {count(len(uncovered), 'test')}: {join_truncated(uncovered, 3)}"
            yield rules.PROTECTED.at(name, message)
    if by_name:
        changes = (f"{name} ({count(len(affected), 'test')})" for name, affected in sorted(by_name.items()))
        yield rules.VARIABLES.at("pytest", f"changed while tests ran: {join_truncated(changes, 40)}")
