"""Rules, and the findings that they give."""

from collections.abc import Iterable
from typing import Literal

import msgspec

Severity = Literal["error", "warning", "note"]


class Finding(msgspec.Struct, omit_defaults=True):
    rule: str
    severity: Severity
    stage: str
    where: str
    message: str
    hint: str
    detail: str = ""  # a tool's own words: compiler output, stacks
    wheel: str = ""
    waived: str = ""  # the reason that an [[allow]] gave


class Rule(msgspec.Struct, frozen=True):
    id: str
    severity: Severity
    meaning: str
    remedy: str
    waivable: bool = True

    def at(self, where: str, message: str, *, hint: str = "", detail: str = "") -> Finding:
        return Finding(self.id, self.severity, "", where, message, hint or self.remedy, detail)


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def about(wheel: str, findings: Iterable[Finding]) -> list[Finding]:
    return [msgspec.structs.replace(finding, wheel=wheel) for finding in findings]
