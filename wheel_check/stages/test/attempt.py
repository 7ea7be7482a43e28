"""Follows one batch through one pytest process: records its events, and works out what is left to do."""

import dataclasses
import time
from pathlib import Path
from typing import assert_never

from wheel_check.guest.channel import Selection
from wheel_check.run.record import FAILURES, Outcome
from wheel_check.stages.test import events, rules
from wheel_check.stages.test.batch import Batch
from wheel_check.stages.test.results import Entry
from wheel_check.stages.test.selection import choose, take_more
from wheel_check.stages.test.shared_tests import Taker
from wheel_check.stages.test.state import ProcessTests, State
from wheel_check.stages.test.worker import Worker
from wheel_check.util.text import describe_exit, join_truncated

# pytest's exit statuses
_OK, _TESTS_FAILED, _INTERRUPTED, _USAGE_ERROR, _NO_TESTS = 0, 1, 2, 4, 5


class Attempt:
    """One batch in one process. Call `handle` for each event, and then `conclude` or `interrupt`."""

    def __init__(self, state: State, batch: Batch, worker: Worker, log: Path) -> None:
        self._state, self._batch, self._worker, self._log = state, batch, worker, log
        self._later: list[Batch] = []
        self._selected: list[Entry] | None = None
        self._unfinished: dict[int, Entry] = {}  # by position in the selection
        self._taker: Taker | None = None
        self._running: int | None = None
        self._tests = ProcessTests()
        self._collecting = ""
        self._collected_paths: set[str] = set()
        self._announced_status: int | None = None
        self._has_exited = False
        self._has_failures = False  # one that gets a retry does not count, here or in pytest's status
        self._has_collection_errors = False
        self._has_gpu_error = False
        self._no_fork_reason = ""

    def handle(self, event: events.Event) -> Selection | None:
        """Record an event, and return the answer if the worker waits for one."""
        state, worker = self._state, self._worker
        match event:
            case events.Started():
                self._on_started(event.position)
            case events.Result():
                self._on_result(event)
            case events.WantsMore():
                return self._select(take_more(state, self._taker) if self._taker else [])
            case events.Configured():
                state.maxfail, state.root = event.maxfail, Path(event.root)
            case events.MeasuresCoverage():
                state.measures_coverage = True
            case events.Covered():
                state.suite.coverage = event.coverage
            case events.Collecting():
                self._collecting = event.path
                self._collected_paths.add(event.path)
                worker.enter("collection" if event.path else "start", event.id)
                self._show(f"collecting {event.id}")
            case events.NotCollected():
                self._has_collection_errors |= event.outcome == "error"
                if self._batch.tests is None or event.outcome == "error":
                    self._add_file(event.id, event.outcome, event.message, event.detail, event.output)
            case events.Collected():
                return self._on_collected(event)
            case events.GpuContext(in_test=True):
                state.suite.used_gpu = True
            case events.GpuContext():
                message = "by then there was a GPU context that no executed test had made"
                state.add_once(rules.GPU_AT_IMPORT.at(worker.subject or "pytest", message))
            case events.ForkUnusable():
                self._no_fork_reason = event.reason
            case events.Finishing():
                worker.enter("exit", worker.subject)
                self._show("waiting for pytest to exit")
            case events.Finished():
                self._announced_status = event.status
            case events.Exited():
                self._has_exited = True
            case _:
                assert_never(event)
        return None

    def conclude(self) -> list[Batch]:
        """Record how the process ended, and return the work that is left."""
        state, worker = self._state, self._worker
        self._show("")
        state.processes.append(self._tests)
        if self._taker:
            self._taker.leave()
        if worker.orphans:
            message = f"left running, and now ended: {join_truncated(worker.orphans)}"
            state.findings.append(rules.ORPHANS.at(self._scope(), message))
        if self._no_fork_reason:
            state.note_no_fork(self._no_fork_reason)
            self._batch = dataclasses.replace(self._batch, no_fork=True)
            if self._selected is None:
                return [self._batch]
            can_resume = True
        elif self._has_gpu_error and worker.status is not None:
            can_resume = True
        elif self._ended_normally():
            can_resume = self._check_status()
        else:
            can_resume = self._record_death()
        if can_resume:
            self._resume()
        if self._batch.shared and not any(batch.shared for batch in self._later):
            self._later += self._batch.after_leaving(has_taken_tests=bool(self._selected))
        return self._later

    def interrupt(self) -> None:
        """Record what the process was doing when the whole run was interrupted."""
        state, worker = self._state, self._worker
        seconds = time.monotonic() - worker.since
        if self._running is not None:
            activity = "this test had been running"
        elif worker.phase == "collection":
            activity = "pytest had been collecting it"
        elif worker.phase == "exit":
            activity = "pytest had been exiting"
        else:
            return
        message = f"{activity} for {seconds:.0f} s when the run was interrupted"
        state.findings.append(rules.INTERRUPTED.at(worker.subject or "pytest", message, detail=worker.evidence))
        if self._running is not None and (test := self._unfinished[self._running]).is_pending:
            test.add_attempt("timeout", seconds, message, worker.evidence)
            state.interrupted.append(test.result)

    def _show(self, activity: str) -> None:
        self._state.progress.worker_doing(activity, id(self))

    def _add_file(self, name: str, outcome: Outcome, message: str, detail: str, output: events.Sections = ()) -> None:
        added = self._state.results.add_file(name, outcome, message, detail, output)
        if added and outcome in FAILURES:
            self._state.note_log(added.id, self._log)
            self._state.announce(added)

    def _on_collected(self, event: events.Collected) -> Selection:
        state, batch = self._state, self._batch
        state.test_modules.update(event.test_modules)
        for module in event.with_load_tests:
            state.add_once(rules.LOAD_TESTS.at(module, "it defines load_tests, which pytest does not call"))
        if batch.files and batch.tests is None:
            state.collected_files += 1
            for path, name in batch.files.items():
                if path not in self._collected_paths:
                    state.results.add_file(name, "not-run")
        choice = choose(state, batch, event)
        self._worker.enter("start")
        self._later += choice.later
        self._taker = choice.taker
        return self._select(choice.tests)

    def _select(self, tests: list[tuple[int, Entry]]) -> Selection:
        self._selected = self._selected or []
        self._unfinished.update(enumerate((test for _, test in tests), len(self._selected)))
        self._selected += (test for _, test in tests)
        return {
            "positions": [position for position, _ in tests],
            "with_retry": [position for position, test in tests if test.retries_left > 1],
        }

    def _on_started(self, position: int) -> None:
        if test := self._unfinished.get(position):
            self._running = position
            self._tests.started.append(test)
            self._state.first_start = self._state.first_start or time.monotonic()
            self._worker.enter("test", test.result.id, test.timeout(self._worker.timeout))
            self._show(test.result.id)

    def _on_result(self, event: events.Result) -> None:
        self._running = None
        self._state.deaths = 0
        self._has_gpu_error = bool(event.gpu_error)
        test = self._unfinished.pop(event.position, None)
        if not test:
            return
        test.variables += [*event.variables, *self._batch.variables]
        test.add_attempt(event.outcome, event.seconds, event.message, event.detail, event.output)
        if event.outcome in FAILURES:
            self._on_failure(test, can_retry=not event.is_shared_failure)
        elif event.has_final_checks and test.result.was_executed:
            self._tests.unchecked.append(test)
        if event.gpu_error:
            message = f"{event.gpu_error}; the rest ran in a new process"
            self._state.findings.append(rules.POISONED.at(test.result.id, message))

    def _on_failure(self, test: Entry, *, can_retry: bool = True) -> None:
        self._state.note_log(test.result.id, self._log)
        if can_retry and test.retries_left > 0:
            test.is_taken = False
            self._later.insert(0, Batch.of([test], no_fork=True))
        else:
            self._has_failures = True
            self._state.failures += 1
            self._state.announce(test.result)

    def _resume(self) -> None:
        """Hand the tests that this process did not finish to a new one."""
        tests = list(self._unfinished.values())
        if self._announced_status is None and not self._has_failures:
            # A retry may turn this run into a pass, although the checks at the end of its session never ran.
            tests += self._tests.unchecked
        for test in tests:
            test.is_taken = False
        if tests:
            self._later.append(Batch.of(tests, no_fork=self._batch.no_fork))

    def _ended_normally(self) -> bool:
        status = self._worker.status
        if status is None or not self._has_exited:
            return False
        if self._announced_status is None:  # no session started: bad options, or a conftest that does not import
            return status > 0 and self._worker.phase == "start"
        return status == self._announced_status

    def _check_status(self) -> bool:
        """Report a failure of pytest's own, such as too little coverage. Return whether to resume the batch."""
        status = self._worker.status or _OK
        explained = {_OK, _NO_TESTS}
        # A hook may fail a session without tests. That means nothing if the tests run in other processes.
        runs_elsewhere = self._later or self._batch.tests or self._batch.task in ("list", "collect")
        if self._has_failures or (runs_elsewhere and self._selected == []):
            explained.add(_TESTS_FAILED)
        if self._has_collection_errors:
            explained |= {_TESTS_FAILED, _INTERRUPTED, _USAGE_ERROR}
        if status not in explained:
            message = f"pytest {describe_exit(status)}, which no test's outcome explains"
            self._state.note_log(self._scope(), self._log)
            self._state.findings.append(rules.PYTEST_STATUS.at(self._scope(), message, detail=self._worker.evidence))
        if self._has_collection_errors and self._batch.files is None and status != _TESTS_FAILED:
            self._later.clear()  # as in plain pytest, errors in the collection stop the session
        return status == _TESTS_FAILED and self._has_failures  # --maxfail stopped it, and the scheduler will say so

    def _record_death(self) -> bool:
        """Blame a crash or a hang on what the process was doing. Return whether to resume the batch."""
        state, worker, batch = self._state, self._worker, self._batch
        state.deaths += 1
        outcome: Outcome = "timeout" if worker.status is None else "crashed"
        cause = worker.describe_death(state.settings.session_timeout)
        if worker.phase == "test" and self._running is not None:
            test = self._unfinished.pop(self._running)
            test.add_attempt(outcome, time.monotonic() - worker.since, cause, worker.evidence)
            self._on_failure(test)
            return True
        if worker.phase == "collection":
            self._add_file(worker.subject, outcome, f"in collection, {cause}", worker.evidence)
            is_only_file = list(batch.files or ()) == [self._collecting]
            if not is_only_file and self._collecting not in batch.ignored:
                self._later.append(dataclasses.replace(batch, ignored=(*batch.ignored, self._collecting)))
            return False
        self._has_failures = True
        rule = rules.TIMEOUT if outcome == "timeout" else rules.CRASHED
        when = {"start": "while pytest was starting", "exit": "at exit"}.get(worker.phase, "between tests")
        after = f", after {worker.subject}" if worker.subject else ""
        state.note_log(self._scope(), self._log)
        state.findings.append(rule.at(self._scope(), f"{when}{after}, {cause}", detail=worker.evidence))
        return worker.phase == "test"

    def _scope(self) -> str:
        """Return the one file that this process worked on, or else "pytest"."""
        files = {test.result.id.partition("::")[0] for test in self._selected or ()}
        if not files and self._batch.files:
            files = set(self._batch.files.values()) - {""}
        return files.pop() if len(files) == 1 else "pytest"
