"""Shows log files while they are written, for -v."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wheel_check.util import console
from wheel_check.util.threads import repeating

_INTERVAL = 0.05
_LONGEST_LINE = 20_000  # the log has the rest


@contextmanager
def following(folder: Path, patterns: Sequence[str]) -> Iterator[None]:
    """Print the lines that are added to these logs during the block, each after the name of its log.

    Secrets in the logs are masked already. And since this reads files, a slow terminal does not hold up a test.
    """

    def logs() -> list[Path]:
        return sorted(log for pattern in patterns for log in folder.glob(pattern))

    positions = {log: log.stat().st_size for log in logs()}

    def show_new_lines(*, is_last: bool) -> None:
        for log in logs():
            with suppress(OSError), log.open("rb") as file:
                if log.stat().st_size < positions.setdefault(log, 0):  # a new run has replaced it
                    positions[log] = 0
                file.seek(positions[log])
                for line in file:
                    if not is_last and not line.endswith(b"\n"):
                        break
                    positions[log] += len(line)
                    console.write((("", f"{log.stem} | {_shortened(part)}") for part in line.splitlines()), sys.stderr)

    with repeating(lambda: show_new_lines(is_last=False), _INTERVAL, at_end=lambda: show_new_lines(is_last=True)):
        yield


def _shortened(line: bytes) -> str:
    return line[:_LONGEST_LINE].decode(errors="replace") + (" [...]" if len(line) > _LONGEST_LINE else "")
