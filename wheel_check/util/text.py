"""Helpers for the text of messages, and for the patterns that users write."""

import re
import shlex
import signal
from collections.abc import Iterable
from functools import cache

# Colour codes, then whatever else could control a terminal or is not allowed in XML.
_UNPRINTABLE = re.compile(
    r"\x1b\[[0-9;]*[mK]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Return the text without colour codes, and with control characters escaped."""
    return _UNPRINTABLE.sub(lambda found: "" if len(found[0]) > 1 else ascii(found[0])[1:-1], text)


def join_truncated(items: Iterable[str], most: int = 5) -> str:
    """Join the first items with commas, and say how many more there are."""
    names = list(items)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 test" or "2 tests"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size(amount: float) -> str:
    """Return a number of bytes in a readable unit."""
    for unit, factor in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if amount >= factor:
            return f"{amount / factor:.1f} {unit}"
    return f"{amount:.0f} B"


def duration(seconds: float) -> str:
    """Return a rough time, such as "40 s", "3 min" or "2.5 h"."""
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def command_line(words: Iterable[str]) -> str:
    """Return a command to paste into a shell. Backslashes stand outside quotes, where fish reads them as sh does."""
    return shlex.join(words).replace("\\", r"'\\'")


def last_lines(text: str, most: int = 20) -> str:
    """Return the last lines of a text, each cut to a readable length."""
    return "\n".join(line[:400] for line in text.strip("\n").splitlines()[-most:])


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """Return " (did you mean ...?)" with the nearest known word, or "" if none is near."""
    import difflib

    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" (did you mean '{nearest[0]}'?)" if nearest else ""


def describe_exit(status: int) -> str:
    """Return how a process ended, such as "was killed by SIGSEGV", given its return code."""
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name}" + (" (out of memory?)" if status == -signal.SIGKILL else "")


def matches(pattern: str, text: str) -> bool:
    """Return whether the text matches a pattern. Only `*` and `?` are special, since test ids hold brackets."""
    return _expression(pattern, "").fullmatch(text) is not None


def covers(pattern: str, test: str) -> bool:
    """Return whether a pattern covers a test id. As in pytest, a folder, file or class covers all that is in it."""
    return covering_expression(pattern).fullmatch(test) is not None


def scopes_of(test: str) -> list[str]:
    """Return a test's id, and the ids of its function, classes, file and folders, up to "."."""
    file, _, name = test.partition("::")
    names, folders = name.partition("[")[0].split("::"), file.split("/")
    inner = ["::".join([file, *names[:depth]]) for depth in range(len(names) + 1)]
    return [test, *inner, *("/".join(folders[:depth]) or "." for depth in range(len(folders)))]


def covering_expression(pattern: str) -> re.Pattern[str]:
    """Return the regular expression for the test ids that a pattern covers."""
    return _expression(pattern.rstrip("/"), r"(?:(?:::|\[|/).*)?")


@cache
def _expression(pattern: str, rest: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".") + rest, re.DOTALL)
