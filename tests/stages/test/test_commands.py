"""`test.directory`, `test.env`, `test.before` and `[[check]]`."""

import json
import signal
from pathlib import Path

import pytest
from support import check, make_wheel, start, wait_for, write
from support.suites import PACKAGE, junit, suite

pytestmark = pytest.mark.usefixtures("offline")

READER = {"demo/__init__.py": "def read(path='data/table.txt'): return open(path).read()"}


def checks(**commands):
    return "".join(f"[[check]]\nname = '{name}'\ncommand = {json.dumps(text)}\n" for name, text in commands.items())


def test_directory_variables_and_before_reach_the_tests_and_the_checks():
    tests = """
        AT_IMPORT = os.environ["DEMO_MODE"]
        def test_start(): assert os.getcwd() == os.environ["PWD"] == os.path.dirname(os.path.dirname(__file__))
        def test_made(): assert demo.read("made.txt") == AT_IMPORT == "1"
        def test_own_choice():
            with pytest.raises(FileNotFoundError): demo.read()
    """
    config = """
        directory = "test"
        paths = ["unit"]
        isolation = "file"
        require-run = ["unit/test_a.py::test_made", "check::all"]
        protect-env = ["DEMO_*"]
        env = { DEMO_MODE = 1, PATH = "/usr/bin:/bin" }
        before = ["python -c 'import demo'", "printf $DEMO_MODE > made.txt"]
        [[check]]
        name = "all"
        command = 'wheel=x; test ${wheel}$DEMO_MODE = x1; test -f test/made.txt; python -m zipfile -t {wheel}'
    """
    write({"test/data/table.txt": "x", "test/test_other.py": "assert False"})
    result = suite({"test/unit/test_a.py": tests}, config, "--out", "a folder", package=READER)
    assert result.tests == dict.fromkeys(["test_start", "test_made", "test_own_choice", "all"], "passed")
    assert [(each["rule"], each["where"]) for each in result.report["findings"]] == [
        ("test-file-hidden", "test/data/table.txt")
    ]


@pytest.mark.parametrize("directory", ["..", "/tmp", "absent", "test_a.py"])
def test_a_directory_that_is_not_a_folder_of_the_project(directory):
    result = suite("def test_a(): pass", f'directory = "{directory}"')
    assert result.status == 2
    assert "test.directory" in result.text


def test_a_failure_of_before_stops_the_stage():
    result = suite("def test_a(): pass", 'before = ["echo no $((1 + 1)); exit 3", "touch x"]\n' + checks(a="true"))
    assert (result.errors, result.tests) == ({"test-before-failed"}, {})
    assert "status 3" in result.says("test-before-failed")
    assert "no 2" in result.says("test-before-failed")
    assert "no 2" in Path(".wheel-check/default/logs/test-before.log").read_text()


def test_before_cannot_patch_the_wheel_unnoticed():
    site = "$VIRTUAL_ENV/lib/python*/site-packages"
    write(PACKAGE)
    before = f"echo >> demo/__init__.py; cd {site}; touch demo/table.txt helper.py"
    result = suite("def test_a(): pass", f'before = "{before}"')
    assert "wheel: demo/__init__.py, demo/table.txt, helper.py " in result.says("test-wheel-changed")


def test_checks_run_after_failed_tests_under_the_guards_and_the_supervisor():
    write({"data/table.txt": "x"})
    commands = checks(
        fails="echo too $((1 + 1)); false; true",
        crashes="kill -SEGV $$",
        reads="python -c 'import demo; demo.read()'",
        leaves="sleep 300 &",
        hangs="sleep 300",
    )
    result = suite("def test_a(): assert False", commands + "timeout = 0.2", package=READER)
    assert result.tests == {
        "test_a": "failed",
        "fails": "failed",
        "crashes": "crashed",
        "reads": "failed",
        "leaves": "passed",
        "hangs": "timeout",
    }
    assert result.errors == {"test-failed", "test-check-failed"}
    assert result.rules("warning") == {"test-orphans", "test-file-hidden"}
    assert "too 2" in result.says("test-check-failed")
    assert "too 2" in Path(".wheel-check/default/logs/check-fails.log").read_text()
    assert junit()["fails"] == ["failure"]


@pytest.mark.parametrize(
    ("tests", "errors"),
    [("", {"test-none-executed", "test-min-passed"}), ("def test_a(): pass", {"test-wheel-unused"})],
)
def test_commands_do_not_stand_in_for_tests(tests, errors):
    write({"test_a.py": tests})
    use = "python -c 'import demo'"
    assert suite({}, f'min-passed = 1\nbefore = "{use}"\n' + checks(a=use)).errors == errors


def test_each_check_runs_in_one_shard_and_the_merge_needs_all():
    config = checks(**{name: f"echo {name} >> {Path.cwd()}/ran" for name in "abc"})
    for number in (1, 2):
        assert suite("def test_a(): pass", config, "--shard", f"{number}/2", "--out", f"run{number}").status == 0
    assert sorted(Path("ran").read_text().split()) == ["a", "b", "c"]
    assert check("report", "run1", "run2").status == 0
    report = Path("run2/report.json")
    report.write_text(json.dumps(json.loads(report.read_text()) | {"tests": []}))
    assert "check::b" in check("report", "run1", "run2").says("test-check-missing")


def test_an_interrupted_run_names_the_check_that_was_running():
    config = checks(first="false", second=f"touch {Path.cwd()}/started; sleep 300")
    write({"test_a.py": "import demo\ndef test_a(): pass", "wheel-check.toml": config})
    with start("test", make_wheel(folder="wheels"), "--json") as process:
        wait_for(Path("started").exists)
        process.terminate()
        findings = json.loads(process.communicate()[0])["findings"]
    assert process.returncode == 128 + signal.SIGTERM
    places = {(each["rule"], each["where"]) for each in findings}
    assert places >= {("test-check-failed", "check::first"), ("test-interrupted", "check::second")}


def test_tee_hides_no_failure():
    result = suite("def test_a(): pass", checks(bad="false | tee log", good="seq 99999 | tee log | grep -q 1"))
    assert [test["id"] for test in result.report["tests"] if test["outcome"] == "failed"] == ["check::bad"]
