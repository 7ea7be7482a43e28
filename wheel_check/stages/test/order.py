"""Finds out whether tests failed only because jobs divided their file.

A pass in order does not show that, since a flaky test may pass too. The file must also fail each time that it is
divided in the same way again, and have the same outcomes each time in order.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from wheel_check.run.findings import has_errors
from wheel_check.run.record import FAILURES
from wheel_check.stages.test import rules
from wheel_check.stages.test.batch import Batch
from wheel_check.stages.test.results import Entry, by_file
from wheel_check.stages.test.state import State
from wheel_check.util.text import join_truncated

_REPEATS = 5  # so a file that fails at random gets through after at most 1 in 1,000 of its failures


@dataclass(eq=False)
class _File:
    """One test file, and how it ran."""

    tests: list[Entry]
    parts: list[list[Entry]] = field(default_factory=list)  # what each process ran, in its order
    in_order: dict[Entry, Entry] = field(default_factory=dict)  # a test -> the same test in the whole file's trial

    @property
    def needs_check(self) -> bool:
        """Whether it was divided and has a failure. After a crash or a hang, more runs would cost too much."""
        failures = {test.result.outcome for test in self.tests}.intersection(FAILURES)
        is_divided = any(part != self.tests[: len(part)] for part in self.parts)
        return is_divided and bool(failures) and failures <= {"failed", "error"}

    @property
    def failed_parts(self) -> list[list[Entry]]:
        return [part for part in self.parts if self.only_failed_divided({test: test for test in part})]

    def only_failed_divided(self, results: dict[Entry, Entry]) -> list[Entry]:
        """Return the tests that have failed in `results`, but not in order."""
        return [test for test, own in self.in_order.items() if _has_failed(results.get(test)) and not _has_failed(own)]

    def is_as_in_order(self, results: dict[Entry, Entry]) -> bool:
        """Return whether each test has the same outcome in `results` as in order."""
        return all(
            test in results and results[test].result.outcome == own.result.outcome
            for test, own in self.in_order.items()
        )


class OrderCheck:
    """Checks each divided file once. `run_trial` runs batches with a state of their own, as if no test had run."""

    def __init__(self, state: State, run_trial: Callable[[State, list[Batch]], None]) -> None:
        self._state, self._run_trial = state, run_trial
        self._checked: set[str] = set()

    def run(self) -> list[Batch]:
        """Give each file that is shown to need its order the outcomes that it has in order. Return further work."""
        files = self._files_to_check()
        in_order = self._try([file.tests for file in files])
        for file in files:
            if all(test in in_order and not in_order[test].is_pending for test in file.tests):
                file.in_order = {test: in_order[test] for test in file.tests}
        files = [file for file in files if file.failed_parts]
        # A test may need an earlier one, or disturb one that runs at the same time.
        dependent = self._always_failing({file: file.failed_parts for file in files})
        others = [file for file in files if file not in dependent and file.parts != file.failed_parts]
        dependent += self._always_failing({file: file.parts for file in others})
        dependent = self._always_the_same_in_order(dependent)
        for file in files:
            self._report(file, is_dependent=file in dependent)
        further = self._unchecked_tests({test for file in dependent for test in file.tests})
        for file in dependent:
            self._use_outcomes_in_order(file)
        return further

    def _files_to_check(self) -> list[_File]:
        entries = self._state.results.entries
        shared = [test for test in entries if not test.own_variables and not test.is_skipped_by_override]
        files = {path: _File(tests) for path, tests in by_file(shared).items() if path not in self._checked}
        unseen = {test for file in files.values() for test in file.tests}
        for process in self._state.processes:
            for path, part in by_file(test for test in process.started if test in unseen).items():
                files[path].parts.append(part)
            unseen.difference_update(process.started)  # a retry is not a part
        files = {path: file for path, file in files.items() if file.needs_check}
        self._checked.update(files)
        return list(files.values())

    def _always_failing(self, parts: dict[_File, list[list[Entry]]]) -> list[_File]:
        """Return the files that fail each time that these parts of them run."""
        files = list(parts)
        for _ in range(_REPEATS):
            results = self._try([part for file in files for part in parts[file]])
            files = [file for file in files if file.only_failed_divided(results)]
        return files

    def _always_the_same_in_order(self, files: list[_File]) -> list[_File]:
        """Return the files whose outcomes in order are those of the first such run, each time."""
        for _ in range(_REPEATS):
            results = self._try([file.tests for file in files])
            files = [file for file in files if file.is_as_in_order(results)]
        return files

    def _try(self, parts: list[list[Entry]]) -> dict[Entry, Entry]:
        """Run each part in a process of its own. Return a copy of each test with its result, unless pytest failed."""
        if not parts:
            return {}
        trial = self._state.for_trial()
        paths = {part[0].case.file for part in parts}
        tests = [test for test in self._state.results.entries if test.case.file in paths]
        trial.results.add_cases([test.case for test in tests])
        copies = dict(zip(tests, trial.results.entries, strict=True))
        batches = [Batch.of([copies[test] for test in part], no_fork=True) for part in parts]
        self._run_trial(trial, [replace(batch, keeps_order=True) for batch in batches])
        return {} if has_errors(trial.findings) else copies

    def _report(self, file: _File, *, is_dependent: bool) -> None:
        tests = file.only_failed_divided({test: test for test in file.tests})
        names = join_truncated((test.result.id.partition("::")[2] for test in tests), 3)
        message = f"{names} failed when jobs divided the file, but not in its order. "
        if is_dependent:
            message += "It fails whenever it is divided like that, so the outcomes in order count."
        else:
            message += "Further runs did not all agree, so it may be flaky, and the failure counts."
        first = tests[0].result
        self._state.findings.append(rules.ORDER.at(first.id.partition("::")[0], message, detail=first.message))

    def _use_outcomes_in_order(self, file: _File) -> None:
        for test, own in file.in_order.items():
            self._state.failures += _has_failed(own) - _has_failed(test)
            test.case, test.result, test.attempts, test.is_taken = own.case, own.result, own.attempts, True
            test.variables += own.variables

    def _unchecked_tests(self, replaced: set[Entry]) -> list[Batch]:
        """Return the tests of other files for which a replaced failure may have hidden one at the session's end."""
        batches = []
        for process in self._state.processes:
            tests = [test for test in process.unchecked if test not in replaced]
            if tests and any(map(_has_failed, replaced.intersection(process.started))):
                for test in tests:
                    test.is_taken = False
                batches.append(replace(Batch.of(tests), keeps_order=True))
        return batches


def _has_failed(test: Entry | None) -> bool:
    return test is not None and test.result.outcome in FAILURES
