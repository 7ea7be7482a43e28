"""Reports to GitHub Actions: annotations on the run, and a job summary in Markdown."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from wheel_check.reports.wording import GRID_HEAD, by_severity, conclusion, grid_rows, label, log_path, place, subject
from wheel_check.run.record import Record, count_outcomes
from wheel_check.util.text import printable, size

_MOST_ROWS = 50


def show(record: Record, stream: TextIO) -> None:
    """Print an annotation for each error and warning, and add the summary to the job's page."""
    for finding in by_severity(record.findings)[:_MOST_ROWS]:
        if finding.severity != "note":
            title = _command_text(finding.rule).replace(":", "%3A").replace(",", "%2C")
            lines = [f"{place(finding)}: {finding.message}", finding.hint, log_path(finding), finding.repeat]
            text = _command_text("\n".join(filter(None, lines)))
            print(f"::{finding.severity} title={title}::{text}", file=stream, flush=True)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(markdown(record))


def markdown(record: Record) -> str:
    """Return the job summary."""
    parts = [f"## wheel-check {_text(subject(record))}: {record.verdict}", _text(conclusion(record))]
    if record.cells:
        parts.append(_table(GRID_HEAD, grid_rows(record)))
        parts.append(f"Tests of all cells: {count_outcomes(record.tests) or 'none'}.")
    stages = [(stage.name, stage.status, f"{stage.seconds:.1f} s", stage.summary) for stage in record.stages]
    findings = [(label(f), f.rule, place(f), f.message, f.waived or f.hint) for f in by_severity(record.findings)]
    files = [(file.name, size(file.size), file.sha256) for file in record.files]
    for head, rows in (
        (("Stage", "Status", "Time", "Result"), [] if record.cells else stages),
        (("Severity", "Rule", "Where", "What", "Remedy or waiver"), findings),
        (("File", "Size", "sha256"), files),
    ):
        if rows:
            parts.append(_table(head, rows[:_MOST_ROWS]))
        if len(rows) > _MOST_ROWS:
            parts.append(f"{len(rows) - _MOST_ROWS} more are in report.json.")
    if commands := list(dict.fromkeys(finding.repeat for finding in record.findings if finding.repeat)):
        lines = printable("\n".join(commands[:_MOST_ROWS])).splitlines()
        parts += ["To repeat the failures:", "\n".join(f"    {line}" for line in lines)]  # as code, it stays text
    return "\n\n".join(parts) + "\n\n"


def _table(head: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join([_row(head), "|---" * len(head) + "|", *map(_row, rows)])


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_text, cells)) + " |"


def _text(text: str) -> str:
    one_line = " ".join(printable(text).split())[:1000]
    return re.sub(r"[\\`*_\[\]<>|&!#~$@:]", lambda found: f"&#{ord(found[0])};", one_line)


def _command_text(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A").replace("##[", "## [")
