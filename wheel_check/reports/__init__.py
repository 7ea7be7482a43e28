"""The reports that are made from a record: terminal, GitHub Actions, JUnit and HTML."""

import os
import sys
from pathlib import Path

from wheel_check.reports import github, html, junit, terminal
from wheel_check.run.folder import HTML, JUNIT, Folder
from wheel_check.run.record import Record


def save(record: Record, folder: Folder) -> None:
    """Write the record and its JUnit and HTML reports into the run folder."""
    folder.save(record)
    folder.write(JUNIT, junit.render(record).encode())
    folder.write(HTML, html.render(record).encode())


def show_cell(record: Record, folder: Path) -> None:
    """Print the summary of one cell of several, as soon as it has ended."""
    terminal.show(record, folder, sys.stderr)


def show(record: Record, folder: Path | None, *, as_json: bool, rows_only: bool = False) -> None:
    """Print the summary at the end of a command. With `as_json`, standard output gets only the record.

    `rows_only` leaves out the findings and files of a report of several cells, because `show_cell` has printed them.
    """
    stream = sys.stderr if as_json else sys.stdout
    terminal.show(record, folder, stream, rows_only=rows_only)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        github.show(record, stream)
    if as_json:
        print(record.as_json().decode(), flush=True)
