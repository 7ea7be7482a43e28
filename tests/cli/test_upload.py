"""Which run folders `upload` takes and expects. The records are made by hand, and nothing is sent."""

import sys
from pathlib import Path

import pytest
from support import write

from wheel_check.cli import main, upload
from wheel_check.config.loading import Configuration
from wheel_check.host.facts import Source
from wheel_check.run.folder import Folder
from wheel_check.run.record import STAGES, Record, Stage

DESTINATION = 'publish.repository-url = "http://127.0.0.1:9/"\n'


@pytest.fixture
def sent(monkeypatch):
    """The names of the files that the gate has let through."""
    names = []
    monkeypatch.setattr(
        upload, "send", lambda sets, **_: names.extend(name for one in sets.values() for name in one.files)
    )
    return names


def run_folder(label, cell_name, wheel, *, python="3.11.7", test="passed", date="", tags="py3-none-any"):
    configuration = Configuration(Path())
    cell = configuration.cell(cell_name)
    settings, name = configuration.settings(cell), f"{wheel}-1.dev1-{tags}.whl"
    folder = Folder(write({f"dist/{name}": wheel}, f".wheel-check/{label}"))
    stages = [Stage(s, test if s == "test" else "passed", settings=settings.stage_digest(s)) for s in STAGES]
    record = Record(variant=cell.variant, config=settings.digest, source=Source("c"), stages=stages, python=python)
    record.cell, record.wheels = cell_name if configuration.has_matrix else "", [folder.register(folder.dist / name)]
    record.date = date
    folder.save(record)
    return name


@pytest.mark.parametrize("config", ["variants = { a = {}, b = {} }", "matrix = {}\nvariants = { a = {}, b = {} }"])
def test_cell_selects_among_the_named_folders(sent, config, capsys):
    write({"wheel-check.toml": DESTINATION + config})
    wheel = run_folder("a", "a", "one")
    assert main(["upload", ".wheel-check", "--cell=*"]) == 1
    assert "lacks 1 cell: b" in capsys.readouterr().err
    run_folder("b", "b", "two", test="failed")
    assert main(["upload", ".wheel-check", "--cell=a"]) == 0
    assert sent == [wheel]


@pytest.mark.parametrize(("other_test", "status"), [("failed", 1), ("not-run", 0)])
def test_a_selection_does_not_hide_that_the_same_wheel_failed_elsewhere(sent, other_test, status):
    write({"wheel-check.toml": DESTINATION + 'matrix.python = ["3.11", "3.12"]'})
    run_folder("default-3.11", "default-3.11", "one")
    run_folder("default-3.12", "default-3.12", "one", test=other_test)
    assert main(["upload", "--python=3.11"]) == status
    assert bool(sent) == (status == 0)


@pytest.mark.parametrize("config", ["", "matrix = {}"])
def test_each_python_on_the_command_line_must_have_been_tested(sent, config, capsys):
    write({"wheel-check.toml": DESTINATION + config})
    words = ["upload", "--python=3.11", "--python=3.12"]
    wheel = run_folder("default-3.11", "default", "one")
    run_folder("default-3.12", "default", "one", python="3.12.1", test="not-run")
    assert main(words) == 1
    assert "lacks 1 cell: default-3.12" in capsys.readouterr().err
    run_folder("default-3.12", "default", "one", python="3.12.1")
    assert main(words) == 0
    assert sent == [wheel]


def test_one_interpreter_does_not_stand_in_for_another_of_its_version(sent, capsys):
    write({"wheel-check.toml": DESTINATION})
    Path("python3").symlink_to(sys.executable)
    pythons = [f"--python={sys.executable}", "--python=./python3"]
    assert main(["matrix", *pythons]) == 0
    for label, status in zip(capsys.readouterr().out.split(), (2, 0), strict=True):
        run_folder(label, "default", "one", python=sys.version.split()[0])
        assert main(["upload", *pythons]) == status
        assert bool(sent) == (status == 0)


@pytest.mark.parametrize(("clock", "status"), [("today", 1), ("commit_time", 0)])
def test_yesterdays_folder_does_not_complete_todays_nightly(sent, clock, status):
    write({"wheel-check.toml": DESTINATION + f'nightly.version = "1.dev{{{clock}}}"\nmatrix.part = [1, 2]'})
    run_folder("default-part1", "default-part1", "one", date="2027-01-01")
    run_folder("default-part2", "default-part2", "two", date="2027-01-02")
    assert main(["upload"]) == status
    assert bool(sent) == (status == 0)


def test_the_grid_of_a_partial_upload_has_the_missing_cell(sent, capsys):
    write({"wheel-check.toml": DESTINATION + "matrix.part = [1, 2]\nbuild.env.PART = '{part}'"})
    run_folder("default-part1", "default-part1", "one")
    assert main(["upload", "--partial"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert ["missing", "default-part2"] in [line.split()[:2] for line in lines]
    assert lines[-1] == "PARTIAL: as --partial allows, the upload leaves out default-part2."


@pytest.mark.parametrize("config", ['matrix.python = ["3.11", "3.12"]', ""])
@pytest.mark.parametrize(
    ("tags", "status"), [("py3-none-any", 1), ("cp311-abi3-linux_x86_64", 1), ("cp311-cp311-linux_x86_64", 0)]
)
def test_a_partial_upload_keeps_back_a_wheel_that_the_missing_cell_was_to_test(sent, config, tags, status, capsys):
    write({"wheel-check.toml": DESTINATION + config})
    run_folder("default-3.11", "default-3.11" if config else "default", "one", tags=tags)
    assert main(["upload", "--partial", "--python=3.11", "--python=3.12"]) == status
    assert bool(sent) == (status == 0)
    assert ("the same wheel did not pass in default-3.12" in capsys.readouterr().err) == (status == 1)


def test_without_a_matrix_several_pythons_drop_no_named_variant(sent):
    write({"wheel-check.toml": DESTINATION + "variants = { a = {}, b = {} }"})
    wheels = {run_folder(f"{v}-{p}", v, f"demo_{v}", python=f"{p}.1") for v in "ab" for p in ("3.11", "3.12")}
    assert main(["upload", ".wheel-check", "--python=3.11", "--python=3.12"]) == 0
    assert set(sent) == wheels


def test_an_upload_before_any_run_says_what_to_do(capsys):
    write({"wheel-check.toml": DESTINATION})
    assert main(["upload"]) == 2
    assert "there is no wheel in .wheel-check/default\n  Run `wheel-check run` first" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setting", "conclusion"),
    [('static-index = "a file"', "Nothing was uploaded."), ('command = "false {files}"', "The upload did not finish.")],
)
def test_the_report_says_whether_a_failed_upload_may_have_sent_something(setting, conclusion):
    write({"wheel-check.toml": f"publish.{setting}", "a file": ""})
    run_folder("default", "default", "one")
    assert main(["upload"]) == 3
    assert f"1 error. {conclusion}" in Path(".wheel-check/default/report.html").read_text()
