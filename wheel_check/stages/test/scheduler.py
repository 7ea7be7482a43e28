"""Gives batches to the jobs until every test has an outcome, or the run must stop."""

import itertools
import os
import time
from collections import deque
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from wheel_check.guest.channel import Orders, Selection
from wheel_check.stages.test import rules
from wheel_check.stages.test.attempt import Attempt
from wheel_check.stages.test.batch import Batch
from wheel_check.stages.test.events import Event
from wheel_check.stages.test.launcher import Launcher
from wheel_check.stages.test.new_files import NewFiles
from wheel_check.stages.test.order import OrderCheck
from wheel_check.stages.test.state import State
from wheel_check.stages.test.worker import Worker
from wheel_check.util.files import scratch_folder
from wheel_check.util.log import Log
from wheel_check.util.process import Cancelled, check_cancelled
from wheel_check.util.threads import pool

MOST_DEATHS = 10


@dataclass
class _Queue:
    """The batches that wait for a job, and the state that gets their results."""

    state: State
    batches: deque[Batch]
    variables: dict[str, str] = field(default_factory=dict)
    busy_jobs: int = 0


class Scheduler:
    """Runs one wheel's tests, with one thread, one launcher and one log for each job."""

    def __init__(
        self, state: State, launchers: list[Launcher], logs: list[Path], scratch: Path, *, uses_gpu: bool
    ) -> None:
        self._state, self._scratch, self._uses_gpu = state, scratch, uses_gpu
        self._jobs = list(zip(launchers, logs, strict=True))
        settings = state.settings
        self._deadline = time.monotonic() + settings.session_timeout
        if settings.isolation != "session":
            self._first = Batch("list")
        else:  # a fork has torch's libraries loaded, so only a new process shows that the tests can be imported
            self._first = Batch("run" if state.jobs == 1 else "collect", no_fork=True)
        overrides_need_processes = any(override.env or override.retries for override in settings.override)
        self._is_split = self._first.task != "run" or bool(state.shard or state.last_failed) or overrides_need_processes
        self._coverage_numbers = itertools.count()
        self._fork_servers: dict[Launcher, Future[str]] = {}  # each gives the reason why it cannot be used, or ""

    def run(self, copy: Path) -> None:
        """Run the tests in this copy of the project. The results go into the state."""
        state, queue = self._state, _Queue(self._state, deque([self._first]))
        new_files = NewFiles(copy, self._scratch) if self._first.task == "collect" else None
        timeout = min(max(state.settings.timeout, 60), state.settings.session_timeout)
        with ExitStack() as stack, pool(len(self._jobs)) as threads:
            if self._first.task != "run":
                for launcher, log in self._jobs:
                    own = stack.enter_context(ExitStack())
                    self._fork_servers[launcher] = threads.submit(launcher.start_fork_server, own, log, timeout)
            self._work(queue)
            if new_files:
                self._check_order(queue, new_files)
            if queue.batches:
                self._record_stop(queue)
            elif state.measures_coverage and self._is_split and not state.last_failed:
                batches = [Batch("total coverage", {}, [])]
                while batches:  # it comes back if a fork cannot be used
                    batches = self._attempt(queue, batches[0], *self._jobs[0])

    def _check_order(self, queue: _Queue, new_files: NewFiles) -> None:
        """Check the failures in divided files, and go on with the tests that --maxfail stopped because of them."""

        def run_trial(trial: State, batches: list[Batch]) -> None:
            trial.progress.doing("checking whether failed tests depend on their order")
            with new_files.hidden(), scratch_folder() as temporary:
                self._work(_Queue(trial, deque(batches), {"TMPDIR": str(temporary)}))

        check = OrderCheck(self._state, run_trial)
        while True:
            queue.batches += check.run()
            if not queue.batches or self._reason_to_stop(self._state):
                return
            self._work(queue)

    def _record_stop(self, queue: _Queue) -> None:
        state = self._state
        for batch in queue.batches:
            if batch.files and batch.tests is None:
                for name in batch.files.values():
                    state.results.add_file(name, "not-run")
        state.findings.append(rules.STOPPED.at("pytest", f"the run was stopped early: {self._reason_to_stop(state)}"))

    def _work(self, queue: _Queue) -> None:
        with pool(len(self._jobs)) as threads:
            for job in [threads.submit(self._job, queue, *job) for job in self._jobs]:
                job.result()

    def _job(self, queue: _Queue, launcher: Launcher, log: Path) -> None:
        while batch := self._next_batch(queue):
            later: list[Batch] = []
            try:
                later = self._attempt(queue, batch, launcher, log)
            finally:
                with queue.state.lock:
                    queue.batches.extendleft(reversed(later))
                    queue.busy_jobs -= 1
                    queue.state.lock.notify_all()

    def _next_batch(self, queue: _Queue) -> Batch | None:
        """Wait for a batch. Return None if no more will come."""
        batches = queue.batches
        with queue.state.lock:
            while True:
                while batches and not batches[0].is_needed:
                    batches.popleft()
                if (batches and not batches[0].must_wait) or not queue.busy_jobs:
                    break
                check_cancelled()
                queue.state.lock.wait(0.1)
            if not batches or self._reason_to_stop(queue.state):
                return None
            queue.busy_jobs += 1
            return batches.popleft()

    def _reason_to_stop(self, state: State) -> str:
        if time.monotonic() > self._deadline:
            return f"test.session-timeout is {state.settings.session_timeout:g} s"
        if state.deaths >= MOST_DEATHS:
            return f"{state.deaths} processes in a row crashed or hung"
        if state.has_reached_maxfail:
            return f"--maxfail is {state.maxfail}"
        return ""

    def _attempt(self, queue: _Queue, batch: Batch, launcher: Launcher, log_path: Path) -> list[Batch]:
        """Run one batch in one process, and return the work that is left."""
        state = queue.state
        if not batch.no_fork and launcher in self._fork_servers and (reason := self._fork_servers[launcher].result()):
            with state.lock:
                state.note_no_fork(reason)
        coverage, variables = self._coverage_of(batch)
        variables = queue.variables | batch.variables | variables
        orders: Orders = {
            "supervisor": os.getpid(),
            "gpu": self._uses_gpu,
            "kernels_without_torch": state.has_kernels_without_torch,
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

    def _coverage_of(self, batch: Batch) -> tuple[Literal["whole", "part", "total", "shard"], dict[str, str]]:
        """Return how much of the coverage this batch measures, and the variables that say where its data goes."""
        if batch is self._first and not self._is_split:
            return "whole", {}
        if batch.task == "total coverage":
            return "shard" if self._state.shard else "total", {"COVERAGE_FILE": str(self._scratch / "coverage")}
        return "part", {"COVERAGE_FILE": str(self._scratch / f"coverage.{next(self._coverage_numbers)}")}
