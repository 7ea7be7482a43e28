"""Hands batches to the jobs until every test has an outcome, or there is no point in going on."""

import itertools
import os
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from wheel_check.stages.test import rules
from wheel_check.stages.test.attempt import Attempt, Batch
from wheel_check.stages.test.launcher import Launcher
from wheel_check.stages.test.state import State
from wheel_check.stages.test.worker import Event, Worker
from wheel_check.util.log import Log
from wheel_check.util.process import check_cancelled
from wheel_check.util.threads import pool

MOST_DEATHS = 10


class Scheduler:
    def __init__(self, state: State, orders: Event, logs: list[Path], scratch: Path) -> None:
        self._state, self._orders, self._logs, self._scratch = state, orders, logs, scratch
        settings = state.settings
        self._deadline = time.monotonic() + settings.session_timeout
        self._forks = settings.isolation != "session"
        self._first = Batch("list" if self._forks else "run" if settings.jobs == 1 else "collect")
        self._is_split = (
            self._first.task != "run" or bool(state.shard) or any(o.env or o.retries for o in settings.override)
        )
        self._queue = deque([self._first])
        self._busy = 0
        self._numbers = itertools.count()

    def run(self, launchers: list[Launcher]) -> None:
        state = self._state
        with pool(len(launchers)) as threads:
            for job in [threads.submit(self._job, *pair) for pair in zip(launchers, self._logs, strict=True)]:
                job.result()
        for batch in self._queue:
            for name in (batch.files or {}).values() if batch.tests is None else ():
                state.results.settle_file(name, "not-run")
        if self._queue:
            state.findings.append(rules.STOPPED.at("pytest", f"the run was stopped early: {self._reason_to_stop()}"))
        elif state.splits_coverage and self._is_split and state.shard:
            state.findings.append(
                rules.COVERAGE.at("pytest", "one shard cannot reach a coverage threshold, so none applied")
            )
        elif state.splits_coverage and self._is_split:
            self._attempt(Batch("total coverage", {}, [], afresh=True), launchers[0], self._logs[0])

    def _job(self, launcher: Launcher, log: Path) -> None:
        state = self._state
        with ExitStack() as held:
            if self._forks:
                timeout = min(max(state.settings.timeout, 60), state.settings.session_timeout)
                launcher.start_fork_server(held, log, timeout, state.refuse_fork)
            while batch := self._take():
                following: list[Batch] = []
                try:
                    following = self._attempt(batch, launcher, log)
                finally:
                    with state.lock:
                        self._queue.extendleft(reversed(following))
                        self._busy -= 1
                        state.lock.notify_all()

    def _take(self) -> Batch | None:
        with self._state.lock:
            while not self._queue and self._busy:
                check_cancelled()
                self._state.lock.wait(0.1)
            if not self._queue or self._reason_to_stop():
                return None
            self._busy += 1
            return self._queue.popleft()

    def _reason_to_stop(self) -> str:
        state = self._state
        if time.monotonic() > self._deadline:
            return f"test.session-timeout is {state.settings.session_timeout:g} s"
        if state.deaths >= MOST_DEATHS:
            return f"{state.deaths} processes in a row crashed or hung"
        return f"--maxfail is {state.maxfail}" if 0 < state.maxfail <= state.failures else ""

    def _attempt(self, batch: Batch, launcher: Launcher, log_path: Path) -> list[Batch]:
        state, variables = self._state, dict(batch.variables)
        is_whole = batch is self._first and not self._is_split
        coverage = "whole" if is_whole else "total" if batch.task == "total coverage" else "part"
        if not is_whole:
            suffix = f".{next(self._numbers)}" if coverage == "part" else ""
            variables["COVERAGE_FILE"] = str(self._scratch / f"coverage{suffix}")
        orders = self._orders | {
            "supervisor": os.getpid(),
            "files": None if batch.files is None else list(batch.files),
            "ignored": batch.ignored,
            "list_files": batch.task == "list",
            "coverage": coverage,
        }
        worker = Worker(state.settings.timeout, self._deadline)
        attempt = Attempt(state, batch, worker)
        with Log(log_path) as log:
            worker.watch(
                log, lambda line: launcher.start(log, line, variables, afresh=batch.afresh), orders, attempt.handle
            )
        with state.lock:
            return attempt.conclude()
