"""Says how far the running tests have come."""

import time
from collections import Counter

from wheel_check.run.record import FAILURES
from wheel_check.stages.test.state import State
from wheel_check.util.text import count, duration


def describe_progress(state: State) -> str:
    """Return a text such as "120 of 2166 tests, 2 failed, about 3 min left", or "" before the first test."""
    if not state.first_start:
        return ""
    entries = list(state.results.entries)
    outcomes = Counter(entry.result.outcome for entry in entries)
    total, pending = len(entries), outcomes["not-run"]
    if state.collected_files < state.listed_files:  # each process collects one file, so the total is an estimate
        total = max(total + 1, round(total * state.listed_files / max(1, state.collected_files)))
    done = len(entries) - pending
    parts = [f"{done} of {'about ' if total > len(entries) else ''}{count(total, 'test')}"]
    if failed := sum(outcomes[outcome] for outcome in FAILURES):
        parts.append(f"{failed} failed")
    if (executed := sum(entry.attempts > 0 for entry in entries)) and done < total:
        parts.append(f"about {duration((time.monotonic() - state.first_start) / executed * (total - done))} left")
    return ", ".join(parts)
