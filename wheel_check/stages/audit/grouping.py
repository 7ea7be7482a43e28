"""Keeps one cause that affects many files from filling the report with warnings."""

from collections.abc import Iterable, Iterator

import msgspec

from wheel_check.run.findings import Finding

_MOST_SEPARATE = 3


def group_warnings(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield the findings, but merge the warnings of a rule that has many. The first lists the rest in its detail."""
    warnings: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.severity == "warning":
            warnings.setdefault(finding.rule, []).append(finding)
        else:
            yield finding
    for first, *others in warnings.values():
        if len(others) < _MOST_SEPARATE:
            yield from (first, *others)
        else:
            detail = "\n".join(f"{other.where}: {other.message}" for other in others)
            yield msgspec.structs.replace(first, message=f"{first.message} (and {len(others)} more)", detail=detail)
