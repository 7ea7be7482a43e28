"""Run folders that were copied, edited, or written by an earlier release."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from support import MACHINE, SUPPORT, check, command, make_wheel, project, write
from support.index import LOGIN

from wheel_check.config.schema import Config, Table
from wheel_check.config.settings import Settings
from wheel_check.run.record import load_record

FORMAT_1 = SUPPORT / "format-1"  # written by commit 93a3236, from PURE_PROJECT and the configuration beside it


@pytest.fixture
def stored_run(index, monkeypatch):
    """The project with its stored run folder. The index answers as the proxy for the configured URL."""
    project(config=(FORMAT_1 / "wheel-check.toml").read_text())
    shutil.copytree(FORMAT_1 / "run", ".wheel-check/cpu")
    for name, value in (LOGIN | {"http_proxy": index.url, "no_proxy": "", "NO_PROXY": ""}).items():
        monkeypatch.setenv(name, value)
    return Path(".wheel-check/cpu")


@pytest.mark.parametrize("name", ["failed-report.json", "run/report.json"])
def test_a_record_of_format_1_opens_whole(name):
    stored = json.loads((FORMAT_1 / name).read_text())
    write({"run/report.json": json.dumps(stored)})
    opened = json.loads(load_record(Path("run")).as_json())
    assert known_to(stored, opened) == stored


def test_a_passed_run_folder_of_format_1_uploads(stored_run, index):
    result = check("upload")
    assert result.status == 0
    assert index.files == {result.wheel(stored_run).name: result.wheel(FORMAT_1 / "run").read_bytes()}


@pytest.mark.slow
def test_a_run_folder_of_format_1_replays(stored_run, local_wheels):
    download = ["-m", "pip", "download", "-qq", "-d", local_wheels, "-r", stored_run / "constraints.txt"]
    subprocess.run([sys.executable, *download], check=True, env=MACHINE)
    result = check("run", "--replay", stored_run, "--out", "again", "--python", sys.executable)
    stored = load_record(stored_run)
    assert result.report["verdict"] == "passed"
    assert result.report["hash_seed"] == stored.hash_seed
    assert result.report["environments"] == stored.environments
    assert result.wheel("again").name == stored.wheels[0].name


def test_a_new_key_or_table_does_not_change_the_digest():
    class NewTable(Table, frozen=True):
        key: int = 0

    class NewConfig(Config, frozen=True):
        new_table: NewTable = msgspec.field(default_factory=NewTable)
        new_key: str = "default"

    def digest(config):
        return Settings(config, config, {}, {}).digest

    assert digest(NewConfig()) == digest(Config())
    assert digest(NewConfig(new_table=NewTable(key=1))) != digest(Config())
    assert digest(NewConfig(new_key="set")) != digest(Config())


def known_to(stored, opened):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        return {key: known_to(value, opened[key]) for key, value in stored.items()}
    return [known_to(*pair) for pair in zip(stored, opened, strict=True)] if isinstance(stored, list) else opened


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade wheel-check"),
        (lambda text: text[:100], "not a wheel-check record"),
        (lambda text: text.replace('"dist/', '"../'), "outside dist/"),
    ],
)
def test_a_record_that_cannot_be_trusted(edit, message):
    check("audit", make_wheel(), "--out", "run")
    Path("run/report.json").write_text(edit(Path("run/report.json").read_text()))
    result = command("smoke", "--out", "run")
    assert result.status == 2
    assert message in result.text


def test_a_run_folder_travels(offline):
    check("audit", make_wheel(), "--out", "here")
    shutil.move("here", "there")
    assert check("smoke", "--out", "there").stages["audit"] == "passed"
