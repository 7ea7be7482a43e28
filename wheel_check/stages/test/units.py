"""Groups cases into the units that jobs and shards divide, and estimates how long each takes."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from wheel_check.stages.test.events import Case
from wheel_check.stages.test.results import Entry, clean_id

Unit = tuple[str, str]  # a function, and the key of one case or "" for all of them


def units_of(cases: list[Case], split: Container[str]) -> list[Unit]:
    """Return the unit of each case, which does not depend on their order.

    Functions with a tie in common are one unit. Of the others, those in `split` have a unit for each case.
    """
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            parents[name] = parents[parent]  # shortens the path for the next time
            name = parent
        return name

    for function, tie in {(case.function, tie) for case in cases for tie in case.ties}:
        first, second = sorted((root(function), root(tie)))
        parents[second] = first
    return [
        (root(case.function), "")
        if case.function in parents
        else (case.function, case.key if case.function in split else "")
        for case in cases
    ]


def group_in_units(tests: list[Entry], *, whole_files: bool = False) -> list[list[Entry]]:
    """Return the units that jobs divide, in their order."""
    cases = [replace(test.case, ties=(*test.case.ties, test.case.file)) if whole_files else test.case for test in tests]
    units: dict[Unit, list[Entry]] = {}
    for test, unit in zip(tests, units_of(cases, {case.function for case in cases}), strict=True):
        units.setdefault(unit, []).append(test)
    return list(units.values())


class Durations:
    """Estimates from an earlier run, in whole milliseconds so that the order of a sum does not matter.

    What that run did not have counts as average.
    """

    def __init__(self, seconds: Mapping[str, float]) -> None:
        self._tests = {name: max(1, round(value * 1000)) for name, value in seconds.items()}
        self._functions: Counter[str] = Counter()
        self._files: Counter[str] = Counter()
        for name, value in self._tests.items():
            self._functions[name.partition("[")[0]] += value
            self._files[name.partition("::")[0]] += value
        self._usual_test, self._usual_file = _mean(self._tests), _mean(self._files)

    def of_case(self, case: Case) -> int:
        """Return the time of one case, by its id."""
        return self._tests.get(clean_id(case.id), self._usual_test)

    def of_functions(self, cases: Iterable[Case]) -> int:
        """Return the time of whole functions, given all their cases. It is the same if their ids are random."""
        sizes = Counter(clean_id(case.id).partition("[")[0] for case in cases)
        return sum(self._functions.get(name, size * self._usual_test) for name, size in sizes.items())

    def of_file(self, name: str) -> int:
        """Return the time of a file's tests."""
        return self._files.get(clean_id(name), self._usual_file)


def _mean(values: Mapping[str, int]) -> int:
    return sum(values.values()) // len(values) if values else 1
