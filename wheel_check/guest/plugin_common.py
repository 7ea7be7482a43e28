"""What the parts of the pytest plugin share."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .channel import channel
from .runtimes import loaded_runtime

Wrapper = Generator[None, Any, None]
POSITION = pytest.StashKey[int]()  # of a test in the supervisor's selection
HAS_RETRY = pytest.StashKey[bool]()  # the supervisor will run the test again if it fails
_LONGEST_DETAIL = 8000
_LONGEST_MESSAGE = 500
_LONGEST_SECTION = 1 << 16  # the supervisor masks secrets, and then keeps much less


class GpuMonitor:
    """Watches this process's GPU context."""

    def __init__(self, *, is_expected: bool) -> None:
        self.is_expected = is_expected
        self._reported: set[bool] = set()

    def check(self, *, in_test: bool) -> str:
        """Report the first context. Return the error that has made it unusable, or ""."""
        runtime = loaded_runtime()
        if not runtime:
            return ""
        if in_test not in self._reported and runtime.has_context():
            self._reported.add(in_test)
            channel().send("GpuContext", in_test=in_test)
        return runtime.sticky_error()


def switch_xdist_off(config: pytest.Config) -> None:
    """Make the tests run in this process, whatever -n says."""
    if hasattr(config.option, "numprocesses"):
        vars(config.option).update(numprocesses=0, dist="no", distload=False, tx=[])


def summarize(report: Any) -> tuple[str, str]:
    """Return the text of a pytest report: in one line, and in full."""
    if hasattr(report, "wasxfail") and not report.failed:
        return str(report.wasxfail), ""
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).removeprefix("Skipped: ")[:_LONGEST_MESSAGE], ""
    text = report.longreprtext
    if len(text) > _LONGEST_DETAIL:  # in whole lines, since half of a secret would not be masked
        text = text[-_LONGEST_DETAIL:].partition("\n")[2] or text[-_LONGEST_DETAIL:]
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    if crash := getattr(report.longrepr, "reprcrash", None):
        message = crash.message
    elif errors:
        message = errors[-1]
    else:
        message = text.strip().rpartition("\n")[2]
    return message.strip().partition("\n")[0][:_LONGEST_MESSAGE], text


def captured_output(report: Any) -> list[tuple[str, str]]:
    """Return the title and the end of each section of a report, such as "Captured stdout call"."""
    return [(str(title), str(text)[-_LONGEST_SECTION:]) for title, text in report.sections]
