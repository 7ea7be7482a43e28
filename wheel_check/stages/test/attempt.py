"""One batch of work in one pytest process: what to ask of it, and what follows from how it went."""

import dataclasses
import itertools
import time
from dataclasses import dataclass, field
from typing import Literal

from wheel_check.run.record import FAILURES, Outcome
from wheel_check.stages.test import rules
from wheel_check.stages.test.evidence import Origin
from wheel_check.stages.test.results import Entry, digest, locate, share
from wheel_check.stages.test.state import State
from wheel_check.stages.test.worker import Event, Worker
from wheel_check.util.text import describe_exit, join_truncated

_NO_TESTS = 5


@dataclass(frozen=True)
class Batch:
    task: Literal["list", "collect", "run", "total coverage"]
    files: dict[str, str] | None = None  # path -> id; None is all that pytest finds
    tests: list[Entry] | None = None  # None where they have yet to be collected
    ignored: tuple[str, ...] = ()  # files whose collection killed an earlier process
    variables: dict[str, str] = field(default_factory=dict)
    afresh: bool = False  # never in a fork

    @classmethod
    def of(cls, tests: list[Entry], *, afresh: bool = False) -> "Batch":
        variables = tests[0].own_variables
        return cls("run", {test.file: "" for test in tests}, tests, (), variables, afresh or bool(variables))


class Attempt:
    def __init__(self, state: State, batch: Batch, worker: Worker) -> None:
        self.state, self.batch, self.worker = state, batch, worker
        self.following: list[Batch] = []
        self._chosen: list[Entry] | None = None
        self._unfinished: dict[int, Entry] = {}
        self._collecting = ""
        self._reached: set[str] = set()
        self._current: Entry | None = None
        self._claimed: int | None = None  # the exit status that pytest announced
        self._has_exited = self._has_failures = self._has_errors = self._is_poisoned = False
        self._unfit = ""

    def handle(self, event: Event) -> list[int] | None:
        with self.state.lock:
            return getattr(self, "_on_" + event["event"])(event)  # type: ignore[no-any-return]

    def _announce(self, activity: str) -> None:
        self.state.announce(activity, id(self))

    def _on_configured(self, event: Event) -> None:
        self.state.maxfail = event["maxfail"]

    def _on_coverage(self, _: Event) -> None:
        self.state.splits_coverage = True

    def _on_collecting(self, event: Event) -> None:
        self._collecting = event["path"]
        self._reached.add(event["path"])
        self.worker.enter("collection" if event["path"] else "start", event["id"])
        self._announce(f"collecting {event['id']}")

    def _on_uncollected(self, event: Event) -> None:
        self._has_errors |= event["outcome"] == "error"
        if self.batch.tests is None or event["outcome"] == "error":
            self.state.results.settle_file(event["id"], event["outcome"], event["message"], event["detail"])

    def _on_collected(self, event: Event) -> list[int]:
        state, batch, collected = self.state, self.batch, event["tests"]
        self.worker.enter("start")
        if batch.task == "list":
            files = event["files"]
            state.suite.collection = digest(list(files.values()))
            own = set(share(sorted(files.values()), state.shard))
            task: Literal["run", "collect"] = "run" if state.settings.isolation == "file" else "collect"
            self.following += (Batch(task, {path: name}) for path, name in files.items() if name in own)
        if batch.tests is None and batch.files is None and batch.task != "list":
            state.suite.collection = digest([name for name, _, _ in collected])
        tests = batch.tests
        if tests is None:
            state.results.deselect(event["deselected"])
            for path, name in (batch.files or {}).items():
                if path not in self._reached:
                    state.results.settle_file(name, "not-run")
            admitted = state.results.admit(collected, state.shard if batch.files is None else None)
            tests = self._keep_own([entry for entry in admitted if not entry.attempts])
        places = locate(tests, collected)
        self._chosen = [entry for _, entry in places]
        self._unfinished = dict(enumerate(self._chosen))
        return [place for place, _ in places]

    def _keep_own(self, tests: list[Entry]) -> list[Entry]:
        """Hand on the tests that belong in other processes, and return the rest."""
        settings = self.state.settings
        if settings.isolation == "test":
            self.following += (Batch.of([test]) for test in tests)
            return []
        special: dict[str, list[Entry]] = {}
        for test in tests:
            if test.overrides and test.own_variables:
                special.setdefault(repr(test.own_variables), []).append(test)
        self.following += map(Batch.of, special.values())
        plain = [test for test in tests if not (test.overrides and test.own_variables)]
        if self.batch.task == "run":
            return plain
        # A file stays whole, as its tests may share fixtures; each goes to the job with the fewest so far.
        parts: list[list[Entry]] = [[] for _ in range(settings.jobs)]
        for _, same_file in itertools.groupby(plain, key=lambda test: test.file):
            min(parts, key=len).extend(same_file)
        self.following += (Batch.of(part) for part in parts if part)
        return []

    def _on_started(self, event: Event) -> None:
        self._current = test = self._unfinished.get(event["position"])
        if test:
            self.worker.enter("test", test.result.id, test.timeout(self.worker.timeout))
            self._announce(test.result.id)

    def _on_result(self, event: Event) -> None:
        self._is_poisoned = bool(event["poison"])
        if test := self._unfinished.pop(event["position"], None):
            test.variables = [*test.variables, *event["variables"], *self.batch.variables]
            self._settle(test, event["outcome"], event["seconds"], event.get("message", ""), event.get("detail", ""))
            if self._is_poisoned:
                self.state.findings.append(
                    rules.POISONED.at(test.result.id, f"{event['poison']}; the rest ran in a new process")
                )
        self._current = None
        self.state.deaths = 0

    def _on_gpu(self, event: Event) -> None:
        self.state.suite.used_gpu |= event["in_test"]
        if not event["in_test"]:
            self.state.note(rules.GPU_AT_IMPORT.at(self.worker.subject or "pytest", "collecting it made a GPU context"))

    def _on_unfit(self, event: Event) -> None:
        self._unfit = event["message"]

    def _on_finishing(self, _: Event) -> None:
        self.worker.enter("exit", self.worker.subject)
        self._announce("waiting for pytest to exit")

    def _on_finished(self, event: Event) -> None:
        self._claimed = event["status"]
        self.state.origins |= {Origin(*origin) for origin in event["origins"]}

    def _on_exited(self, _: Event) -> None:
        self._has_exited = True

    def _settle(self, test: Entry, outcome: Outcome, seconds: float, message: str, detail: str) -> None:
        test.settle(outcome, seconds, message, detail)
        if outcome in FAILURES:
            self._has_failures = True
            if test.retries_left > 0:
                self.following.insert(0, Batch.of([test], afresh=True))
            else:
                self.state.failures += 1

    def conclude(self) -> list[Batch]:
        """Account for the way that the process ended. Returns the work that is left."""
        state, worker = self.state, self.worker
        self._announce("")
        if worker.orphans:
            state.findings.append(
                rules.ORPHANS.at(self._scope(), f"left running, and now ended: {join_truncated(worker.orphans)}")
            )
        goes_on = True
        if self._unfit:
            state.refuse_fork(self._unfit)
            if self._chosen is None:
                return [dataclasses.replace(self.batch, afresh=True)]
        elif worker.status is None or not (self._is_poisoned or self._ended_in_order()):
            goes_on = self._pin_death()
        elif not self._is_poisoned:
            goes_on = self._check_status()
        if goes_on and self._unfinished:
            self.following.append(
                Batch.of(list(self._unfinished.values()), afresh=self.batch.afresh or bool(self._unfit))
            )
        return self.following

    def _ended_in_order(self) -> bool:
        status = self.worker.status
        assert status is not None
        if self._claimed is None:  # it never got to a session: bad options, or a conftest that does not import
            return self._has_exited and status > 0 and self.worker.phase == "start"
        return self._has_exited and status == self._claimed

    def _check_status(self) -> bool:
        """pytest can fail for reasons of its own, such as too little coverage. Returns whether to go on."""
        status = self.worker.status
        is_explained = (status == 1 and self._has_failures) or (status in (1, 2, 4) and self._has_errors)
        is_explained |= status == 1 and self.batch.task in ("list", "collect")  # a hook may fail an empty session
        if status not in (0, _NO_TESTS) and not is_explained:
            message = f"pytest {describe_exit(status or 0)}, which no test's outcome explains"
            self.state.findings.append(rules.PYTEST_STATUS.at(self._scope(), message, detail=self.worker.evidence))
        if self._has_errors and self.batch.files is None and status != 1:
            self.following.clear()  # as in plain pytest, errors in collection stop the session
        return status == 1 and self._has_failures  # --maxfail may have stopped it for a test that gets a retry

    def _pin_death(self) -> bool:
        """Returns whether the rest of the batch is worth a new process."""
        state, worker = self.state, self.worker
        state.deaths += 1
        outcome: Outcome = "timeout" if worker.status is None else "crashed"
        if worker.status is not None:
            what = f"the process {describe_exit(worker.status)}"
        elif time.monotonic() > worker.session_deadline:
            what = f"the session's {state.settings.session_timeout:g} s ran out"
        else:
            what = f"it did not end within {worker.allowed or worker.timeout:g} s"
        if worker.phase == "test" and (test := self._current):
            self._unfinished = {place: other for place, other in self._unfinished.items() if other is not test}
            self._settle(test, outcome, time.monotonic() - worker.since, what, worker.evidence)
            return True
        if worker.phase == "collection":
            state.results.settle_file(worker.subject, outcome, f"in collection, {what}", worker.evidence)
            is_all_of_batch = list(self.batch.files or ()) == [self._collecting]
            if not is_all_of_batch and self._collecting not in self.batch.ignored:
                self.following.append(dataclasses.replace(self.batch, ignored=(*self.batch.ignored, self._collecting)))
            return False
        when = {"start": "while pytest was starting", "exit": "at exit"}.get(worker.phase, "between tests")
        after = f", after {worker.subject}" if worker.subject else ""
        rule = rules.TIMEOUT if outcome == "timeout" else rules.CRASHED
        state.findings.append(rule.at(self._scope(), f"{when}{after}, {what}", detail=worker.evidence))
        return worker.phase == "test"

    def _scope(self) -> str:
        """The one file that this process worked on, or else pytest as a whole."""
        chosen = {test.result.id.partition("::")[0] for test in self._chosen or ()}
        files = chosen or set(filter(None, (self.batch.files or {}).values()))
        return files.pop() if len(files) == 1 else "pytest"
