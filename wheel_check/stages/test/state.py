"""What all the workers of one test stage share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from wheel_check.config.schema import Test
from wheel_check.run.findings import Finding
from wheel_check.run.options import Shard
from wheel_check.run.record import Suite, TestResult
from wheel_check.stages.test import rules
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.results import Results


@dataclass
class State:
    """The settings and the progress of one wheel's tests. Hold `lock` to use it while jobs are running."""

    settings: Test
    shard: Shard | None
    results: Results
    suite: Suite
    show_activity: Callable[[str, int], object]  # gets the activity, and a number that stands for the worker
    findings: list[Finding] = field(default_factory=list)
    test_modules: set[str] = field(default_factory=set)  # the files that pytest collected as test modules
    first_collection: list[Case] | None = None  # a shard compares two collections before it splits a function
    interrupted: list[TestResult] = field(default_factory=list)  # the tests that an interruption ended
    maxfail: int = 0
    failures: int = 0
    deaths: int = 0  # processes that died in a row, with no finished test between them
    measures_coverage: bool = False
    lock: threading.Condition = field(default_factory=threading.Condition)

    def note_no_fork(self, reason: str) -> None:
        """Report that new processes are used in place of forks."""
        self.add_once(rules.NO_FORK.at("pytest", f"new processes were used instead of forks, since {reason}"))

    def add_once(self, finding: Finding) -> None:
        """Add a finding that several processes may come to."""
        if finding not in self.findings:
            self.findings.append(finding)
