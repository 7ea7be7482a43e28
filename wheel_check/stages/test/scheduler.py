"""Gives batches to the jobs until every test has an outcome, or the run must stop."""

import itertools
import os
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from wheel_check.guest.channel import Orders, Selection
from wheel_check.stages.test import rules
from wheel_check.stages.test.attempt import Attempt
from wheel_check.stages.test.batch import Batch
from wheel_check.stages.test.events import Event
from wheel_check.stages.test.launcher import Launcher
from wheel_check.stages.test.state import State
from wheel_check.stages.test.worker import Worker
from wheel_check.util.log import Log
from wheel_check.util.process import Cancelled, check_cancelled
from wheel_check.util.threads import pool

MOST_DEATHS = 10


class Scheduler:
    """Runs one wheel's tests, with one thread and one log for each job."""

    def __init__(self, state: State, logs: list[Path], scratch: Path, *, uses_gpu: bool) -> None:
        self._state, self._logs, self._scratch, self._uses_gpu = state, logs, scratch, uses_gpu
        settings = state.settings
        self._deadline = time.monotonic() + settings.session_timeout
        self._uses_forks = settings.isolation != "session"
        if self._uses_forks:
            self._first = Batch("list")
        else:
            self._first = Batch("run" if state.jobs == 1 else "collect")
        overrides_need_processes = any(override.env or override.retries for override in settings.override)
        self._is_split = self._first.task != "run" or bool(state.shard or state.last_failed) or overrides_need_processes
        self._queue = deque([self._first])
        self._busy_jobs = 0
        self._coverage_numbers = itertools.count()

    def run(self, launchers: list[Launcher]) -> None:
        """Run the tests, with one launcher for each job. The results go into the state."""
        state = self._state
        with pool(len(launchers)) as threads:
            jobs = [threads.submit(self._job, *pair) for pair in zip(launchers, self._logs, strict=True)]
            for job in jobs:
                job.result()
        if self._queue:
            self._record_stop()
        elif state.measures_coverage and state.shard:
            message = "one shard cannot reach a coverage threshold, so none applied"
            state.findings.append(rules.COVERAGE.at("pytest", message))
        elif state.measures_coverage and self._is_split and not state.last_failed:
            self._attempt(Batch("total coverage", {}, [], no_fork=True), launchers[0], self._logs[0])

    def _record_stop(self) -> None:
        for batch in self._queue:
            if batch.files and batch.tests is None:
                for name in batch.files.values():
                    self._state.results.add_file(name, "not-run")
        self._state.findings.append(rules.STOPPED.at("pytest", f"the run was stopped early: {self._reason_to_stop()}"))

    def _job(self, launcher: Launcher, log: Path) -> None:
        state = self._state
        with ExitStack() as stack:
            if self._uses_forks:
                timeout = min(max(state.settings.timeout, 60), state.settings.session_timeout)
                if reason := launcher.start_fork_server(stack, log, timeout):
                    state.note_no_fork(reason)
            while batch := self._next_batch():
                later: list[Batch] = []
                try:
                    later = self._attempt(batch, launcher, log)
                finally:
                    with state.lock:
                        self._queue.extendleft(reversed(later))
                        self._busy_jobs -= 1
                        state.lock.notify_all()

    def _next_batch(self) -> Batch | None:
        """Wait for a batch. Return None if no more will come."""
        with self._state.lock:
            while True:
                while self._queue and not self._queue[0].is_needed:
                    self._queue.popleft()
                if self._queue or not self._busy_jobs:
                    break
                check_cancelled()
                self._state.lock.wait(0.1)
            if not self._queue or self._reason_to_stop():
                return None
            self._busy_jobs += 1
            return self._queue.popleft()

    def _reason_to_stop(self) -> str:
        state = self._state
        if time.monotonic() > self._deadline:
            return f"test.session-timeout is {state.settings.session_timeout:g} s"
        if state.deaths >= MOST_DEATHS:
            return f"{state.deaths} processes in a row crashed or hung"
        if state.has_reached_maxfail:
            return f"--maxfail is {state.maxfail}"
        return ""

    def _attempt(self, batch: Batch, launcher: Launcher, log_path: Path) -> list[Batch]:
        """Run one batch in one process, and return the work that is left."""
        state = self._state
        coverage, variables = self._coverage_of(batch)
        variables = batch.variables | variables
        orders: Orders = {
            "supervisor": os.getpid(),
            "gpu": self._uses_gpu,
            "files": None if batch.files is None else list(batch.files),
            "only_below": state.last_failed.paths if state.last_failed else None,
            "ignored": list(batch.ignored),
            "skipped": state.results.skip_patterns(),
            "list_files": batch.task == "list",
            "find_ties": batch.files is None and (batch.task == "collect" or bool(state.shard)),
            "asks_for_more": bool(batch.shared),
            "coverage": coverage,
        }
        worker = Worker(state.settings.timeout, self._deadline, asks_for_more=bool(batch.shared))
        attempt = Attempt(state, batch, worker, log_path)

        def handle(event: Event) -> Selection | None:
            with state.lock:
                return attempt.handle(event)

        try:
            with Log(log_path) as log:
                worker.watch(
                    lambda channel: launcher.start(log, channel, variables, no_fork=batch.no_fork), orders, handle
                )
        except Cancelled:
            with state.lock:
                attempt.interrupt()
            raise
        with state.lock:
            return attempt.conclude()

    def _coverage_of(self, batch: Batch) -> tuple[Literal["whole", "part", "total"], dict[str, str]]:
        """Return how much of the coverage this batch measures, and the variables that say where its data goes."""
        if batch is self._first and not self._is_split:
            return "whole", {}
        if batch.task == "total coverage":
            return "total", {"COVERAGE_FILE": str(self._scratch / "coverage")}
        return "part", {"COVERAGE_FILE": str(self._scratch / f"coverage.{next(self._coverage_numbers)}")}
