"""The work that one pytest process gets."""

from dataclasses import dataclass, field, replace
from typing import Literal

from wheel_check.stages.test.results import Entry
from wheel_check.stages.test.shared_tests import SharedTests
from wheel_check.stages.test.units import Durations


@dataclass(frozen=True)
class Batch:
    """The work for one process.

    The task "list" finds the test files without importing them, and "collect" finds tests for other processes to run.
    """

    task: Literal["list", "collect", "run", "total coverage"]
    files: dict[str, str] | None = None  # path -> id; None means all files that pytest finds
    tests: list[Entry] | None = None  # None if they have not been collected yet
    ignored: tuple[str, ...] = ()  # files whose collection killed an earlier process
    variables: dict[str, str] = field(default_factory=dict)
    no_fork: bool = False
    keeps_order: bool = False  # the tests run in this order, and not in that of the collection
    shared: SharedTests | None = None  # set if other processes take from the same tests

    @classmethod
    def of(cls, tests: list[Entry], *, no_fork: bool = False) -> "Batch":
        """Return a batch that runs these tests. Their overrides must all set the same variables."""
        variables = tests[0].own_variables
        files = {test.case.file: "" for test in tests}
        return cls("run", files, tests, variables=variables, no_fork=no_fork or bool(variables))

    @property
    def is_needed(self) -> bool:
        """Whether there is still work in it. Another process may have taken over its tests."""
        if self.shared:
            return bool(self.shared.waiting)
        return not self.tests or not all(test.is_taken for test in self.tests)

    @property
    def must_wait(self) -> bool:
        """Whether a process for it could take no test yet."""
        return self.shared is not None and self.shared.must_wait

    def after_leaving(self, *, has_taken_tests: bool) -> list["Batch"]:
        """Return what must follow the end of a process, if shared tests are still waiting."""
        if not self.shared or not (waiting := self.shared.waiting):
            return []
        if has_taken_tests:
            return [self]
        self.shared.jobs -= 1
        return [] if self.shared.jobs else [Batch.of(waiting)]  # that one records why they cannot run


def split_by_variables(tests: list[Entry]) -> tuple[list[Entry], list[Batch]]:
    """Return the tests that need no variables of their own, and a batch for each set of variables among the others."""
    groups: dict[tuple[tuple[str, str], ...], list[Entry]] = {}
    for test in tests:
        groups.setdefault(tuple(test.own_variables.items()), []).append(test)
    plain = groups.pop((), [])
    return plain, [Batch.of(group) for group in groups.values()]


def share_between_jobs(tests: list[Entry], jobs: int, durations: Durations, *, no_fork: bool) -> list[Batch]:
    """Return a batch for each job that can get some of these tests."""
    if not tests:
        return []
    shared = SharedTests(tests, jobs, durations)
    return [replace(Batch.of(tests, no_fork=no_fork), shared=shared)] * shared.jobs
