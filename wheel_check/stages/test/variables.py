"""Chooses the environment variables for the tests, and judges those that changed while they ran."""

import os
from collections.abc import Iterator

from wheel_check.config.schema import Variables, env_as_text
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules
from wheel_check.stages.test.results import Entry
from wheel_check.util.text import count, join_truncated, matches


def variables_for_tests(environment: Environment, configured: Variables) -> dict[str, str]:
    """Return the environment's variables with `test.env`, which cannot hide its Python or the GPU driver."""
    own = environment.variables()
    variables = own | env_as_text(configured)
    for name, first in (("PATH", str(environment.path / "bin")), ("LD_LIBRARY_PATH", own.get("LD_LIBRARY_PATH"))):
        if name in configured:
            variables[name] = os.pathsep.join(filter(None, (first, variables[name])))
    return variables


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
