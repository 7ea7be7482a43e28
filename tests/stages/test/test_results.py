"""The results of tests across processes, without any process."""

import pytest

from wheel_check.config.schema import Override
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.results import Results


def cases(keys):
    """Return cases with numbered ids, as pytest gives to objects."""
    return [Case(f"t.py::f[case{number}]", "t.py", "t.py::f", key, False) for number, key in enumerate(keys)]


@pytest.mark.parametrize(
    ("attempts", "outcome"),
    [
        (["failed", "passed"], "flaky"),
        (["crashed", "skipped"], "crashed"),
        (["failed", "timeout"], "timeout"),
        (["passed", "failed"], "failed"),
        (["flaky", "passed"], "flaky"),
    ],
)
def test_attempts_add_up(attempts, outcome):
    [entry] = Results([]).add_cases(cases("a"))
    for attempt in attempts:
        entry.add_attempt(attempt, 1)
    assert entry.result.outcome == outcome
    assert entry.result.seconds == 2


def test_a_case_is_found_by_its_key_and_not_by_its_id():
    results = Results([])
    first, _, _ = results.add_cases(cases("abc"))
    assert results.take([first], cases("bca")) == [(2, first)]


@pytest.mark.parametrize(("before", "after"), [("aaa", "aaa"), ("abc", "xyz"), ("abc", "abz")])
def test_one_process_takes_a_whole_function_whose_cases_it_cannot_recognise(before, after):
    results = Results([])
    entries = results.add_cases(cases(before))
    assert results.take(entries[:1], cases(after)) == list(enumerate(entries))
    assert results.take(entries[1:], cases(after)) == []


@pytest.mark.parametrize(("before", "after", "attempts"), [("aaa", "aaa", 1), ("abc", "xyz", 1), ("abc", "xy", 0)])
def test_otherwise_such_cases_do_not_run(before, after, attempts):
    results = Results([])
    first, *rest = results.add_cases(cases(before))
    first.attempts = attempts
    assert results.take(rest, cases(after)) == []
    assert [entry.result.outcome for entry in rest] == ["not-run"] * 2
    assert "could not tell it from the other cases" in rest[0].result.message


def test_a_retry_of_such_a_function_cannot_replace_a_failure_that_gets_none():
    results = Results([])
    final, retried = results.add_cases(cases("ab"))
    final.add_attempt("failed", 1)
    retried.add_attempt("failed", 1)
    final.is_taken = True
    assert results.take([retried], cases("xy")) == []
    assert "not retried" in retried.result.message


def test_a_pass_that_must_be_repeated_does_not_count_if_the_case_is_gone():
    results = Results([])
    first, _ = results.add_cases(cases("ab"))
    first.add_attempt("passed", 1)
    assert results.take([first], cases("b")) == []
    assert first.result.outcome == "not-run"


def test_an_override_still_skips_a_case_of_such_a_function():
    results = Results([Override(match="*[case1]", reason="broken", skip=True)])
    entries = results.add_cases(cases("abc"))
    assert [position for position, _ in results.take(entries, cases("xyz"))] == [0, 2]


def test_a_file_keeps_its_first_failure():
    results = Results([])
    for outcome in ("skipped", "crashed", "error", "not-run"):
        results.add_file("t.py", outcome)
    assert [result.outcome for result in results.all] == ["crashed"]
