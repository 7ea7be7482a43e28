"""A matrix through the command line, nox, Invoke and the API."""

import gc
import json
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import C_PROJECT, PURE_PROJECT, check, command, make_wheel, project, write
from support.front_ends import invoke, nox
from support.index import LOGIN
from support.matrix import CELLS, FRONT_ENDS, PYTHONS, WHEELS

from wheel_check import api

ABI3_SETUP = """
    from setuptools import Extension, setup
    extension = Extension("demo._c", ["c.c"], py_limited_api=True)
    setup(packages=["demo"], ext_modules=[extension], options={"bdist_wheel": {"py_limited_api": "cp311"}})
"""


def record_of(folder):
    return json.loads(Path(folder, "report.json").read_text())


def built_cells(folder):
    return [cell for cell in CELLS if (folder / ".wheel-check" / cell / "logs/build.log").exists()]


def two_parts(index, before):
    """A project with the cells default-partbad and default-partgood."""
    config = f"""
        nightly = {{ name = "demo-{{part}}", version = "{{base}}.dev1" }}
        publish.repository-url = "{index.url}"
        matrix.part = ["bad", "good"]
        build.before = "{before}"
    """
    project(PURE_PROJECT | FRONT_ENDS, config)


@pytest.mark.slow
def test_nox_releases_a_whole_matrix(matrix_project, index):
    result = nox("-s", "release_nightly", env=LOGIN, cwd=matrix_project)
    assert result.status == 0
    assert sorted(index.files) == WHEELS
    assert index.uploads == len(WHEELS)
    assert built_cells(matrix_project) == [cell for cell in CELLS if PYTHONS[0] in cell]


@pytest.mark.slow
def test_invoke_and_the_api_select_cells(matrix_project):
    result = invoke(
        "test-wheel-nightly", "--cell=cpu*", "--cell=cu130*2.13", "--python=3.12", "--json", cwd=matrix_project
    )
    assert {cell["name"]: cell["verdict"] for cell in result.report["cells"]} == {CELLS[n]: "passed" for n in (2, 3, 7)}
    reports = api.run(matrix_project, stage="smoke", variant="cpu", python="3.12", quiet=True)
    assert [(report.cell, report.torch) for report in reports] == [(CELLS[2], "2.12.0+cpu"), (CELLS[3], "2.13.0+cpu")]
    assert [report.stage("test").status for report in reports] == ["not-run", "not-run"]


def test_nox_lists_each_cell_with_its_python_and_tags(matrix_project):
    listed = json.loads(nox("-l", "--json", cwd=matrix_project).stdout)
    assert [session["session"] for session in listed] == [f"test_wheel_nightly({cell})" for cell in CELLS]
    assert listed[-1]["python"] == "3.12"
    assert listed[-1]["tags"] == ["cu130", "python3.12", "torch2.13"]


@pytest.mark.parametrize(
    ("words", "built"),
    [
        (["-p", "3.12", "--", "--variant", "cpu"], CELLS[2:4]),
        (["--force-python", "3.12", "--", "--cell", "cpu*2.13"], CELLS[3:4]),
    ],
)
def test_nox_selects_by_python(matrix_project, words, built):
    result = nox("-s", "wheel_build", *words, cwd=matrix_project)
    assert result.status == 0
    assert result.text.count("[build] passed") == len(built)
    records = {path.parent.name: record_of(path.parent) for path in matrix_project.glob(".wheel-check/*/report.json")}
    assert sorted(records) == built
    assert {record["python"][:4] for record in records.values()} == {"3.12"}


@pytest.mark.parametrize("config", ["", 'matrix.python = ["3.11"]'])
def test_force_python_really_uses_that_python(matrix_project, config):
    project(PURE_PROJECT | FRONT_ENDS, config, folder="other")
    result = nox("-s", "wheel_build", "--force-python", "3.12", cwd="other")
    assert result.status == 0
    assert "3.12" in result.text.partition("nox > Session ")[2].split()[0]
    assert record_of("other/.wheel-check/default-3.12")["python"].startswith("3.12.")


@pytest.mark.slow
def test_reproduce_takes_a_forced_python_from_outside_the_matrix(offline):
    project(PURE_PROJECT | FRONT_ENDS, 'matrix.python = ["3.9"]')
    result = nox("-s", "wheel_reproduce", "--force-python", sys.executable)
    assert result.status == 0
    assert "a second build gave identical bytes" in result.text
    assert [path.name for path in Path(".wheel-check").glob("default*")] == [
        f"default-3.{sys.version_info.minor}-reproduce"
    ]


@pytest.mark.slow
def test_reproduce_goes_on_after_a_cell_that_does_not_build(offline, index):
    two_parts(index, "test {part} = good")
    result = check("reproduce")
    assert result.status == 1
    assert [cell["stages"]["repair"] for cell in result.report["cells"]] == ["not-run", "passed"]
    assert result.text.splitlines()[-1].startswith("FAILED (2 cells)")


@pytest.mark.parametrize(("setup", "builds"), [(ABI3_SETUP, 1), (C_PROJECT["setup.py"], 2)], ids=["abi3", "cp3x"])
def test_only_a_wheel_for_several_pythons_is_built_once(matrix_project, setup, builds):
    project(C_PROJECT | {"setup.py": setup}, folder="other")
    result = check("build", "-C", "other", "--python", "3.11", "--python", "3.12", "--out", "runs")
    assert [cell["name"] for cell in result.report["cells"]] == ["default-3.11", "default-3.12"]
    assert len(result.report["wheels"]) == builds
    assert len(list(Path("runs").glob("*/logs/build.log"))) == builds


@pytest.mark.slow
def test_half_a_nightly_is_refused_unless_asked_for(offline, index):
    two_parts(index, "test {part} = good")
    result = command("release", env=LOGIN)
    assert result.status == 1
    rows = [line.split()[:2] for line in result.stdout.splitlines() if "default-part" in line]
    assert rows == [["failed", "default-partbad"], ["passed", "default-partgood"]]
    assert "Its cell is default-partbad" in command("upload", env=LOGIN).text
    shutil.rmtree(".wheel-check/default-partbad")
    assert "default-partbad" in check("report", ".wheel-check").says("run-cell-missing")
    assert check("report", ".wheel-check", "--cell", "*good").report["verdict"] == "passed"
    refused = command("upload", ".wheel-check/default-partgood", env=LOGIN)
    assert refused.status == 1
    assert "lacks 1 cell: default-partbad" in refused.text
    assert index.uploads == 0
    partial = check("upload", "--partial", env=LOGIN)
    assert partial.status == 0
    assert "default-partbad" in partial.says("run-cell-left-out")
    assert list(index.files) == ["demo_good-1.0.dev1-py3-none-any.whl"]


@pytest.mark.slow
def test_a_partial_upload_leaves_out_a_wheel_that_failed_in_another_cell(offline, index):
    config = f"""
        nightly.version = "1.0.dev1"
        publish.repository-url = "{index.url}"
        matrix.least = [1, 2]
        smoke.imports = ["demo.m{{least}}"]
    """
    project(PURE_PROJECT | {"demo/m1.py": ""}, config)
    result = command("release", "--partial", env=LOGIN)
    assert result.status == 1
    assert "the same wheel did not pass in default-least2" in result.text
    assert index.uploads == 0


def test_nox_goes_on_after_a_failure_and_keeps_the_exit_status(offline, index):
    two_parts(index, "true")
    write({"wheel-check.toml": Path("wheel-check.toml").read_text() + 'build.root = "/proc/{part}"\n'})
    result = nox("-s", "release_nightly", "--report", "nox.json", env=LOGIN)
    assert result.status == 3
    assert [session["result"] for session in json.loads(Path("nox.json").read_text())["sessions"]] == ["failed"] * 2
    assert "Ran 2 sessions" in result.text or "Ran multiple sessions" in result.text


@pytest.mark.parametrize("words", [["-t", "default"], ["-k", "release and partgood"]])
def test_no_tag_or_keyword_starts_an_upload(offline, index, words):
    two_parts(index, "false")
    result = nox(*words, "--install-only", env=LOGIN)
    assert result.status == 2
    assert "runs only as" in result.text


def test_nox_in_parallel_does_not_upload_cell_by_cell(offline, index):
    if "--allow-parallel" not in nox("--help").text:
        pytest.skip("this nox has no --parallel")
    two_parts(index, "false")
    assert nox("-k", "release", "-j2", "--allow-parallel").text.count("runs only as") == 2


def test_nox_uploads_after_its_last_session_in_any_order(offline, index):
    two_parts(index, "false")
    result = nox("-s", "release_nightly(default-partgood)", "release_nightly(default-partbad)", "--", "--partial")
    assert "no cell passed" in result.text
    assert "there is no run folder" not in result.text


def test_a_failed_build_keeps_its_exit_status_when_later_sessions_find_no_wheel(offline, index):
    two_parts(index, "false")
    assert nox("-s", "wheel_build", "wheel_repair", "--", "--cell=*bad").status == 1


def test_the_api_takes_one_wheel_as_well_as_a_list():
    (report,) = api.run(stage="audit", wheels=make_wheel(), cell=None, quiet=True)
    assert report.status == 0


def test_the_api_returns_typed_reports_and_changes_no_global_state(offline):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, dict(os.environ), Path.cwd(), list(sys.path), gc.get_threshold(), logging.root.manager.disable

    project(PURE_PROJECT | {"tests/test_bad.py": "def test_bad(): assert 0"})
    before = state()
    (report,) = api.run(".", quiet=True)
    assert state() == before
    assert report.verdict == "failed"
    assert report.status == 1
    assert [finding.rule for finding in report.findings if finding.severity == "error"] == ["test-failed"]
    assert (report.folder / report.wheels[0].path).is_file()
    with pytest.raises(api.UsageError, match="unknown variant") as raised:
        api.run(".", variant="gpu", quiet=True)
    assert "default" in raised.value.hint


@pytest.mark.slow
def test_invoke_releases_a_whole_matrix(matrix_project, index):
    result = invoke("release-nightly", "--json", env=LOGIN, cwd=matrix_project)
    assert result.status == 0
    assert [(cell["name"], cell["verdict"]) for cell in result.report["cells"]] == [(cell, "passed") for cell in CELLS]
    assert sorted(index.files) == WHEELS
    assert index.uploads == len(WHEELS)
    assert built_cells(matrix_project) == [cell for cell in CELLS if PYTHONS[0] in cell]


@pytest.mark.slow
def test_the_api_runs_a_whole_matrix_that_upload_then_accepts(matrix_project, index):
    reports = api.run(matrix_project, quiet=True)
    assert [(report.cell, report.verdict, report.status) for report in reports] == [(c, "passed", 0) for c in CELLS]
    for report in reports:
        assert report.python.startswith(report.axes["python"])
        assert report.torch == f"{report.axes['torch']}.0+{report.variant}"
        assert [test.outcome for test in report.tests] == ["passed"]
    assert built_cells(matrix_project) == [cell for cell in CELLS if PYTHONS[0] in cell]
    assert index.uploads == 0
    assert command("upload", env=LOGIN, cwd=matrix_project).status == 0
    assert sorted(index.files) == WHEELS
