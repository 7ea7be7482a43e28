"""pytest's processes: their environment, their output, and suites that do unusual things in them."""

import threading
from pathlib import Path

import psutil
import pytest
from support import MACHINE, check, command, make_wheel, project, start, write
from support.suites import HEAD, SHORT_TIMEOUT, STUCK, between, suite

from wheel_check.host.pythons import find_python
from wheel_check.util.errors import RunnerError

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.parametrize(
    ("files", "metadata"),
    [
        ({"pyproject.toml": '[dependency-groups]\nbase = ["six"]\ntests = [{include-group = "base"}]'}, ""),
        ({}, "Provides-Extra: test\nRequires-Dist: demo[a]; extra == 'test'\nRequires-Dist: six; extra == 'a'\n"),
        ({"tests/requirements_test.txt": "six"}, ""),
        ({"requirements-test.txt": "\ufeff# for tests\r\nsix  # why\r\n"}, ""),
    ],
)
def test_requirements_are_found(files, metadata):
    write(files | {"test_a.py": "import demo, six\ndef test_a(): pass"})
    assert check("test", make_wheel(metadata=metadata)).status == 0


def test_paths_can_be_patterns():
    write(dict.fromkeys(("t/test_a1.py", "t/deep/test_a2.py", "t/test_b.py"), HEAD + "def test_x(): pass"))
    result = check("test", make_wheel(), config='test.paths = ["t/**/test_a*.py::test_x"]')
    assert {test["id"] for test in result.report["tests"]} == {"t/test_a1.py::test_x", "t/deep/test_a2.py::test_x"}


def test_a_wrong_path_is_refused_before_the_build():
    project(config='test.paths = ["tests/absent*.py"]')
    result = command("run")
    assert result.status == 2
    assert "there is no tests/absent*.py in the project" in result.text
    assert "[build]" not in result.text


def test_the_heartbeat_names_the_running_test():
    write({"test_a.py": HEAD + "def test_slow(): time.sleep(1.5)"})
    quicker = "import sys, wheel_check.cli as c, wheel_check.util.progress as p; p.HEARTBEAT = 0.4; sys.exit(c.main())"
    assert "still at test_a.py::test_slow" in command("test", make_wheel(), program=("-c", quicker)).text


@pytest.mark.parametrize("arguments", ["", "-s"])
@pytest.mark.slow
def test_memory_and_logs_stay_small_when_a_test_prints_a_lot(arguments):
    write({"test_a.py": HEAD + "def test_a():\n    for _ in range(400): os.write(1, b'x' * 999_999 + b'\\n')"})
    peak = 0
    with start("test", make_wheel(), f"--pytest-args={arguments}") as process:
        threading.Thread(target=process.stderr.read, daemon=True).start()  # -s shows the output there
        while process.poll() is None:
            try:
                family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                continue
    assert process.returncode == 0
    assert 0 < peak < 150 << 20
    assert Path(".wheel-check/default/logs/test.log").stat().st_size < 40 << 20


def test_files_that_cannot_share_a_process():
    once = "assert not hasattr(sys, 'taken'); sys.taken = True\ndef test_%s(): pass"
    assert suite({f"test_{name}.py": once % name for name in "ab"}, 'isolation = "file"').status == 0


@pytest.mark.slow
def test_a_test_that_forks_or_runs_pytest_confuses_nothing():
    tests = """
        def test_forks(recwarn):
            if (pid := os.fork()) == 0: os._exit(0)
            os.waitpid(pid, 0)
            assert not recwarn
        def test_nests(tmp_path):
            (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
            assert subprocess.call([sys.executable, "-m", "pytest", tmp_path], close_fds=False) == 1
    """
    assert suite(tests).tests == {"test_forks": "passed", "test_nests": "passed"}


@pytest.mark.parametrize("minor", [9, 13])
@pytest.mark.slow
def test_other_pythons(minor, monkeypatch):
    try:
        find_python(f"3.{minor}")
    except RunnerError:
        pytest.skip(f"needs Python 3.{minor}")
    for name in ("PIP_NO_INDEX", "PIP_CONFIG_FILE", "PIP_FIND_LINKS"):  # an older Python takes an older pytest
        monkeypatch.setenv(name, MACHINE.get(name, ""))
    tests = between(STUCK) + f"\ndef test_version(): assert sys.version_info[1] == {minor}"
    result = suite(tests, f'isolation = "file"\n{SHORT_TIMEOUT}', "--python", f"3.{minor}")
    assert list(result.tests.values()) == ["passed", "timeout", "passed", "passed"]
    assert "in test_culprit" in result.says("test-timeout")
    assert check("smoke", make_wheel(), "--python", f"3.{minor}").status == 0


def test_a_suite_that_fakes_the_file_system_or_switches_xdist_off():
    tests = (
        "def test_a(monkeypatch):\n    for name in ('lseek', 'write', 'getpid'): monkeypatch.setattr(os, name, None)"
    )
    assert suite(tests, 'requires = ["pytest-xdist"]\nargs = "-p no:xdist"').status == 0
