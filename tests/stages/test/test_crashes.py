"""Crashes, hangs and processes that are left running."""

import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import Outcome, is_running, make_wheel, start, wait_for, write
from support.suites import HEAD, ISOLATIONS, SHORT_TIMEOUT, STUCK, between, junit, suite

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.parametrize(
    ("culprit", "words"),
    [
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("os._exit(0)", "status 0"),
        ("os.killpg(0, 15)", "SIGTERM"),
    ],
)
@pytest.mark.parametrize("isolation", ["session", "file"])
def test_a_crash_is_pinned_on_its_test_and_the_rest_run(culprit, words, isolation):
    result = suite(between(culprit), f'isolation = "{isolation}"')
    assert result.tests == {"test_first": "passed", "test_culprit": "crashed", "test_last": "passed"}
    assert result.status == 1
    assert result.errors == {"test-crashed"}
    assert words in result.says("test-crashed")
    assert "last words" in result.says("test-crashed")
    assert junit()["test_culprit"] == ["error"]


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_a_hang_in_c_with_signals_blocked_shows_its_stack(isolation):
    result = suite(between(STUCK), f'{SHORT_TIMEOUT}\nisolation = "{isolation}"')
    assert result.tests == {"test_first": "passed", "test_culprit": "timeout", "test_last": "passed"}
    assert re.search(r'test_a.py", line \d+ in test_culprit', result.says("test-timeout"))


@pytest.mark.parametrize(
    ("code", "outcome", "isolation"),
    [
        ("os.abort()", "crashed", "session"),
        ("os.abort()", "crashed", "test"),
        ("os._exit(0)", "crashed", "session"),
        ("os._exit(0)", "crashed", "file"),
        (STUCK, "timeout", "file"),
    ],
)
def test_trouble_in_collection_is_pinned_on_its_file(code, outcome, isolation):
    files = {"test_a.py": "def test_a(): pass", "test_b.py": code, "test_c.py": "def test_c(): pass"}
    result = suite(
        files, f'timeout = 3\nisolation = "{isolation}"\npaths = ["test_a.py::test_a", "test_b.py", "test_c.py"]'
    )
    assert result.status == 1
    assert result.tests == {"test_a": "passed", "test_b.py": outcome, "test_c": "passed"}


@pytest.mark.parametrize("isolation", ["session", "file"])
@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("atexit.register(os.abort)", "test-crashed"),
        ("atexit.register(os._exit, 0)", "test-crashed"),
        ("ctypes.CDLL(None).on_exit(ctypes.CDLL(None).abort, None)", "test-crashed"),
        ("threading.Thread(target=time.sleep, args=[300]).start()", "test-timeout"),
    ],
)
def test_trouble_at_exit_fails_the_stage(code, rule, isolation):
    result = suite(f"import atexit, threading\ndef test_a(): {code}", f'timeout = 3\nisolation = "{isolation}"')
    assert result.status == 1
    assert result.tests == {"test_a": "passed"}
    assert "test_a.py at exit" in result.says(rule)


def test_a_suite_that_crashes_on_every_test_stops_early():
    result = suite("@pytest.mark.parametrize('n', range(200))\ndef test_a(n): os.abort()")
    assert list(result.tests.values()) == ["crashed"] * 10 + ["not-run"] * 190
    assert "in a row" in result.says("test-stopped")


def test_the_sessions_deadline():
    result = suite("@pytest.mark.parametrize('n', range(99))\ndef test_a(n): time.sleep(1)", "session-timeout = 4")
    assert set(result.tests.values()) == {"passed", "timeout", "not-run"}
    assert "session's 4 s" in result.says("test-timeout")


@ISOLATIONS
def test_orphans_are_ended_and_reported_and_bystanders_are_not(tmp_path, isolation):
    tests = f"""
        def test_a(capfd):
            with capfd.disabled():  # so that it holds our output open
                os.system("env -i setsid sleep 987 & echo $! > {tmp_path}/pid")
    """
    with subprocess.Popen(["sleep", "987"]) as bystander:
        try:
            result = suite(tests, f'isolation = "{isolation}"')
            assert bystander.poll() is None
        finally:
            bystander.kill()
    assert result.status == 0
    assert not is_running(Path("pid").read_text())
    assert "sleep 987" in result.says("test-orphans")


def test_an_interrupted_run_shows_the_failures_so_far_and_the_running_test(tmp_path):
    tests = f"def test_wrong(): assert 0\ndef test_slow(): os.mkdir('{tmp_path}/started'); time.sleep(60)\ndef test_last(): pass"
    write({"test_a.py": HEAD + tests})
    with start("test", make_wheel(), "--json") as process:
        wait_for(Path("started").exists)
        time.sleep(0.2)
        process.send_signal(signal.SIGTERM)
        output = process.communicate()
    result = Outcome(process.returncode, *output)
    assert result.status == 128 + signal.SIGTERM
    assert result.tests == {"test_wrong": "failed", "test_slow": "timeout", "test_last": "not-run"}
    assert "test_wrong" in result.says("test-failed")
    assert "test_a.py::test_slow" in result.says("test-interrupted")
    assert "in test_slow" in result.says("test-interrupted")
    assert junit()["test_wrong"] == ["failure"]
    assert junit()["test_slow"] == ["error"]
