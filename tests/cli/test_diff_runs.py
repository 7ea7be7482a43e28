"""`diff` on run folders."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import PURE_PROJECT, SUPPORT, check, commit, project, write
from support.uploads import in_process, passed_folder

from wheel_check.host.facts import Gpu, Image
from wheel_check.run import record as records
from wheel_check.run.folder import Folder
from wheel_check.run.options import Shard
from wheel_check.stages.test.rules import FAILED

OLD_FORMAT = str(SUPPORT / "format-1/run")


def night(name, version="1.0", files=None, **fields):
    shutil.copytree(passed_folder(version, files).parents[1], name)
    Folder(Path(name)).save(replace(records.load_record(Path(name)), **fields))
    return name


def results(**outcomes):
    return [records.TestResult(f"t.py::{name}", *outcome) for name, outcome in outcomes.items()]


def differences(*paths):
    result = in_process("diff", *paths, "--json")
    assert (result.status, result.report["identical"]) == (1, False)
    return [": ".join(each.values()) for each in result.report["differences"]]


@pytest.mark.usefixtures("offline")
def test_from_a_good_night_to_a_red_one():
    project(PURE_PROJECT, 'build.env = { MODE = "a", UPLOAD_KEY = "first-secret" }')
    assert check("run", "--out=.wheel-check/good").status == 0
    config = 'build.env = { MODE = "b", UPLOAD_KEY = "other-secret" }'
    write({"demo/__init__.py": "answer = 41", "wheel-check.toml": config})
    commit()
    assert check("run", "--out=.wheel-check/red").status == 1
    result = in_process("diff", ".wheel-check/good", ".wheel-check/red")
    for words in (
        "verdict: passed -> failed",
        "tests that newly fail: tests/test_demo.py::test_answer: passed -> failed",
        "\n    + ",
        'configuration: build.env.MODE: "a" -> "b"',
        "  demo/__init__.py: changed",
    ):
        assert words in result.text
    assert "-secret" not in Path(".wheel-check/red/report.json").read_text()
    assert in_process("diff", ".wheel-check/red", ".wheel-check/red/report.json").status == 0


def test_what_the_runs_were_made_with():
    def made_with(name, torch, cc, image, driver):
        pins = [f"torch=={torch}", "six==1.0", *(["numpy==2.0"] if name == "b" else [])]
        facts = {"tools": {"cc": cc}, "image": Image("builder", image), "gpus": [Gpu("A10", "sm_86", driver, 1, 2)]}
        return night(name, environments={"build": pins, "test": pins}, torch=torch, **facts)

    one, other = (
        made_with("a", "2.12", "gcc 12", "sha256:1", "570"),
        made_with("b", "2.13", "gcc 14", "sha256:2", "580"),
    )
    assert differences(one, other) == [
        "torch: 2.12 -> 2.13 (build, test)",
        "packages: numpy none -> 2.0 (build, test)",
        "tool cc: gcc 12 -> gcc 14",
        "image: builder@sha256:1 -> builder@sha256:2",
        "driver: 570 -> 580",
    ]


def test_how_the_tests_changed():
    passed = ("passed", 1.0)
    old = results(a=passed, b=passed, c=passed, d=passed, e=("failed",), f=("passed", 0.01), g=("failed",))
    new = results(a=("crashed",), b=("skipped", 0, "no GPU"), d=("passed", 9), e=passed, f=("passed", 0.5))
    assert differences(night("a", tests=old), night("b", tests=new + results(g=("failed",), h=passed))) == [
        "tests that newly fail: t.py::a: passed -> crashed",
        "tests that are new: t.py::h",
        "tests that got much slower: t.py::d: 1.0 s -> 9.0 s",
        "tests that newly skip: t.py::b: passed -> skipped (no GPU)",
        "tests that pass again: t.py::e: failed -> passed",
        "tests that vanished: t.py::c",
    ]


def test_what_is_unknown_is_neither_a_loss_nor_the_same():
    whole = night("a", tests=results(a=("passed",), b=("passed",)), environments={"test": ["six==1"]})
    night("b", "1.1")
    shutil.rmtree("b/dist")
    assert differences(whole, "b") == [
        "tests: not compared: the second run has no test results",
        "packages: not compared: the second run made no test environment",
        "wheel: not compared: the hashes differ, but the second wheel is missing or changed",
    ]
    said = "\n".join(differences(whole, night("c", tests=results(a=("passed",)), shard=Shard(1, 2))))
    assert ("no result for 1 test (only shard 1/2" in said, "vanished" in said) == (True, False)


def test_the_tests_of_a_file_that_fails_or_is_skipped_have_not_vanished():
    whole = night("a", tests=results(a=("passed",), b=("passed",)))
    broken = night("b", tests=[records.TestResult("t.py", "error", 0, "no six")])
    skipped = night("c", tests=[records.TestResult("t.py", "skipped", 0, "no GPU")])
    for nights, line in (
        ((whole, broken), "tests that newly fail: t.py::%s: passed -> error (no six)"),
        ((whole, skipped), "tests that newly skip: t.py::%s: passed -> skipped (no GPU)"),
        ((broken, whole), "tests that pass again: t.py::%s: error -> passed"),
    ):
        assert differences(*nights) == [line % "a", line % "b"]


def test_a_narrowed_run_has_neither_lost_nor_fixed_the_other_tests():
    finding = replace(FAILED.at("t.py::b", "it failed"), stage="test")
    red = night("a", tests=results(a=("passed",), b=("failed",)), findings=[finding])
    stages = records.load_record(Path(red)).stages
    stages[4].gaps = ["tests narrowed by --pytest-args"]
    part = night("b", tests=results(a=("passed",)), stages=stages)
    assert differences(red, part) == [
        "verdict: failed -> incomplete",
        "test stage: passed -> passed (tests narrowed by --pytest-args)",
        "tests: not compared: the second run has no result for 1 test (tests narrowed by --pytest-args)",
    ]
    assert differences(part, red)[2:] == ["tests that newly fail: t.py::b: absent -> failed"]


def test_the_cells_of_two_matrices_are_paired_and_their_shards_merged():
    for day in ("a", "b"):
        night(f"{day}/one", cell="cpu", tests=results(x=("passed",)), shard=Shard(1, 2))
        night(f"{day}/two", cell="cpu", tests=results(y=("passed" if day == "a" else "skipped",)), shard=Shard(2, 2))
        night(f"{day}/same", cell="rocm")
    night("a/gpu", cell="cu130")
    text = in_process("diff", "a", "b").text
    for words in ("cu130\ncell: only the first run has it", "newly skip: t.py::y", "rocm: no differences"):
        assert words in text
    shutil.rmtree("b/two")
    shutil.copytree("b/one", "b/retried")
    assert "no result for 1 test (a shard is missing)" in in_process("diff", "a", "b").text


def test_a_folder_of_the_first_format():
    assert in_process("diff", OLD_FORMAT, str(shutil.copytree(OLD_FORMAT, "copy"))).status == 0
    said = "\n".join(differences(OLD_FORMAT, night("new", "2.0", environments={"build": ["flit-core==5"]})))
    for words in ("flit-core 4.2.0 -> 5 (build)", "do not show which keys", "version: 1.0.dev20240506070809 -> 2.0"):
        assert words in said
    assert "version: 1.0.dev20240506070809 -> 2.0" in differences(OLD_FORMAT, "new/dist/demo-2.0-py3-none-any.whl")


def test_a_folder_that_is_no_run_folder():
    Path("empty").mkdir()
    result = in_process("diff", "empty", OLD_FORMAT)
    assert (result.status, "is not a run folder" in result.text) == (2, True)
