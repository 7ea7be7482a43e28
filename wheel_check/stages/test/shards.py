"""Chooses the tests of one shard. Each shard decides alone, so all must come to the same split."""

import hashlib
from collections.abc import Iterable, Sequence

from wheel_check.config.schema import Check
from wheel_check.run.options import Shard
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.results import by_function


def files_of_shard(names: Iterable[str], shard: Shard | None) -> set[str]:
    """Return the files that this shard runs."""
    if not shard:
        return set(names)
    return set(sorted(names)[shard.number - 1 :: shard.total])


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


def cases_of_shard(cases: list[Case], split: set[str], shard: Shard) -> list[Case]:
    """Return the cases that this shard runs.

    Only the functions in `split` are divided. Each other function stays whole, because its `case0` may be another
    case in another shard's process.
    """
    units: dict[tuple[str, str], list[Case]] = {}
    for case in cases:
        units.setdefault(_unit_of(case, split), []).append(case)
    loads = [0] * shard.total
    own = set()
    for unit in sorted(units, key=lambda unit: (-len(units[unit]), unit)):
        lightest = loads.index(min(loads))
        loads[lightest] += len(units[unit])
        if lightest == shard.number - 1:
            own.add(unit)
    return [case for case in cases if _unit_of(case, split) in own]


def digest_of_cases(cases: list[Case], split: set[str]) -> str:
    """Return a digest of everything that the split depends on. The merge compares it between shards."""
    return digest(" ".join(_unit_of(case, split)) for case in cases)


def digest(names: Iterable[str]) -> str:
    """Return a digest of these names, in any order."""
    return hashlib.sha256("\n".join(sorted(names)).encode(errors="replace")).hexdigest()[:16]


def _unit_of(case: Case, split: set[str]) -> tuple[str, str]:
    return case.function, case.key if case.function in split else ""
