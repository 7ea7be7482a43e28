"""The summary on the terminal: coloured on a screen, plain when piped."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from wheel_check.run.findings import Finding
from wheel_check.run.record import Record, Stage
from wheel_check.util.console import Line, short_path, write
from wheel_check.util.text import count, join_truncated, last_lines, size

_SHOWN_PER_RULE = 10
_DETAILED_PER_RULE = 3


def stage_line(stage: Stage) -> Line:
    seconds = f"{stage.seconds:6.1f} s" if stage.status != "not-run" else ""
    return stage.status, f"{'':{8 - len(stage.status)}}{stage.name:8}{seconds}  {stage.summary}".rstrip()


def by_urgency(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("error", "warning", "note").index(finding.severity))


def label(finding: Finding) -> str:
    return "waived" if finding.waived else finding.severity


def closing(record: Record) -> str:
    """What follows the verdict."""
    errors = sum(finding.severity == "error" for finding in record.findings)
    reasons = count(errors, "error") if record.verdict == "failed" else "; ".join(record.gaps())
    upload = f"Uploaded {', '.join(record.uploaded)}." if record.uploaded else "Nothing was uploaded."
    if any(finding.stage == "upload" for finding in record.findings):
        upload = "The upload did not finish."
    return f"{reasons or 'all six stages'}. {upload}"


def show(record: Record, folder: Path | None, stream: TextIO) -> None:
    write(_summary(record, folder), stream)


def _summary(record: Record, folder: Path | None) -> Iterator[Line]:
    yield from finding_lines(record.findings, name_wheels=len(record.files) > 1)
    yield "", ""
    yield from (stage_line(stage) for stage in record.stages)
    yield "", ""
    for gpu in record.gpus:
        shared = f", shared: {', '.join(gpu.shared)}" if gpu.shared else ""
        yield (
            "",
            f"GPU     {gpu.model}, {gpu.architecture}, driver {gpu.driver}, {size(gpu.free_memory)} free{shared}",
        )
    for file in record.files:
        yield "", f"file    {file.name}, {size(file.size)}, sha256 {file.sha256}"
        for library, support in list(file.gpu_support.items())[:3]:
            levels = {level: [arch for arch in support if support[arch] == level] for level in support.values()}
            yield (
                "",
                f"        {library}: "
                + "; ".join(f"{level} {join_truncated(archs)}" for level, archs in levels.items()),
            )
    if folder:
        yield "", f"report  {short_path(folder / 'report.html')}"
    yield record.verdict.upper(), f" ({record.variant}): {closing(record)}"


def finding_lines(findings: list[Finding], *, name_wheels: bool) -> Iterator[Line]:
    seen: Counter[tuple[str, str]] = Counter()
    for finding in by_urgency(findings):
        seen[label(finding), finding.rule] += 1
        if seen[label(finding), finding.rule] > _SHOWN_PER_RULE:
            continue
        wheel = f" in {finding.wheel}" if name_wheels and finding.wheel not in ("", finding.where) else ""
        yield "", ""
        yield label(finding), f" [{finding.rule}] {finding.where}{wheel}"
        yield "", f"  {finding.message}"
        if finding.severity != "note":
            detail = finding.detail if seen[label(finding), finding.rule] <= _DETAILED_PER_RULE else ""
            yield from (("", f"  | {line}") for line in last_lines(detail, 45).splitlines())
            yield "", f"  fix: {finding.hint}"
        elif finding.waived:
            yield "", f"  reason: {finding.waived}"
    for (word, rule), number in seen.items():
        if number > _SHOWN_PER_RULE:
            yield "", ""
            yield word, f" [{rule}] {number - _SHOWN_PER_RULE} more are in report.json"
