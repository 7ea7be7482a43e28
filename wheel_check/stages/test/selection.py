"""Decides which of the tests that a process has collected it runs itself, and which go to other processes."""

from dataclasses import dataclass, field

from wheel_check.stages.test import rules, shards
from wheel_check.stages.test.batch import Batch, split_between_jobs, split_by_variables
from wheel_check.stages.test.events import Case, Collected
from wheel_check.stages.test.results import Entry
from wheel_check.stages.test.state import State


@dataclass
class Choice:
    """The tests for this process, each with its position in the collection, and the batches for later processes."""

    tests: list[tuple[int, Entry]] = field(default_factory=list)
    later: list[Batch] = field(default_factory=list)


def choose(state: State, batch: Batch, collected: Collected) -> Choice:
    """Record what a process has collected, and divide it."""
    if batch.task == "list":
        return Choice(later=_batch_for_each_file(state, collected.files))
    if batch.tests is not None:
        return _find_again(state, batch.tests, collected.cases)
    state.results.add_deselected(collected.deselected)
    cases = state.last_failed.choose(collected.cases) if state.last_failed else collected.cases
    if state.shard and batch.files is None:
        if state.first_collection is None and shards.splittable_functions(cases):
            state.first_collection = cases  # only a second process can show whether their parameters are random
            return Choice(later=[batch])
        split = shards.stable_functions(cases, state.first_collection or [])
        state.suite.collection = shards.digest_of_cases(cases, split)
        cases = shards.cases_of_shard(cases, split, state.shard)
    elif batch.files is None:
        state.suite.collection = shards.digest_of_cases(cases, set())
    return _divide(state, batch, state.results.add_cases(cases), collected.cases)


def _batch_for_each_file(state: State, files: dict[str, str]) -> list[Batch]:
    state.suite.collection = shards.digest(files.values())
    own = shards.files_of_shard(files.values(), state.shard)
    if state.last_failed:
        own = set(filter(state.last_failed.has_file, own))
    state.listed_files = len(own)
    if state.settings.isolation == "file":
        return [Batch("run", {path: name}) for path, name in files.items() if name in own]
    return [Batch("collect", {path: name}) for path, name in files.items() if name in own]


def _find_again(state: State, tests: list[Entry], cases: list[Case]) -> Choice:
    taken = state.results.take(tests, cases)
    wanted = set(tests)
    for function in {test.case.function for _, test in taken if test not in wanted}:
        state.add_once(rules.CASES_TOGETHER.at(function, "all its cases ran in one process"))
    return Choice(taken)


def _divide(state: State, batch: Batch, tests: list[Entry], cases: list[Case]) -> Choice:
    if state.settings.isolation == "test":
        return Choice(later=[Batch.of([test]) for test in tests])
    plain, later = split_by_variables(tests)
    if batch.task == "collect":
        return Choice(later=later + split_between_jobs(plain, state.settings.jobs))
    for test in plain:
        test.is_taken = True
    positions = {id(case): position for position, case in enumerate(cases)}
    return Choice([(positions[id(test.case)], test) for test in plain], later)
