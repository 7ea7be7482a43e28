"""The tests that several jobs share. Each process takes one unit at a time, so none is idle while tests wait."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field

from wheel_check.stages.test.events import Case
from wheel_check.stages.test.results import Entry, Results
from wheel_check.stages.test.units import Durations, group_in_units

_SLOW_SHARE = 20  # a unit is slow if it takes more than this fraction of one job's time
_QUICK_FILE = 1.0  # seconds


@dataclass(eq=False)
class _Range:
    """Units of one file, which one process runs in their order."""

    units: deque[list[Entry]] = field(default_factory=deque)
    whole_for: float = 0  # the seconds from its start in which no other process may take a part
    start: float = 0

    @property
    def is_divisible(self) -> bool:
        return bool(self.units) and time.monotonic() >= self.start + self.whole_for


class SharedTests:
    """Hands out whole files, the slowest first. A file is divided only if it would keep other jobs idle.

    A process that finds no file left takes the second half of the longest range that another one has. A file that is
    known to take longer than one job's share also gives up its slow units, so that they start early.
    """

    def __init__(self, tests: list[Entry], jobs: int, durations: Durations) -> None:
        self._first_cases = {test: test.case for test in tests}
        self.by_function: dict[str, list[Entry]] = {}
        for test in tests:
            self.by_function.setdefault(test.case.function, []).append(test)
        units = group_in_units(tests)
        self._free = _first_ranges(units, jobs, durations)
        self._taken: list[_Range] = []
        self._refused: list[list[Entry]] = []  # units that only the process that began their function can run
        self.jobs = min(jobs, len(units))  # those that may still take tests

    @property
    def waiting(self) -> list[Entry]:
        """The tests that no process has taken."""
        groups = [self._refused, *(each.units for each in (*self._free, *self._taken))]
        return [test for units in groups for unit in units for test in unit if self.is_new(test)]

    @property
    def must_wait(self) -> bool:
        """Whether all waiting tests are in files that have only just started."""
        running = [each for each in self._taken if each.units]
        return bool(running) and not self._free and not any(each.is_divisible for each in running)

    def is_new(self, test: Entry) -> bool:
        """Return whether a test is still as it was first collected: no process has taken, replaced or missed it."""
        is_untouched = test.is_pending and not test.is_taken and not test.result.message
        return is_untouched and test.case is self._first_cases[test]

    def join(self, results: Results, cases: list[Case]) -> "Taker":
        """Return the taker for a process that has collected these cases."""
        return Taker(self, results, cases)

    def next_unit(self, taker: "Taker") -> list[Entry]:
        """Remove and return the next unit that a process can run, or [] if there is none."""
        for position, unit in enumerate(self._refused):
            if taker.can_run(unit):
                return self._refused.pop(position)
        while True:
            if not taker.range.units:
                taker.range = self._next_range()
            if not taker.range.units:
                return []
            if taker.can_run(unit := taker.range.units.popleft()):
                return unit
            self._refused.append(unit)

    def give_back(self, unfinished: _Range) -> None:
        """Let the next free process go on with the range of one that has ended."""
        if unfinished.units:
            self._taken.remove(unfinished)
            self._free.appendleft(unfinished)

    def _next_range(self) -> _Range:
        self._taken = [each for each in self._taken if each.units]
        found = self._free.popleft() if self._free else _Range()
        if not found.units and (divisible := [each.units for each in self._taken if each.is_divisible]):
            longest = max(divisible, key=len)
            found.units.extendleft(longest.pop() for _ in range((len(longest) + 1) // 2))
        found.start = time.monotonic()
        self._taken.append(found)
        return found


def _first_ranges(units: list[list[Entry]], jobs: int, durations: Durations) -> deque[_Range]:
    def seconds(*own: list[Entry]) -> float:
        return sum(durations.of_case(test.case) for unit in own for test in unit) / 1000

    files: dict[str, list[list[Entry]]] = {}
    for unit in units:
        files.setdefault(unit[0].case.file, []).append(unit)
    share = seconds(*units) / jobs
    ranges = []
    for own in files.values():
        if seconds(*own) > max(share, _QUICK_FILE):
            ranges += [_Range(deque([unit])) for unit in own if seconds(unit) > share / _SLOW_SHARE]
            ranges.append(_Range(deque(unit for unit in own if seconds(unit) <= share / _SLOW_SHARE)))
        else:
            ranges.append(_Range(deque(own), _QUICK_FILE))
    return deque(sorted((each for each in ranges if each.units), key=lambda each: -seconds(*each.units)))


class Taker:
    """Takes shared tests for one process, and finds them in its collection."""

    def __init__(self, shared: SharedTests, results: Results, cases: list[Case]) -> None:
        self.range = _Range()
        self._shared, self._results, self._cases = shared, results, cases
        self._positions: dict[str, list[int]] = {}
        for position, case in enumerate(cases):
            self._positions.setdefault(case.function, []).append(position)
        self._recognised: dict[Entry, int] = {}  # only of the functions whose cases are all recognised
        for function, tests in shared.by_function.items():
            positions = self._positions.get(function, [])
            keys = Counter(cases[position].key for position in positions)
            if len({test.case.key for test in tests}) == len(tests) and all(keys[test.case.key] == 1 for test in tests):
                by_key = {cases[position].key: position for position in positions}
                self._recognised.update((test, by_key[test.case.key]) for test in tests)

    def leave(self) -> None:
        """Give back the tests that this process would have taken next."""
        self._shared.give_back(self.range)

    def is_recognised(self, test: Entry) -> bool:
        """Return whether this process can tell the test from the other cases of its function."""
        return test in self._recognised

    def can_run(self, unit: list[Entry]) -> bool:
        """Return whether each test is recognised, or its function can still run here as a whole."""
        others = {test.case.function for test in unit if self._shared.is_new(test) and test not in self._recognised}
        return all(self._shared.is_new(test) for function in others for test in self._shared.by_function[function])

    def take(self) -> list[tuple[int, Entry]]:
        """Return the next tests with their positions in the collection, or [] if there are no more."""
        while unit := self._shared.next_unit(self):
            tests = list(filter(self._shared.is_new, unit))
            taken = [(self._recognised[test], test) for test in tests if test in self._recognised]
            for _, test in taken:
                test.is_taken = True
            for function in {test.case.function for test in tests if test not in self._recognised}:
                positions = self._positions.get(function, [])
                cases = [self._cases[position] for position in positions]
                found = self._results.take(self._shared.by_function[function], cases)
                taken += [(positions[index], test) for index, test in found]
            if taken:
                return sorted(taken, key=lambda pair: pair[0])
        return []
