"""What a failure says: its captured output, its log, its command, and its likely cause."""

import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import check, command, make_wheel, project, write
from support.sources import C_PROJECT
from support.suites import suite

from wheel_check.config.schema import Allow
from wheel_check.run.record import Record, Suite
from wheel_check.run.record import TestResult as Result
from wheel_check.run.suite_rules import check_whole_suite
from wheel_check.stages.test import captured, rules
from wheel_check.util import secrets
from wheel_check.util.text import command_line

pytestmark = pytest.mark.usefixtures("offline")
SECRET = "a secret with spaces"


def test_captured_output_is_in_every_report_masked_and_bounded():
    tests = """
        import logging
        @pytest.fixture
        def noisy():
            print("from", "setup")
            yield
            print("from", "teardown")
        def test_a(noisy):
            print("filler\\n" * 300_000, os.environ["MY_TOKEN"], "from", "Python", flush=True)
            os.write(2, b"from" + bytes([32, 67]))
            logging.warning("from %s", "logging")
            assert 0
        def test_b(): print("from", "a pass")
    """
    result = suite(tests, "jobs = 2", env={"MY_TOKEN": SECRET})
    folder = Path(".wheel-check/default")
    junit = ElementTree.parse(folder / "junit.xml")
    views = [
        result.text,
        (folder / "report.html").read_text(),
        junit.findtext(".//system-out"),
        result.report["tests"][0]["output"],
    ]
    for view in views:
        assert all(
            text in view for text in ("from setup", "**** from Python", "from C", "from logging", "from teardown")
        )
        assert "from a pass" not in view
        assert len(view) < 20_000
    assert SECRET not in result.stdout
    (finding,) = result.report["findings"]
    assert "FAILED test_a.py::test_a" in (folder / finding["log"]).read_text()
    assert finding["repeat"] == "wheel-check shell --out .wheel-check/default -- pytest --pdb test_a.py::test_a"
    assert all(finding["repeat"] in view for view in (*views[:2], junit.findtext(".//failure")))
    assert f"log: {folder}/{finding['log']}" in result.text
    shutil.move(folder, "down loaded")
    assert (
        "repeat: wheel-check shell --out 'down loaded' -- pytest --pdb test_a" in command("report", "down loaded").text
    )


def test_a_cut_never_leaves_half_a_secret():
    secrets.learn(SECRET)
    text = captured.as_text([("Captured stdout call", SECRET + "x" * (captured.MOST_CHARACTERS - 8))])
    assert "spaces" not in text


def test_the_command_for_a_failed_build_fails_the_same_way():
    project(C_PROJECT | {"c.c": "#error it is broken"}, folder="the project")
    (finding,) = check("run", "-C", "the project").report["findings"]
    assert "it is broken" in Path(finding["folder"], finding["log"]).read_text()
    again = command(*shlex.split(finding["repeat"])[1:])
    assert again.status == 1
    assert "build | c.c:1:2: error: #error it is broken" in again.text


def test_the_command_for_another_stage_runs_it_on_a_copy_of_the_run_folder():
    (finding,) = check("smoke", make_wheel({"demo.py": "import absent"}), "--out", "a run").report["findings"]
    assert (finding["repeat"], finding["log"]) == ("wheel-check smoke --repeat 'a run'", "logs/smoke.log")
    evidence = Path("a run/report.json").read_bytes(), Path("a run/logs/smoke.log").read_bytes()
    assert check(*shlex.split(finding["repeat"])[1:]).errors == {finding["rule"]}
    assert (Path("a run/report.json").read_bytes(), Path("a run/logs/smoke.log").read_bytes()) == evidence
    assert check("audit", make_wheel(version="2.0"), "--out", "a run").status == 0
    assert check("smoke", "--repeat", "a run").status == 0  # the copy is made anew
    assert [file.name for file in Path("a run/again/dist").iterdir()] == ["demo-2.0-py3-none-any.whl"]


@settings(max_examples=30)
@given(st.lists(st.text("a '\"\\$`!*;#&|<>(){}[]~=é", min_size=1), min_size=1))
def test_any_words_survive_pasting(words):
    line = command_line(["printf", "%s\\n", *words])
    assert subprocess.check_output(["sh", "-c", line], text=True).splitlines() == words == shlex.split(line)[2:]


def test_a_missing_package_says_where_to_add_it():
    write({"requirements-test.txt": "six"})
    tests = """
        def test_own(): import expecttest
        def test_plugin(mocker): pass
        def test_wheel(): demo.feature()
        def test_typo(): import demo.absent
    """
    result = suite(tests, package={"demo/__init__.py": "def feature():\n    import einops"})
    hints = {each["where"].partition("::")[2]: each["hint"] for each in result.report["findings"]}
    assert hints["test_own"] == "The tests need expecttest. Add the package that has it to requirements-test.txt."
    assert "add the plugin to requirements-test.txt" in hints["test_plugin"]
    assert "The wheel imports einops" in hints["test_wheel"]
    assert hints["test_typo"] == rules.FAILED.remedy


def test_a_data_file_that_the_wheel_lacks_is_named():
    package = {
        "demo/__init__.py": "import os\ndef read(name): open(f'{os.path.dirname(__file__)}/{name}').read().index('x')",
        "demo/data/shipped.txt": "",
    }
    write(package | {"demo/data/left out.txt": "x"})
    tests = """
        def test_left_out(): demo.read("data/../data/left out.txt")
        def test_nowhere(): demo.read("data/absent.txt")
        def test_shipped(): demo.read("data")
    """
    result = suite(tests, package=package)
    hints = {each["where"].partition("::")[2]: each["hint"] for each in result.report["findings"]}
    assert hints["test_left_out"].startswith("The wheel lacks demo/data/left out.txt. ")
    assert hints["test_nowhere"] == hints["test_shipped"] == rules.FAILED.remedy


@pytest.mark.parametrize(("file", "rule"), [("test_b.py", "test-failed"), ("conftest.py", "test-pytest-status")])
def test_an_import_error_is_the_only_finding(file, rule, stand_in_cuda):
    write({"test_a.py": "def test_a(): pass", file: "print('last', 'words'); import expecttest"})
    config = "gpu = 'cuda'\n[test]\nmin-passed = 2\nrequire-run = ['test_*']\noverride = [{ match = '*::test_c', timeout = 9, reason = 'slow' }]"
    result = check("test", make_wheel(), config=config)
    assert [finding["rule"] for finding in result.report["findings"]] == [rule]
    assert all(text in result.says(rule) for text in ("test.requires", "last words", "wheel-check shell"))


def test_a_shortfall_that_the_failures_do_not_explain_is_still_reported():
    tests = [Result("a.py::x", "failed"), Result("a.py::y", "skipped"), Result("a.py::z", "not-run")]
    assert not list(check_whole_suite(tests, Suite(needs_gpu=True, min_passed=2, require_run=["*::z"])))
    found = check_whole_suite(tests, Suite(min_passed=3, require_run=["*::y"]))
    assert [finding.rule for finding in found] == ["test-min-passed", "test-required"]


@pytest.mark.parametrize("argument", ["--frobnicate", "-k absent", "test_absent.py"])
def test_a_wrong_argument_for_pytest_is_a_usage_error(argument):
    result = suite("def test_a(): pass", "", f"--pytest-args={argument}")
    assert (result.status, result.errors) == (2, {"run-usage"})
    assert argument in result.says("run-usage")


@pytest.mark.parametrize(("match", "severity"), [("other", "error"), ("_ZN3c104goneEv", "note"), ("c10::gone", "note")])
def test_symbols_are_demangled_and_can_be_waived_in_both_forms(match, severity):
    record, finding = Record(), rules.UNDECLARED.at("x", "undefined symbol: _ZN3c104goneEv, not _Zero")
    record.add_finding("test", finding, [Allow(rule=finding.rule, match=match, reason="it is known")])
    (added,) = record.findings
    assert added.severity == severity
    assert "_ZN3c104goneEv" in added.message + added.detail
    assert added.waived or added.message == "undefined symbol: c10::gone(), not _Zero"
