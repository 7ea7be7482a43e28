"""Decides which of the tests that a process has collected it runs itself, and which go to other processes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from wheel_check.stages.test import rules, shards
from wheel_check.stages.test.batch import Batch, share_between_jobs, split_by_variables
from wheel_check.stages.test.events import Case, Collected
from wheel_check.stages.test.results import Entry
from wheel_check.stages.test.shared_tests import Taker
from wheel_check.stages.test.state import State
from wheel_check.stages.test.units import group_in_units


@dataclass
class Choice:
    """The tests for this process, each with its position in the collection, and the batches for later processes."""

    tests: list[tuple[int, Entry]] = field(default_factory=list)
    later: list[Batch] = field(default_factory=list)
    taker: Taker | None = None  # where this process gets more


def choose(state: State, batch: Batch, collected: Collected) -> Choice:
    """Record what a process has collected, and divide it."""
    if batch.task == "list":
        return Choice(later=_batch_for_each_file(state, collected.files))
    if batch.shared:
        while batch.shared.must_wait:
            state.lock.wait(0.02)
        taker = batch.shared.join(state.results, collected.cases)
        return Choice(take_more(state, taker), taker=taker)
    if batch.tests is not None:
        return _find_again(state, batch.tests, collected.cases, keeps_order=batch.keeps_order)
    state.results.add_deselected(collected.deselected)
    cases = state.last_failed.choose(collected.cases) if state.last_failed else collected.cases
    if state.shard and batch.files is None:
        if state.first_collection is None and shards.splittable_functions(cases):
            state.first_collection = cases  # only a second process can show whether their parameters are random
            return Choice(later=[batch])
        split = shards.stable_functions(cases, state.first_collection or [])
        state.suite.collection = shards.digest_of_cases(cases, split, state.durations)
        cases = shards.cases_of_shard(cases, split, state.shard, state.durations)
    elif batch.files is None:
        state.suite.collection = shards.digest_of_cases(cases, set(), state.durations)
    return _divide(state, batch, state.results.add_cases(cases), collected)


def take_more(state: State, taker: Taker) -> list[tuple[int, Entry]]:
    """Return the next of the shared tests for a process."""
    taken = [] if state.has_reached_maxfail else taker.take()
    _note_together(state, (test for _, test in taken if not taker.is_recognised(test)))
    return taken


def _batch_for_each_file(state: State, files: dict[str, str]) -> list[Batch]:
    state.suite.collection = shards.digest_of_files(files.values(), state.durations)
    own = shards.files_of_shard(files.values(), state.shard, state.durations)
    if state.last_failed:
        own = set(filter(state.last_failed.has_file, own))
    state.listed_files = len(own)
    paths = [path for path, name in files.items() if name in own]
    if state.jobs > 1:
        paths.sort(key=lambda path: -state.durations.of_file(files[path]))
    return [Batch("run" if state.settings.isolation == "file" else "collect", {path: files[path]}) for path in paths]


def _find_again(state: State, tests: list[Entry], cases: list[Case], *, keeps_order: bool) -> Choice:
    taken = state.results.take(tests, cases)
    wanted = {test: rank for rank, test in enumerate(tests)}
    if keeps_order:
        taken.sort(key=lambda pair: wanted.get(pair[1], len(wanted)))
    _note_together(state, (test for _, test in taken if test not in wanted))
    return Choice(taken)


def _note_together(state: State, tests: Iterable[Entry]) -> None:
    for function in {test.case.function for test in tests}:
        state.add_once(rules.CASES_TOGETHER.at(function, "all its cases ran in one process"))


def _divide(state: State, batch: Batch, tests: list[Entry], collected: Collected) -> Choice:
    if state.settings.isolation == "test":
        if state.jobs > 1:
            tests = sorted(tests, key=lambda test: -state.durations.of_case(test.case))
        return Choice(later=[Batch.of([test]) for test in tests])
    plain, later = split_by_variables(tests)
    if batch.task == "collect":
        # A fork may turn out to be unusable when it imports torch. That must not happen in the middle of a file.
        no_fork = collected.may_import_torch
        if collected.has_own_loop:
            files = group_in_units(plain, whole_files=True)
            return Choice(later=later + [Batch.of(file, no_fork=no_fork) for file in files])
        return Choice(later=later + share_between_jobs(plain, state.jobs, state.durations, no_fork=no_fork))
    for test in plain:
        test.is_taken = True
    positions = {id(case): position for position, case in enumerate(collected.cases)}
    return Choice([(positions[id(test.case)], test) for test in plain], later)
