"""What the supervisor concludes from a worker's events, without any process."""

import signal
from pathlib import Path

import pytest

from wheel_check.config import schema
from wheel_check.run.record import Suite
from wheel_check.stages.test import events
from wheel_check.stages.test.attempt import Attempt
from wheel_check.stages.test.batch import Batch
from wheel_check.stages.test.results import Results
from wheel_check.stages.test.state import State
from wheel_check.stages.test.worker import Worker
from wheel_check.util.progress import Progress

COLLECTED = events.Collected([events.Case(f"t.py::{name}", "t.py", f"t.py::{name}") for name in "abc"])
RETRY = [schema.Override(match="*::b", reason="x", retries=1)]


def ran(position, outcome="passed", **fields):
    return [events.Started(position), events.Result(position, outcome, **fields)]


def ending(status):
    return [events.Finishing(), events.Finished(status), events.Exited()]


def play(script, status, overrides=(), **settings):
    """Return the outcomes, the rules of the findings, and the names of the tests in each later batch."""
    state = State(schema.Test(**settings), None, Results(list(overrides)), Suite(), Progress(), None)
    worker = Worker(timeout=600, session_deadline=float("inf"))
    attempt = Attempt(state, Batch("run"), worker, Path("test.log"))
    for event in script:
        attempt.handle(event)
    worker.status = status
    later = ["".join(test.result.id[-1] for test in batch.tests or ()) for batch in attempt.conclude()]
    return [result.outcome for result in state.results.all], [finding.rule for finding in state.findings], later


@pytest.mark.parametrize(("status", "outcome"), [(-signal.SIGSEGV, "crashed"), (0, "crashed"), (None, "timeout")])
def test_a_death_is_blamed_on_the_running_test(status, outcome):
    assert play([COLLECTED, *ran(0), events.Started(1)], status) == (["passed", outcome, "not-run"], [], ["c"])


def test_a_death_between_tests_is_a_finding():
    assert play([COLLECTED, *ran(0)], 0) == (["passed", "not-run", "not-run"], ["test-crashed"], ["bc"])


def test_a_death_in_the_collection_is_blamed_on_the_file():
    assert play([events.Collecting("t.py", "/t.py")], None) == (["timeout"], [], [""])


@pytest.mark.parametrize(
    ("outcome", "overrides", "announced", "status", "findings"),
    [
        ("passed", (), 0, 0, []),
        ("passed", (), 1, 1, ["test-pytest-status"]),
        ("failed", (), 1, 1, []),
        ("failed", (), 3, 3, ["test-pytest-status"]),
        ("failed", (), 1, 0, ["test-crashed"]),
        ("failed", RETRY, 0, 0, []),
        ("failed", RETRY, 1, 1, ["test-pytest-status"]),
    ],
)
def test_the_exit_status_must_follow_from_the_outcomes(outcome, overrides, announced, status, findings):
    script = [COLLECTED, *ran(0), *ran(1, outcome), *ran(2), *ending(announced)]
    assert play(script, status, overrides)[1] == findings


@pytest.mark.parametrize(
    ("has_final_checks", "overrides", "later"),
    [(True, RETRY, ["b", "ca"]), (False, RETRY, ["b", "c"]), (True, (), ["c"])],
)
def test_passed_tests_run_again_only_if_a_retried_crash_skipped_their_final_checks(has_final_checks, overrides, later):
    script = [COLLECTED, *ran(0, has_final_checks=has_final_checks), events.Started(1)]
    assert play(script, -signal.SIGABRT, overrides)[2] == later


def test_a_broken_gpu_context_needs_a_new_process():
    script = [COLLECTED, *ran(0, "failed", gpu_error="device-side assert")]
    assert play(script, 1) == (["failed", "not-run", "not-run"], ["test-gpu-poisoned"], ["bc"])


def test_tests_go_to_other_processes_for_isolation_and_for_their_variables():
    assert play([COLLECTED, *ending(5)], 5, isolation="test")[2] == ["a", "b", "c"]
    overrides = [schema.Override(match="*::b", reason="x", env={"FAST": "0"})]
    assert play([COLLECTED, *ran(0), *ran(1), *ending(0)], 0, overrides) == (["passed", "not-run", "passed"], [], ["b"])


def test_an_event_may_hold_text_that_is_not_unicode():
    assert events.decode(b'{"event": "Collecting", "id": "\\udcff", "path": ""}') == events.Collecting("\udcff", "")
