"""Retries and the other settings of [[test.override]]."""

from pathlib import Path

import pytest
from support.suites import junit, suite

pytestmark = pytest.mark.usefixtures("offline")


def flaky(tmp_path, failure="assert False"):
    return f"""
        def test_flaky():
            with open("{tmp_path}/pids", "a+") as file:
                file.write(f"{{os.getpid()}}\\n")
            if len(open("{tmp_path}/pids").readlines()) < 3: {failure}
        def test_next(): pass
    """


OVERRIDE = '[[test.override]]\nmatch = "test_a.py::test_flaky"\nreason = "variance"\n'


@pytest.mark.parametrize(("failure", "arguments"), [("assert False", ""), ("os.abort()", ""), ("assert False", "-x")])
def test_a_retry_runs_in_a_new_process_and_is_flaky_everywhere(tmp_path, failure, arguments):
    result = suite(flaky(tmp_path, failure), f'args = "{arguments}"\n{OVERRIDE}retries = 2')
    assert result.status == 0
    assert result.tests == {"test_flaky": "flaky", "test_next": "passed"}
    assert len(set(Path("pids").read_text().split())) == 3
    assert junit()["test_flaky"] == ["flakyFailure"]
    assert "test-flaky" in result.text
    assert "Flaky (1)" in Path(".wheel-check/default/report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "warnings"),
    [
        ("retries = 1", set()),
        ("retries = 2\nuntil = 2020-01-01", {"test-override-expired"}),
        ('retries = 2\nvariants = ["rocm"]\n[variants.cpu]\n[variants.rocm]', set()),
    ],
)
def test_retries_that_run_out_or_do_not_apply(tmp_path, settings, warnings):
    result = suite(flaky(tmp_path), OVERRIDE + settings)
    assert result.tests["test_flaky"] == "failed"
    assert result.rules("warning") == warnings


def test_overrides_skip_set_variables_and_extend_deadlines():
    tests = """
        AT_IMPORT = os.environ.get("DEMO_FAST")
        def test_plain(): assert AT_IMPORT is None
        def test_special(): assert AT_IMPORT == "0"; time.sleep(3.2)
        def test_broken(): assert False
    """
    config = """
        timeout = 3
        protect-env = ["DEMO_*"]
        override = [
            { match = "*special", env = { DEMO_FAST = 0 }, timeout = 30, reason = "slow path" },
            { match = "*broken", skip = true, reason = "driver bug" },
            { match = "*gone", retries = 1, reason = "old" },
        ]
    """
    result = suite(tests, config)
    assert result.status == 0
    assert result.tests == {"test_plain": "passed", "test_special": "passed", "test_broken": "skipped"}
    assert "*gone" in result.says("test-override-unused")
    assert "DEMO_FAST (1 test)" in result.says("test-env-changed")


LEAK_HOOK = """
    def pytest_sessionfinish(session, exitstatus):
        if exitstatus == 0 and hasattr(sys, "leak"): session.exitstatus = 1
"""
LEAK_FIXTURE = """
    @pytest.fixture(scope="session", autouse=True)
    def no_leak():
        yield
        assert not hasattr(sys, "leak")
"""


@pytest.mark.parametrize(
    ("conftest", "first", "failure", "errors"),
    [
        (LEAK_HOOK, "sys.leak = 1", "assert False", {"test-pytest-status"}),
        (LEAK_HOOK, "sys.leak = 1", "os.abort()", {"test-pytest-status"}),
        (LEAK_FIXTURE, "sys.leak = 1", "pass", {"test-failed"}),
        (LEAK_HOOK + LEAK_FIXTURE, "pass", "assert False", set()),
    ],
    ids=["hook", "hook after a crash", "fixture", "sound"],
)
def test_a_retry_hides_no_failure_of_the_session(tmp_path, conftest, first, failure, errors):
    tests = f"""
        def test_first(): {first}
        def test_flaky():
            if not os.path.exists("{tmp_path}/tried"): os.mkdir("{tmp_path}/tried"); {failure}
    """
    assert suite({"conftest.py": conftest, "test_a.py": tests}, OVERRIDE + "retries = 1").errors == errors


@pytest.mark.parametrize("config", ["", 'isolation = "file"\npaths = ["a", "b/test_b.py::test_b", "c", "test_d.py"]'])
def test_a_skipped_file_or_folder_is_not_imported(config):
    broken = dict.fromkeys(["a/test_a.py", "b/test_b.py", "c/deep/conftest.py", "c/deep/test_c.py"], "os.abort()")
    patterns = ("a/test_a.py::*", "b", "c/*deep/")
    config += "".join(f'\n[[test.override]]\nmatch = "{each}"\nreason = "no driver"\nskip = true' for each in patterns)
    result = suite(broken | {"test_d.py": "def test_d(): pass", "c/not_deep/data.txt": ""}, config)
    assert result.status == 0
    assert sorted(result.tests.values()) == ["passed", "skipped", "skipped", "skipped"]
    assert "3 skipped: override: no driver" in result.says("test-skips")
    assert result.rules("warning") == set()
