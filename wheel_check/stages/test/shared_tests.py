"""The tests that several jobs share. Each process takes one unit at a time, so none is idle while tests wait."""

from collections import Counter, deque

from wheel_check.stages.test.events import Case
from wheel_check.stages.test.results import Entry, Results
from wheel_check.stages.test.units import Durations, Unit, units_of

_SLOW_SHARE = 20  # a unit is slow if it takes more than this fraction of one job's time


class SharedTests:
    """Hands out the slow units first, the slowest of them before the others, and then the rest in their order.

    Neighbouring tests share fixtures and compiled kernels. So each process has a range of the rest, and one that has
    finished its range takes the second half of the longest one.
    """

    def __init__(self, tests: list[Entry], jobs: int, durations: Durations) -> None:
        self._first_cases = {test: test.case for test in tests}
        self.by_function: dict[str, list[Entry]] = {}
        for test in tests:
            self.by_function.setdefault(test.case.function, []).append(test)
        units: dict[Unit, list[Entry]] = {}
        for test, unit in zip(tests, units_of([test.case for test in tests], self.by_function), strict=True):
            units.setdefault(unit, []).append(test)
        times = {unit: sum(durations.of_case(test.case) for test in own) for unit, own in units.items()}
        limit = sum(times.values()) / jobs / _SLOW_SHARE
        slow = sorted((unit for unit in units if times[unit] > limit), key=lambda unit: -times[unit])
        self._first = [units[unit] for unit in slow]
        self._ranges = [deque(units[unit] for unit in units if times[unit] <= limit)]
        self.jobs = min(jobs, len(units))  # those that may still take tests

    @property
    def waiting(self) -> list[Entry]:
        """The tests that no process has taken."""
        return [test for units in (self._first, *self._ranges) for unit in units for test in unit if self.is_new(test)]

    def is_new(self, test: Entry) -> bool:
        """Return whether a test is still as it was first collected: no process has taken, replaced or missed it."""
        is_untouched = test.is_pending and not test.is_taken and not test.result.message
        return is_untouched and test.case is self._first_cases[test]

    def join(self, results: Results, cases: list[Case]) -> "Taker":
        """Return the taker for a process that has collected these cases."""
        self._ranges.append(deque())
        return Taker(self, self._ranges[-1], results, cases)

    def next_unit(self, taker: "Taker") -> list[Entry]:
        """Remove and return the next unit that a process can run, or [] if there is none."""
        for position, unit in enumerate(self._first):
            if taker.can_run(unit):
                return self._first.pop(position)
        while True:
            if not taker.range:
                longest = max(self._ranges, key=len)
                taker.range.extendleft(longest.pop() for _ in range((len(longest) + 1) // 2))
            if not taker.range:
                return []
            if taker.can_run(unit := taker.range.popleft()):
                return unit
            self._first.append(unit)  # the process that began this function will find it here


class Taker:
    """Takes shared tests for one process, and finds them in its collection."""

    def __init__(self, shared: SharedTests, own: deque[list[Entry]], results: Results, cases: list[Case]) -> None:
        self.range = own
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
