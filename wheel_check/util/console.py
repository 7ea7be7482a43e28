"""Writes lines to the terminal: coloured on a screen, plain when piped, and always with secrets masked."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from wheel_check.util.secrets import redact
from wheel_check.util.text import printable

Line = tuple[str, str]  # a word to highlight, and the rest of the line
_STYLES = {
    **dict.fromkeys(("passed", "PASSED"), "bold green"),
    **dict.fromkeys(("failed", "FAILED", "missing", "error", "error:"), "bold red"),
    **dict.fromkeys(("warning", "incomplete", "INCOMPLETE", "waived"), "bold yellow"),
    **dict.fromkeys(("note", "not-run"), "dim"),
}


def write(lines: Iterable[Line], stream: TextIO) -> None:
    """Write lines that each start with a highlighted word."""
    encoding = stream.encoding or "utf-8"
    for word, rest in lines:
        rest = _escape_ci_commands(printable(redact(rest)))
        if word and stream.isatty():
            from rich.console import Console
            from rich.text import Text

            Console(file=stream, soft_wrap=True).print(Text.assemble((word, _STYLES.get(word, "bold")), rest))
        else:
            print((word + rest).encode(encoding, "replace").decode(encoding), file=stream)
    stream.flush()


def print_status(text: str) -> None:
    """Write one plain line to standard error."""
    write([("", text)], sys.stderr)


def print_error(message: str, hint: str = "") -> None:
    """Write an error message to standard error, with its hint on the next line."""
    write([("error:", f" {message}")], sys.stderr)
    if hint:
        print_status(f"  {hint}")


def short_path(path: Path) -> str:
    """Return a path for a message: relative if it is below the working folder."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _escape_ci_commands(text: str) -> str:
    """Break up `::` at the start of a line and `##[`, which CI runners would execute as commands."""
    return re.sub(r"(?m)^(\s*)::", r"\1| ::", text).replace("##[", "## [").replace("##vso[", "## vso[")
