"""--last-failed, and pytest's own arguments."""

from pathlib import Path

import pytest
from support import check, command, make_wheel, project, write
from support.front_ends import invoke, nox
from support.matrix import FRONT_ENDS
from support.sources import PURE_PROJECT, commit
from support.suites import suite

from wheel_check.cli import main
from wheel_check.cli.passed_on import split_for_nox
from wheel_check.run.record import Record
from wheel_check.run.record import TestResult as Result
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.last_failed import LastFailed

pytestmark = pytest.mark.usefixtures("offline")
MIXED = {
    "test_a.py": """
        def test_good(): pass
        @pytest.mark.parametrize("n", [1, 2])
        def test_bad(n): assert n == 1 or "FIXED" in os.environ
    """,
    "test_b.py": "assert 'FIXED' not in os.environ, 'it was imported'\ndef test_other(): pass",
}


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_last_failed_runs_only_the_failures(isolation):
    checks = "[[check]]\nname = 'good'\ncommand = 'true'\n[[check]]\nname = 'bad'\ncommand = 'test $FIXED'"
    assert suite(MIXED, f"isolation = '{isolation}'\nmin-passed = 3\n{checks}").status == 1
    again = check("test", "--last-failed", env={"FIXED": "1"})
    assert (again.status, again.report["verdict"]) == (0, "incomplete")
    assert again.tests == {"test_bad[2]": "passed", "bad": "passed"}
    before = Path(".wheel-check/default/report.json").read_bytes()
    assert main(["test", "--", "--lf"]) == 2
    assert Path(".wheel-check/default/report.json").read_bytes() == before


def test_last_failed_outlives_a_build_and_never_allows_an_upload(index):
    config = f"publish.repository-url = '{index.url}'\nnightly.version = '{{base}}.dev1'"
    project(PURE_PROJECT | {"demo/__init__.py": "ANSWER = 41"}, config)
    assert check("run").errors == {"test-failed"}
    write({"demo/__init__.py": "ANSWER = 42"})
    commit()
    fixed = check("run", "--last-failed")
    assert (set(fixed.stages.values()), fixed.report["verdict"]) == ({"passed"}, "incomplete")
    refused = command("upload", env={"TWINE_PASSWORD": "not-a-real-one"})
    assert refused.status == 1
    assert "narrowed by --last-failed" in refused.text


def test_failures_are_remembered_until_they_run_again():
    record = Record(tests=[Result("a.py::x", "failed"), Result("a.py::y", "crashed"), Result("b.py", "error")])
    record.start_stage("test")
    record.tests = [Result("a.py::x", "passed"), Result("a.py::y", "not-run"), Result("c.py::z", "timeout")]
    assert record.failed_tests() == ["a.py::y", "b.py", "c.py::z"]
    record.tests.append(Result("b.py::w", "passed"))
    assert record.failed_tests() == ["a.py::y", "c.py::z"]


def test_a_failed_file_or_a_vanished_case_runs_whole():
    names = ["a.py::x[1]", "a.py::x[2]", "a.py::y[0.7]", "a.py::yy", "t/b.py::C::z", "t/bb.py::z"]
    chosen = LastFailed(["a.py::x[2]", "a.py::y[0.3]", "t/b.py"]).choose([Case(name, "", "") for name in names])
    assert [case.id for case in chosen] == ["a.py::x[2]", "a.py::y[0.7]", "t/b.py::C::z"]


@pytest.mark.parametrize("front_end", ["cli", "nox", "invoke"])
def test_arguments_after_the_dashes_go_to_pytest(front_end):
    write(FRONT_ENDS | {"test_a.py": "import demo\ndef test_a(): print('from the test')\ndef test_b(): assert 0"})
    wheel, words = make_wheel(), ["-s", "-k", "test_a and not test_b"]
    if front_end == "nox":
        result = nox("-s", "wheel_audit", "wheel_test", "--", *words, wheel)
    elif front_end == "invoke":
        result = invoke("wheel-test", f"--wheel={wheel}", "--", *words)
    else:
        result = command("test", wheel, "--", *words)
    assert result.status == 0
    assert all(text in result.text for text in ("1 passed", "INCOMPLETE", "tests narrowed", "from the test"))


@pytest.mark.parametrize(
    ("name", "words", "own", "rest"),
    [
        ("test", "-k x --variant cpu a.whl -v --runslow", "--variant cpu a.whl -v", "-k x --runslow"),
        ("test", "--out=run t/a.py::x -- -v --json", "--out=run", "t/a.py::x -v --json"),
        ("test", "--varaint=cpu --shard-id=1", "--varaint=cpu", "--shard-id=1"),
        ("run", "--frobnicate --lf -x", "--frobnicate", "--lf -x"),
        ("shell", "--out run pytest -v -- x", "--out run", "pytest -v -- x"),
        ("shell", ". -- ls -C", ".", "ls -C"),
    ],
)
def test_nox_arguments_are_divided(name, words, own, rest):
    assert split_for_nox(name, words.split()) == (own.split(), rest.split())


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--out", "a b", "--", "--pdb", "-k", "x y"], "wheel-check shell --out 'a b' -- pytest --pdb -k 'x y'"),
        (["--pytest-args=--trace"], "wheel-check shell -- pytest --trace"),
        (["--repeat", "run", "--", "--co"], "wheel-check shell --out run -- pytest --co"),
        (["--repeat", "run", "--out", "other"], "cannot be combined"),
        (["-k", "x"], "after --: arguments for pytest"),
        (["--", "--sw"], "Use --last-failed"),
    ],
)
def test_arguments_that_cannot_work_say_what_to_use(words, advice, capsys):
    assert main(["test", *words]) == 2
    assert advice in capsys.readouterr().err


def test_the_stop_after_the_first_failure_is_no_second_error():
    result = suite("def test_a(): assert 0\ndef test_b(): pass", "", "--pytest-args=-x")
    assert (result.errors, result.tests) == ({"test-failed"}, {"test_a": "failed", "test_b": "not-run"})


def test_pdb_in_the_projects_options_does_not_end_the_session():
    result = suite("def test_a(): assert 0\ndef test_b(): pass", "args = '--pdb'")
    assert result.tests == {"test_a": "failed", "test_b": "passed"}
