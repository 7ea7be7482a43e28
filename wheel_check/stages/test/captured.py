"""Turns the output that pytest captured from a failed test into text of bounded size."""

import re

from wheel_check.run.record import FAILURES, TestResult, safe_text
from wheel_check.stages.test.events import Sections
from wheel_check.util.text import count

MOST_CHARACTERS = 8000  # of one test's output, without the titles
MOST_IN_FULL = 100  # later failures keep only the lines of `excerpt`
_TITLE = re.compile(r"(?m)^(--- Captured .* ---)\n")


def as_text(sections: Sections) -> str:
    """Return the end of each section under its title. Secrets are masked first, since half of one is not found."""
    parts = []
    for title, raw in sections:
        text, share = safe_text(raw).strip("\n"), MOST_CHARACTERS // len(sections)
        if len(text) > share:
            end = text[-share:]
            text = "[the start is left out]\n" + (end.partition("\n")[2] or end)
        parts.append(f"--- {safe_text(title)} ---\n{text}")
    return "\n".join(parts)


def excerpt(output: str, lines_each: int = 15) -> str:
    """Return the last lines of each section of a text from `as_text`."""
    shown = []
    for part in filter(None, _TITLE.split(output)):
        lines = part.splitlines()
        if len(lines) > lines_each:
            shown.append(f"[{count(len(lines) - lines_each, 'earlier line')} left out]")
        shown += (line if len(line) <= 400 else f"{line[:200]} [...] {line[-200:]}" for line in lines[-lines_each:])
    return "\n".join(shown)


def limit_total(results: list[TestResult]) -> None:
    """Shorten the output of all but the first failures, so that a suite in which everything fails stays readable."""
    for result in [result for result in results if result.outcome in FAILURES][MOST_IN_FULL:]:
        result.output = excerpt(result.output, 3)
