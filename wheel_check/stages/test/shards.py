"""Chooses the tests of one shard. Each shard decides alone, so all must come to the same split."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence

from wheel_check.config.schema import Check
from wheel_check.run.options import Shard
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.results import by_function
from wheel_check.stages.test.units import Durations, Unit, units_of

_MOST_SWAPPED = 100  # the slowest units; the smaller ones fill the gaps that these leave


def files_of_shard(names: Iterable[str], shard: Shard | None, durations: Durations) -> set[str]:
    """Return the files that this shard runs."""
    if not shard:
        return set(names)
    return {name for name, _ in _balance({(name, ""): durations.of_file(name) for name in names}, shard)}


def checks_of_shard(checks: Sequence[Check], shard: Shard | None) -> Sequence[Check]:
    """Return the checks that this shard runs."""
    return checks[shard.number - 1 :: shard.total] if shard else checks


def splittable_functions(cases: list[Case]) -> set[str]:
    """Return the functions with several cases whose ids show the values of their parameters."""
    groups = by_function(cases).items()
    return {function for function, group in groups if len(group) > 1 and all(case.is_scalar for case in group)}


def stable_functions(cases: list[Case], earlier: list[Case]) -> set[str]:
    """Return the splittable functions that had the same cases in an earlier process."""
    changed = {case.function for case in set(cases) ^ set(earlier)}
    return splittable_functions(cases) - changed


def cases_of_shard(cases: list[Case], split: set[str], shard: Shard, durations: Durations) -> list[Case]:
    """Return the cases that this shard runs.

    Only the functions in `split` are divided. Each other function stays whole, because its `case0` may be another
    case in another shard's process.
    """
    units = units_of(cases, split)
    own = _balance(_times(cases, units, durations), shard)
    return [case for case, unit in zip(cases, units, strict=True) if unit in own]


def digest_of_cases(cases: list[Case], split: set[str], durations: Durations) -> str:
    """Return a digest of everything that the split depends on. The merge compares it between shards."""
    units = units_of(cases, split)
    times = _times(cases, units, durations)
    return _digest(f"{case.function} {unit} {times[unit]}" for case, unit in zip(cases, units, strict=True))


def digest_of_files(names: Iterable[str], durations: Durations) -> str:
    """Return that digest where whole files are divided."""
    return _digest(f"{name} {durations.of_file(name)}" for name in names)


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(lines)).encode(errors="replace")).hexdigest()[:16]


def _times(cases: list[Case], units: list[Unit], durations: Durations) -> dict[Unit, int]:
    members: dict[Unit, list[Case]] = {}
    for case, unit in zip(cases, units, strict=True):
        members.setdefault(unit, []).append(case)
    return {
        (function, key): sum(map(durations.of_case, own)) if key else durations.of_functions(own)
        for (function, key), own in members.items()
    }


def _balance(times: dict[Unit, int], shard: Shard) -> set[Unit]:
    """Return this shard's units. Each unit, from the slowest on, goes to the shard that has the least work so far."""
    parts: list[list[Unit]] = [[] for _ in range(shard.total)]
    loads = [0] * shard.total
    for number, unit in enumerate(sorted(times, key=lambda unit: (-times[unit], unit)), 1):
        lightest = loads.index(min(loads))
        parts[lightest].append(unit)
        loads[lightest] += times[unit]
        if number == min(len(times), _MOST_SWAPPED):
            for _ in range(_MOST_SWAPPED):
                if not _swap(parts, loads, times):
                    break
    return set(parts[shard.number - 1])


def _swap(parts: list[list[Unit]], loads: list[int], times: dict[Unit, int]) -> bool:
    """Make the exchange of two units that helps the slowest shard most. Return False if none helps."""
    slowest = loads.index(max(loads))
    swaps = [
        (max(loads[slowest] - gain, loads[other] + gain), other, ours, theirs, gain)
        for other, part in enumerate(parts)
        for ours, theirs in itertools.product(parts[slowest], part)
        if 0 < (gain := times[ours] - times[theirs]) < loads[slowest] - loads[other]
    ]
    if not swaps:
        return False
    _, other, ours, theirs, gain = min(swaps)
    for index, old, new, change in ((slowest, ours, theirs, -gain), (other, theirs, ours, gain)):
        parts[index][parts[index].index(old)] = new
        loads[index] += change
    return True
