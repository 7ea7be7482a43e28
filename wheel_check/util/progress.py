"""Shows what is going on, on standard error: a live line on a screen, or a heartbeat in a log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from wheel_check.util import console
from wheel_check.util.follow import following
from wheel_check.util.log import read_tail
from wheel_check.util.secrets import redact
from wheel_check.util.text import printable
from wheel_check.util.threads import repeating

HEARTBEAT = 30.0
COUNTS_INTERVAL = 10.0  # a log gets a line this often while the counts change
_NOTICEABLE = 0.5  # seconds
_STAGE_ITSELF = 0  # the key of the activity that belongs to no worker


class Progress:
    """Tracks the current step and its activities. Use it as a context manager, which runs the heartbeat.

    With `verbose`, the tools' output is printed too, so a screen gets lines as a log does.
    """

    def __init__(self, *, verbose: bool = False) -> None:
        self._is_verbose = verbose
        self._has_live_line = sys.stderr.isatty() and not verbose
        self._counts = ""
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
        self.close()

    def close(self) -> None:
        """End the heartbeat."""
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
            if self._has_live_line:
                stack.enter_context(self._spinner())
            self.doing(activity)
            yield

    @contextmanager
    def streaming(self, folder: Path, *patterns: str) -> Iterator[None]:
        """Under -v, print what is added to these logs during the block."""
        with ExitStack() as stack:
            if self._is_verbose:
                stack.enter_context(following(folder, patterns))
            yield

    def set_counts(self, counts: str) -> None:
        """Say how far the current activity has come."""
        self._counts = counts

    def doing(self, activity: str) -> None:
        """Start an activity that is worth a line in a log."""
        self._activities = {_STAGE_ITSELF: (activity, time.monotonic())}
        if not self._has_live_line:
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
        shown = ""
        while not self._has_live_line and not self._ended.wait(min(_NOTICEABLE, HEARTBEAT / 2)):
            has_new_counts = self._counts not in ("", shown)
            interval = min(COUNTS_INTERVAL, HEARTBEAT) if has_new_counts else HEARTBEAT
            if time.monotonic() - self._last_line_at >= interval:
                shown = self._counts
                self.say("; ".join(filter(None, [shown, f"still at {self._status()}"])))

    @contextmanager
    def _spinner(self) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots")

        def frame() -> Spinner:
            status = "; ".join(filter(None, [self._counts, self._status()]))
            spinner.update(text=Text(f"{self._step}: {printable(redact(status))}"))
            return spinner

        with Live(console=Console(stderr=True), get_renderable=frame, transient=True, redirect_stdout=False):
            yield


@contextmanager
def counting(progress: Progress, describe: Callable[[], str]) -> Iterator[None]:
    """Keep the counts current during the block. `describe` returns them, and is called on another thread."""

    def update() -> None:
        with suppress(OSError):  # a file that it reads may be gone
            progress.set_counts(describe())

    with repeating(update, _NOTICEABLE, at_end=lambda: progress.set_counts("")):
        yield


@contextmanager
def if_slow(progress: Progress, activity: str) -> Iterator[None]:
    """Show an activity that is usually too quick to mention, once it has taken noticeable time."""

    def show() -> None:
        progress.worker_doing(activity, id(timer))
        progress.say(activity)

    timer = threading.Timer(_NOTICEABLE, show)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        progress.worker_doing("", id(timer))
