"""Says what is going on, on standard error: a live line on a screen, a heartbeat in a log."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from wheel_check.log import read_tail
from wheel_check.record import Stage
from wheel_check.reports import terminal
from wheel_check.secrets import redact
from wheel_check.text import printable

HEARTBEAT = 30.0


class Progress:
    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._folds = os.environ.get("GITHUB_ACTIONS") == "true"
        self._stage = ""
        self._spoke = time.monotonic()
        self._activities = {0: ("", self._spoke)}  # the stage's own, and each worker's
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._heart.join()

    @contextmanager
    def stage(self, stage: Stage, logs: Path) -> Iterator[None]:
        with self.step(stage.name, "started"):
            yield
            for log in sorted(logs.glob(f"{stage.name}*.log")) if self._folds else ():
                terminal.write((("", f"| {line}") for line in read_tail(log).splitlines()), sys.stderr)
        self._say(f"{stage.status} in {stage.seconds:.1f} s")

    @contextmanager
    def step(self, name: str, activity: str) -> Iterator[None]:
        self._stage = name
        with ExitStack() as stack:
            if self._folds:
                print(f"::group::{name}", file=sys.stderr, flush=True)
                stack.callback(print, "::endgroup::", file=sys.stderr, flush=True)
            if self._is_live:
                stack.enter_context(self._spinner())
            self.doing(activity)
            yield

    def doing(self, activity: str) -> None:
        """A step that is worth a line in a log."""
        self._activities = {0: (activity, time.monotonic())}
        if not self._is_live:
            self._say(activity)

    def at(self, activity: str, worker: int) -> None:
        """One of a worker's many small steps, which a log shows only in the heartbeat. Empty when it has ended."""
        self._activities.pop(worker, None)
        if activity:
            self._activities[worker] = activity, time.monotonic()

    def _status(self) -> str:
        own, *workers = list(self._activities.values())
        activity, since = workers[0] if workers else own  # the one that has lasted longest
        return f"{activity} ({time.monotonic() - since:.0f} s)"

    def _say(self, text: str) -> None:
        self._spoke = time.monotonic()
        terminal.write([("", f"[{self._stage}] {text}" if self._stage else text)], sys.stderr)

    def _beat(self) -> None:
        while not self._is_live and not self._ended.wait(self._spoke + HEARTBEAT - time.monotonic()):
            if time.monotonic() >= self._spoke + HEARTBEAT:
                self._say(f"still at {self._status()}")

    @contextmanager
    def _spinner(self) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots")

        def frame() -> Spinner:
            spinner.update(text=Text(f"{self._stage}: {printable(redact(self._status()))}"))
            return spinner

        console = Console(stderr=True)
        with Live(console=console, get_renderable=frame, transient=True, redirect_stdout=False):
            yield
