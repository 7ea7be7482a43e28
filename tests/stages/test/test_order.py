"""A file that jobs have divided gets the verdict that it has in order, and no failure gets a hidden retry."""

import textwrap

import pytest
from support.suites import suite

from wheel_check.config import schema
from wheel_check.run.record import Suite
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.new_files import NewFiles
from wheel_check.stages.test.order import OrderCheck
from wheel_check.stages.test.results import Results
from wheel_check.stages.test.state import ProcessTests, State
from wheel_check.util.progress import Progress

PACKAGE = {"demo/__init__.py": "SEEN = []"}


def judge(outcome_of, parts=("ab", "cd")):
    """Run the tests a to d in these parts. `outcome_of` gets a test, its part, and all parts that run with it."""
    state = State(schema.Test(), None, Results([]), Suite(), Progress(), None)
    tests = state.results.add_cases([Case(f"t.py::{name}", "t.py", name) for name in "abcd"])
    runs = []

    def run(groups):
        runs.append(["".join(test.case.function for test in group) for group in groups])
        for group, part in zip(groups, runs[-1], strict=True):
            for test in group:
                test.add_attempt(outcome_of(test.case.function, part, runs), 0)

    state.processes = [ProcessTests([tests["abcd".index(name)] for name in part]) for part in parts]
    run([process.started for process in state.processes])
    OrderCheck(state, lambda _, batches: run([batch.tests for batch in batches])).run()
    failed = "".join(test.case.function for test in tests if test.result.outcome != "passed")
    return failed, [finding.rule for finding in state.findings], len(runs)


@pytest.mark.parametrize(
    ("fails", "expected"),
    [
        (lambda test, part, runs: False, ("", [], 1)),
        (lambda test, part, runs: test == "c", ("c", [], 2)),
        (lambda test, part, runs: test == "c" and "b" not in part, ("", ["test-order"], 12)),
        (lambda test, part, runs: test == "a" and len(runs[-1]) > 1, ("", ["test-order"], 13)),
        (lambda test, part, runs: test == "c" and len(runs) == 1, ("c", ["test-order"], 4)),
        (lambda test, part, runs: test == "c" and len(runs) % 2, ("c", ["test-order"], 6)),
        (lambda test, part, runs: test == ("d" if "b" in part else "c"), ("d", ["test-order"], 12)),
        (lambda test, part, runs: test == "c" and len(runs) != 2, ("c", ["test-order"], 8)),
    ],
    ids=["passes", "fails", "needs b", "is disturbed", "fails once", "is flaky", "another in order", "passes once"],
)
def test_the_outcomes_in_order_count_only_if_the_divided_file_always_fails(fails, expected):
    assert judge(lambda *arguments: "failed" if fails(*arguments) else "passed") == expected


def test_a_whole_file_and_one_with_a_crash_do_not_run_again():
    assert judge(lambda test, *_: "failed" if test == "c" else "passed", ["abcd"]) == ("c", [], 1)
    assert judge(lambda test, *_: "crashed" if test == "c" else "passed") == ("c", [], 1)


def test_new_files_are_hidden_and_come_back(tmp_path):
    folder = tmp_path / "copy"
    (folder / "tests").mkdir(parents=True)
    (folder / "tests/old").write_text("old")
    new_files = NewFiles(folder, tmp_path)
    (folder / "tests/new").write_text("first")
    with new_files.hidden():
        assert [path.name for path in folder.glob("*/*")] == ["old"]
        (folder / "tests/new").write_text("second")
        (folder / "tests/other").mkdir()
    assert {path.name: path.read_text() for path in folder.glob("*/*")} == {"old": "old", "new": "first"}


def divided(tmp_path, first, second):
    """Return a file whose first test waits until another job has started the second."""
    return textwrap.dedent(f"""
        from pathlib import Path
        def test_first():
            while not os.path.exists("{tmp_path}/ended"): time.sleep(0.02)
            {first}
        def test_second():
            try: {second}
            finally: open("{tmp_path}/ended", "w").close()
        def test_third(): pass
    """)


@pytest.mark.usefixtures("offline")
def test_a_test_that_needs_a_file_from_its_neighbour_passes_even_with_maxfail(tmp_path):
    tests = divided(tmp_path, "Path('made').mkdir()", "assert Path('made').exists()")
    result = suite(tests, 'jobs = 2\ntimeout = 60\nargs = "-x"')
    assert (result.status, list(result.tests.values())) == (0, ["passed"] * 3)
    assert "test_second failed when jobs divided the file" in result.says("test-order")


@pytest.mark.slow
@pytest.mark.usefixtures("offline")
def test_a_test_that_fails_only_the_first_time_fails(tmp_path):
    result = suite(divided(tmp_path, "pass", f"assert Path('{tmp_path}/ended').exists()"), "jobs = 2\ntimeout = 60")
    assert (result.errors, result.tests["test_second"]) == ({"test-failed"}, "failed")
    assert "may be flaky" in result.says("test-order")


@pytest.mark.slow
@pytest.mark.usefixtures("offline")
def test_a_replaced_failure_does_not_hide_one_at_the_end_of_the_session(tmp_path):
    files = {
        "conftest.py": "def pytest_sessionfinish(session):\n if 'leak' in demo.SEEN: session.exitstatus = 1",
        "test_a.py": "def test_leak(): demo.SEEN.append('leak')",
        "test_b.py": divided(tmp_path, "getattr(demo.SEEN, 'append')(1)", "assert 1 in demo.SEEN"),
    }
    files["test_a.py"] += "; time.sleep(1.2)"  # its job then takes a part of the other file
    result = suite(files, "jobs = 2\ntimeout = 60", package=PACKAGE)
    assert set(result.tests.values()) == {"passed"}
    assert (result.errors, result.rules("warning")) == ({"test-pytest-status"}, {"test-order"})
