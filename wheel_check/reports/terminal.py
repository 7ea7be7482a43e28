"""Prints the summary of a record on the terminal."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from wheel_check.reports.wording import GRID_HEAD, by_severity, conclusion, grid_rows, label, log_path, place, subject
from wheel_check.run.findings import Finding
from wheel_check.run.folder import HTML
from wheel_check.run.record import Record, count_outcomes
from wheel_check.util.console import Line, short_path, write
from wheel_check.util.text import join_truncated, last_lines, size

_SHOWN_PER_RULE = 10
_DETAILED_PER_RULE = 3
_BLANK: Line = ("", "")


def show(record: Record, folder: Path | None, stream: TextIO, *, rows_only: bool = False) -> None:
    """Print the findings, the stages or the cells, the files and the verdict."""
    lines: list[Line] = []
    if not rows_only:
        lines += _finding_lines(record.findings, name_wheels=len(record.files) > 1 and not record.cells)
    lines += [_BLANK, *(_cell_lines(record) if record.cells else _stage_lines(record)), _BLANK]
    if not rows_only:
        lines += _gpu_and_file_lines(record)
    if folder:
        lines.append(("", f"report  {short_path(folder / HTML)}"))
    lines.append((record.verdict.upper(), f" ({subject(record)}): {conclusion(record)}"))
    write(lines, stream)


def _stage_lines(record: Record) -> Iterator[Line]:
    for stage in record.stages:
        seconds = "" if stage.status == "not-run" else f"{stage.seconds:6.1f} s"
        padding = " " * (8 - len(stage.status))
        yield stage.status, f"{padding}{stage.name:8}{seconds}  {stage.summary}".rstrip()


def _cell_lines(record: Record) -> Iterator[Line]:
    """Yield the grid. Each row starts with its verdict, which gets a colour."""
    rows = [
        [verdict, name, *rest] for name, verdict, *rest in ([word.lower() for word in GRID_HEAD], *grid_rows(record))
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
        yield row[0], line.removeprefix(row[0])
    if record.tests:
        yield from (_BLANK, ("", f"tests   {count_outcomes(record.tests)}"))


def _gpu_and_file_lines(record: Record) -> Iterator[Line]:
    for gpu in record.gpus:
        line = f"GPU     {gpu.model}, {gpu.architecture}, driver {gpu.driver}, {size(gpu.free_memory)} free"
        if gpu.shared:
            line += f", shared: {', '.join(gpu.shared)}"
        yield "", line
    for file in record.files:
        yield "", f"file    {file.name}, {size(file.size)}, sha256 {file.sha256}"
        for library, support in list(file.gpu_support.items())[:3]:
            archs_by_level: dict[str, list[str]] = {}
            for arch, level in support.items():
                archs_by_level.setdefault(level, []).append(arch)
            levels = "; ".join(f"{level} {join_truncated(archs)}" for level, archs in archs_by_level.items())
            yield "", f"        {library}: {levels}"


def _finding_lines(findings: list[Finding], *, name_wheels: bool) -> Iterator[Line]:
    seen: Counter[tuple[str, str]] = Counter()
    for finding in by_severity(findings):
        kind = label(finding), finding.rule
        seen[kind] += 1
        if seen[kind] > _SHOWN_PER_RULE:
            continue
        wheel = f" in {finding.wheel}" if name_wheels and finding.wheel not in ("", finding.where) else ""
        yield _BLANK
        yield label(finding), f" [{finding.rule}] {place(finding)}{wheel}"
        yield "", f"  {finding.message}"
        if finding.severity != "note":
            if seen[kind] <= _DETAILED_PER_RULE:
                yield from (("", f"  | {line}") for line in last_lines(finding.detail, 45).splitlines())
            output = finding.output if seen[kind] <= _DETAILED_PER_RULE else last_lines(finding.output, 4)
            yield from (("", f"  | {line}") for line in output.splitlines())
            yield "", f"  fix: {finding.hint}"
            if log := log_path(finding):
                yield "", f"  log: {log}"
            if finding.repeat:
                yield "", f"  repeat: {finding.repeat}"
        elif finding.waived:
            yield "", f"  reason: {finding.waived}"
    for (word, rule), number in seen.items():
        if number > _SHOWN_PER_RULE:
            yield _BLANK
            yield word, f" [{rule}] {number - _SHOWN_PER_RULE} more are in report.json"
