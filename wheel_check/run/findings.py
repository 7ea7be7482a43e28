"""Rules, the findings that they give, and the waivers for findings."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from wheel_check.config.schema import Allow
from wheel_check.util.text import matches

Severity = Literal["error", "warning", "note"]


class Finding(msgspec.Struct, omit_defaults=True):
    """One thing that a rule found: where it is, what is wrong, and how to fix it."""

    rule: str
    severity: Severity
    stage: str
    where: str
    message: str
    hint: str
    detail: str = ""  # another tool's output, such as a compiler error or a stack
    wheel: str = ""
    cell: str = ""  # set in a report of several cells
    waived: str = ""  # the reason that an [[allow]] gave
    output: str = ""  # the end of what pytest captured from a failed test
    repeat: str = ""  # a command that repeats the failure
    folder: str = ""  # the run folder, as that command names it
    log: str = ""  # in that folder


class Rule(msgspec.Struct, frozen=True):
    """A kind of finding, with the texts that `explain` and the rules page show."""

    id: str
    severity: Severity
    meaning: str
    remedy: str
    waivable: bool = True

    def at(
        self, where: str, message: str, *, hint: str = "", detail: str = "", severity: Severity | None = None
    ) -> Finding:
        """Return a finding of this rule. `hint` and `severity` replace the rule's own."""
        return Finding(self.id, severity or self.severity, "", where, message, hint or self.remedy, detail)


def waiver_reason(finding: Finding, waivers: Iterable[Allow]) -> str:
    """Return the reason of the first waiver that covers the finding, or "" if none does."""
    for waiver in waivers:
        if waiver.rule != finding.rule or not matches(waiver.where, finding.where):
            continue
        if not waiver.match or re.search(rf"(?<!\w){re.escape(waiver.match)}(?!\w)", finding.message):
            return waiver.reason
    return ""


def has_errors(findings: Iterable[Finding], waivers: tuple[Allow, ...] = ()) -> bool:
    """Return whether any finding is an error that none of the waivers covers."""
    return any(finding.severity == "error" and not waiver_reason(finding, waivers) for finding in findings)


def with_wheel(wheel: str, findings: Iterable[Finding]) -> list[Finding]:
    """Return copies of the findings that name the wheel they are about."""
    return [msgspec.structs.replace(finding, wheel=wheel) for finding in findings]
