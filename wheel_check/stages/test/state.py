"""What all the workers of one test stage share."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

from wheel_check.config.schema import Test
from wheel_check.host.symbols import demangle_text
from wheel_check.run.findings import Finding
from wheel_check.run.options import Shard
from wheel_check.run.record import Suite, TestResult
from wheel_check.stages.test import rules
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.last_failed import LastFailed
from wheel_check.stages.test.results import Entry, Results
from wheel_check.stages.test.units import Durations
from wheel_check.util.progress import Progress

_MOST_ANNOUNCED = 50


@dataclass
class ProcessTests:
    """The tests of one process."""

    started: list[Entry] = field(default_factory=list)  # in that order
    unchecked: list[Entry] = field(default_factory=list)  # they passed, but the end of the session may still fail


@dataclass
class State:
    """The settings and the progress of one wheel's tests. Hold `lock` to use it while jobs are running."""

    settings: Test
    shard: Shard | None
    results: Results
    suite: Suite
    progress: Progress
    last_failed: LastFailed | None  # set under --last-failed
    jobs: int = 1
    durations: Durations = field(default_factory=lambda: Durations({}))
    findings: list[Finding] = field(default_factory=list)
    test_modules: set[str] = field(default_factory=set)  # the files that pytest collected as test modules
    first_collection: list[Case] | None = None  # a shard compares two collections before it splits a function
    processes: list[ProcessTests] = field(default_factory=list)
    interrupted: list[TestResult] = field(default_factory=list)  # the tests that an interruption ended
    logs: dict[str, str] = field(default_factory=dict)  # the id of a failure -> its log in the run folder
    root: Path | None = None  # pytest's rootdir
    first_start: float = 0  # when the first test started, on the monotonic clock
    listed_files: int = 0  # these two count only where each file has a process of its own
    collected_files: int = 0
    announced: int = 0
    maxfail: int = 0
    failures: int = 0
    deaths: int = 0  # processes that died in a row, with no finished test between them
    has_kernels_without_torch: bool = False  # so the wheel may allocate GPU memory that torch does not count
    measures_coverage: bool = False
    is_trial: bool = False  # its results are not those of the run
    lock: threading.Condition = field(default_factory=threading.Condition)

    @property
    def has_reached_maxfail(self) -> bool:
        """Whether all processes together have had as many failures as pytest's --maxfail allows."""
        return 0 < self.maxfail <= self.failures

    def for_trial(self) -> "State":
        """Return an empty state with the same settings."""
        return State(self.settings, None, Results(self.results.overrides), Suite(), self.progress, None, is_trial=True)

    def note_log(self, where: str, log: Path) -> None:
        """Remember which log has a failure."""
        self.logs[where] = f"logs/{log.name}"

    def announce(self, failure: TestResult) -> None:
        """Print a failure as soon as it is known."""
        if self.is_trial:
            return
        self.announced += 1
        if self.announced <= _MOST_ANNOUNCED:
            self.progress.say(f"{failure.outcome}: {failure.id}: {demangle_text(failure.message)}")
        elif self.announced == _MOST_ANNOUNCED + 1:
            self.progress.say("further failures are only counted")

    def note_no_fork(self, reason: str) -> None:
        """Report that new processes are used in place of forks."""
        self.add_once(rules.NO_FORK.at("pytest", f"new processes were used instead of forks, since {reason}"))

    def add_once(self, finding: Finding) -> None:
        """Add a finding that several processes may come to."""
        if finding not in self.findings:
            self.findings.append(finding)
