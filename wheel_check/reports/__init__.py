"""Views of the one record."""

import os
import sys
from pathlib import Path

from wheel_check.record import Record
from wheel_check.reports import terminal


def present(record: Record, folder: Path | None, *, as_json: bool) -> None:
    """End a command: the summary for people, the record for programs, and both for GitHub Actions."""
    stream = sys.stderr if as_json else sys.stdout
    terminal.show(record, folder, stream)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from wheel_check.reports import github

        github.publish(record, stream)
    if as_json:
        print(record.as_json().decode(), flush=True)
