"""Every collected test and its result, across all the processes of the stage."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from wheel_check.config.schema import Override, env_as_text
from wheel_check.run.record import FAILURES, Outcome, TestResult
from wheel_check.stages.test.captured import as_text
from wheel_check.stages.test.events import Case, Sections
from wheel_check.util.secrets import redact
from wheel_check.util.text import covering_expression, covers, printable

_NOT_RECOGNISED = "a new process did not collect it, or could not tell it from the other cases of its function"


@dataclass(slots=True, eq=False)
class Entry:
    """One test, with its overrides and its result so far."""

    case: Case
    result: TestResult
    overrides: list[Override]
    attempts: int = 0
    is_taken: bool = False  # a process has selected it, and has not handed it back
    variables: list[str] = field(default_factory=list)

    @property
    def retries_left(self) -> int:
        """How many more times it may run, the first time included."""
        return max((override.retries for override in self.overrides), default=0) + 1 - self.attempts

    @property
    def own_variables(self) -> dict[str, str]:
        """The environment variables that its overrides set."""
        variables: dict[str, str] = {}
        for override in self.overrides:
            variables |= env_as_text(override.env)
        return variables

    @property
    def is_pending(self) -> bool:
        """Whether it has no outcome yet."""
        return self.result.outcome == "not-run"

    @property
    def is_skipped_by_override(self) -> bool:
        """Whether an override keeps it from running."""
        return any(override.skip for override in self.overrides)

    def timeout(self, default: float) -> float:
        """Return its time limit. The last override that sets one wins."""
        return next((override.timeout for override in reversed(self.overrides) if override.timeout), default)

    def add_attempt(
        self, outcome: Outcome, seconds: float, message: str = "", detail: str = "", output: Sections = ()
    ) -> None:
        """Record one run of the test. After a failure, a pass makes it flaky and a skip changes nothing."""
        result = self.result
        self.attempts += 1
        result.seconds = round(result.seconds + seconds, 4)
        has_failed = result.outcome in FAILURES
        if has_failed and outcome == "passed":
            result.outcome = "flaky"
            result.message = f"passed on attempt {self.attempts}, after: {result.message}"
        elif outcome in FAILURES or not (has_failed or result.outcome == "flaky"):
            result.outcome, result.message, result.detail = outcome, _clean(message), _clean(detail)
            result.output = as_text(output)


class Results:
    """The tests that this run is responsible for."""

    def __init__(self, overrides: list[Override]) -> None:
        self.entries: list[Entry] = []
        self.checks: list[TestResult] = []
        self.deselected: set[str] = set()
        self._files: dict[str, TestResult] = {}  # files that gave no tests, because of an error, a crash or a skip
        self._by_function: dict[str, list[Entry]] = {}
        self.overrides = overrides

    @property
    def all(self) -> list[TestResult]:
        """The results of the files that gave no tests, then those of the tests, and then those of the checks."""
        return [*self._files.values(), *(entry.result for entry in self.entries), *self.checks]

    def skip_patterns(self) -> list[tuple[str, str]]:
        """Return a regular expression and a message for each override that skips, so that workers can skip files."""
        skipping = [override for override in self.overrides if override.skip]
        return [(covering_expression(override.match).pattern, _skip_message(override)) for override in skipping]

    def skipped_paths(self, override: Override) -> list[str]:
        """Return the files and folders that were not collected because of this override."""
        return [name for name in self._files if override.skip and covers(override.match, f"{name}::")]

    def add_cases(self, cases: list[Case]) -> list[Entry]:
        """Add newly collected tests, and return those that no override skips."""
        added = [Entry(case, *self._initial_state(case)) for case in cases]
        for entry in added:
            self._by_function.setdefault(entry.case.function, []).append(entry)
        self.entries += added
        return [entry for entry in added if entry.is_pending]

    def add_deselected(self, names: list[str]) -> None:
        """Note tests that pytest's own options left out."""
        self.deselected.update(map(clean_id, names))

    def add_file(
        self, name: str, outcome: Outcome, message: str = "", detail: str = "", output: Sections = ()
    ) -> TestResult | None:
        """Record a file that gave no tests, and return the result if it is new.

        The file's first failure is kept, or else its first outcome.
        """
        known = self._files.get(name)
        if known and (outcome not in FAILURES or known.outcome in FAILURES):
            return None
        result = TestResult(_clean(name) or ".", outcome, 0, _clean(message), _clean(detail), output=as_text(output))
        self._files[name] = result
        return result

    def take(self, wanted: list[Entry], cases: list[Case]) -> list[tuple[int, Entry]]:
        """Find tests of an earlier collection among a new process's `cases`, and return them with their positions.

        A case is recognised by its key, never by its id or its position. If the cases of a function cannot be
        recognised, this process takes all of them: if none has run yet, or for a retry. Any other is left out.
        """
        wanted_by_function: dict[str, list[Entry]] = {}
        for entry in wanted:
            if not entry.is_taken:
                wanted_by_function.setdefault(entry.case.function, []).append(entry)
        positions = {id(case): position for position, case in enumerate(cases)}
        collected = by_function(cases)
        taken = []
        for function, entries in wanted_by_function.items():
            for entry, case in self._match(entries, self._by_function[function], collected.get(function, [])):
                entry.is_taken = True
                taken.append((positions[id(case)], entry))
        return sorted(taken, key=lambda pair: pair[0])

    def _match(self, wanted: list[Entry], known: list[Entry], cases: list[Case]) -> list[tuple[Entry, Case]]:
        """Pair the wanted entries of one function with its cases in a new process. `known` has all its entries."""
        old_keys = Counter(entry.case.key for entry in known)
        new_keys = Counter(case.key for case in cases)
        recognised = {case.key: case for case in cases if old_keys[case.key] == new_keys[case.key] == 1}
        is_unrecognised = len(recognised) < len(known) == len(cases)
        if is_unrecognised and _can_run_together(known):
            for entry, case in zip(known, cases, strict=True):
                entry.case = case
                entry.result, entry.overrides = self._initial_state(case)
            return [(entry, entry.case) for entry in known if entry.is_pending]
        if is_unrecognised and _can_retry_together(wanted, known, cases):
            # Each case runs once more, so it does not matter which of them an id now stands for.
            in_order = sorted(cases, key=lambda case: case.id)
            for entry, case in zip(sorted(known, key=lambda entry: entry.case.id), in_order, strict=True):
                entry.case = case
            return [(entry, entry.case) for entry in known if not entry.is_skipped_by_override]
        pairs = []
        for entry in wanted:
            if entry.case.key in recognised:
                pairs.append((entry, recognised[entry.case.key]))
            elif entry.result.outcome in FAILURES:
                entry.result.message += f" (not retried: {_NOT_RECOGNISED})"
            else:  # even if it has passed before, it was wanted again
                entry.result.outcome, entry.result.message = "not-run", _NOT_RECOGNISED
        return pairs

    def _initial_state(self, case: Case) -> tuple[TestResult, list[Override]]:
        overrides = [override for override in self.overrides if covers(override.match, case.id)]
        for override in overrides:
            if override.skip:
                return TestResult(clean_id(case.id), "skipped", 0, _skip_message(override)), overrides
        return TestResult(clean_id(case.id), "not-run"), overrides


def by_function(cases: list[Case]) -> dict[str, list[Case]]:
    """Return the cases of each test function."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.function, []).append(case)
    return groups


def by_file(tests: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Return the tests of each file."""
    groups: dict[str, list[Entry]] = {}
    for test in tests:
        groups.setdefault(test.case.file, []).append(test)
    return groups


def _can_run_together(entries: list[Entry]) -> bool:
    """Return whether none of these tests has started, and all that are to run need the same variables."""
    if any(entry.is_taken or entry.attempts for entry in entries):
        return False
    return len({tuple(entry.own_variables.items()) for entry in entries if entry.is_pending}) == 1


def _can_retry_together(wanted: list[Entry], known: list[Entry], cases: list[Case]) -> bool:
    """Return whether a case is to run again, and all `known` cases of its function can run again with it."""
    if not any(entry.attempts for entry in wanted):
        return False
    if any(entry.is_taken and (entry.is_pending or entry.result.outcome in FAILURES) for entry in known):
        return False  # one of them is running, or has failed and gets no retry
    if sorted(entry.case.id for entry in known) != sorted(case.id for case in cases):
        return False
    return all(entry.own_variables == wanted[0].own_variables for entry in known)


def _skip_message(override: Override) -> str:
    return _clean(f"override: {override.reason}")


def clean_id(name: str) -> str:
    """Return an id with secrets masked. Parameters that differ only in a secret still get different ids."""
    clean = _clean(name)
    if clean == name or not name.endswith("]"):
        return clean
    checksum = zlib.crc32(name.encode(errors="replace")) % 0xFFFF
    return f"{clean[:-1]}~{checksum:x}]"


def _clean(text: str) -> str:
    return printable(redact(text)) if text else text
