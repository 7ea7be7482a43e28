"""Shows what is going on, on standard error: a live line on a screen, or a heartbeat in a log."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from wheel_check.util import console
from wheel_check.util.log import read_tail
from wheel_check.util.secrets import redact
from wheel_check.util.text import printable

HEARTBEAT = 30.0
_STAGE_ITSELF = 0  # the key of the activity that belongs to no worker


class Progress:
    """Tracks the current step and its activities. Use it as a context manager, which runs the heartbeat."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._in_github = os.environ.get("GITHUB_ACTIONS") == "true"
        self._step = ""
        self._last_line_at = time.monotonic()
        self._activities = {_STAGE_ITSELF: ("", self._last_line_at)}
        self._ended = threading.Event()
        self._heartbeat = threading.Thread(target=self._send_heartbeats, daemon=True)

    def __enter__(self) -> Self:
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._heartbeat.join()

    @contextmanager
    def step(self, name: str, activity: str) -> Iterator[None]:
        """Show a step, such as a stage, for the length of the block. GitHub Actions folds its lines into a group."""
        self._step = name
        with ExitStack() as stack:
            if self._in_github:
                print(f"::group::{name}", file=sys.stderr, flush=True)
                stack.callback(print, "::endgroup::", file=sys.stderr, flush=True)
            if self._is_terminal:
                stack.enter_context(self._spinner())
            self.doing(activity)
            yield

    def doing(self, activity: str) -> None:
        """Start an activity that is worth a line in a log."""
        self._activities = {_STAGE_ITSELF: (activity, time.monotonic())}
        if not self._is_terminal:
            self.say(activity)

    def worker_doing(self, activity: str, worker: int) -> None:
        """Start one of a worker's many small activities, which a log shows only in the heartbeat. "" ends it."""
        self._activities.pop(worker, None)
        if activity:
            self._activities[worker] = activity, time.monotonic()

    def say(self, text: str) -> None:
        """Write a line that starts with the name of the current step."""
        self._last_line_at = time.monotonic()
        console.print_status(f"[{self._step}] {text}" if self._step else text)

    def show_logs(self, logs: Iterable[Path]) -> None:
        """Write the end of each log, but only in GitHub Actions, where the lines are folded away."""
        if self._in_github:
            for log in sorted(logs):
                console.write((("", f"| {line}") for line in read_tail(log).splitlines()), sys.stderr)

    def _status(self) -> str:
        own, *workers = list(self._activities.values())
        activity, since = workers[0] if workers else own  # the one that has lasted longest
        return f"{activity} ({time.monotonic() - since:.0f} s)"

    def _send_heartbeats(self) -> None:
        if self._is_terminal:
            return
        while not self._ended.wait(self._last_line_at + HEARTBEAT - time.monotonic()):
            if time.monotonic() >= self._last_line_at + HEARTBEAT:
                self.say(f"still at {self._status()}")

    @contextmanager
    def _spinner(self) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots")

        def frame() -> Spinner:
            spinner.update(text=Text(f"{self._step}: {printable(redact(self._status()))}"))
            return spinner

        with Live(console=Console(stderr=True), get_renderable=frame, transient=True, redirect_stdout=False):
            yield
