"""The stages together, and runs that end early."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    C_PROJECT,
    PURE_PROJECT,
    check,
    command,
    git,
    is_running,
    make_wheel,
    project,
    start,
    wait_for,
    write,
)

pytestmark = pytest.mark.usefixtures("offline")


def state_of(folder):
    files = (file for file in folder.rglob("*") if ".wheel-check" not in file.parts and file.is_file())
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def test_all_six_stages_in_a_path_with_spaces_and_the_tree_is_untouched():
    folder = project(C_PROJECT, folder="my project [é]")
    before = state_of(folder)
    result = check("run", "-C", folder)
    assert result.status == 0
    assert result.report["verdict"] == "passed"
    assert set(result.stages.values()) == {"passed"}
    assert "Nothing was uploaded" in result.text
    assert "\x1b" not in result.text
    assert state_of(folder) == before
    assert git("status", "--porcelain", folder=folder) == ""
    run = folder / ".wheel-check/default"
    assert {"dist", "report.json", "junit.xml", "report.html", "constraints.txt", "logs"} == {
        path.name for path in run.iterdir()
    }
    assert "pytest==" in (run / "constraints.txt").read_text()
    assert result.report["source"] == {
        "commit": git("rev-parse", "HEAD", folder=folder),
        "time": 1714979289,
        "dirty": [],
    }
    assert "manylinux" in result.wheel(run).name


@pytest.mark.slow
def test_a_full_disk():
    project(PURE_PROJECT | {"demo/large.bin": os.urandom(300_000)})
    Path("small").mkdir()
    script = f'mount -t tmpfs -o size=100k tmpfs small || exit 99; exec "{sys.executable}" -m wheel_check run --out small/run'
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    result = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 3
    assert "disk is full" in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_two_runs_at_once():
    project(config='build.before = "sleep 1"')
    runs = [start("run", "--json") for _ in range(2)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    assert [report["verdict"] for report in reports] == ["passed", "passed"]
    assert reports[0]["wheels"] == reports[1]["wheels"]
    assert sorted(path.parent.name for path in Path(".wheel-check").glob("*/report.json")) == ["default", "default-2"]


@pytest.mark.parametrize(
    ("stage", "number"),
    [("build", signal.SIGINT), ("smoke", signal.SIGTERM), ("test", signal.SIGTERM), ("test", signal.SIGKILL)],
)
def test_an_interruption_leaves_no_process_and_a_valid_report(tmp_path, stage, number):
    linger = f"setsid sleep 300 & echo $! > {tmp_path}/pid.new; mv {tmp_path}/pid.new {tmp_path}/pid; sleep 300"
    python = f"import os; os.system({linger!r})"
    files = {"smoke": {"demo/__init__.py": python}, "test": {"tests/test_z.py": f"def test_z(): {python}"}}
    project(PURE_PROJECT | files.get(stage, {}), f'build.before = "{linger}"' if stage == "build" else "", "p")
    with start("run", "-C", "p", "--out", "run") as process:
        wait_for(Path("pid").exists)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=20)[1]
    report = json.loads(Path("run/report.json").read_text())
    assert report["verdict"] == "incomplete"
    assert next(each["status"] for each in report["stages"] if each["name"] == stage) == "not-run"
    if number == signal.SIGKILL:
        wait_for(lambda: not is_running(Path("pid").read_text()), 10)
    else:
        assert process.returncode == 128 + number
        assert not is_running(Path("pid").read_text())


def test_no_secret_reaches_a_log_or_a_report():
    tests = "import os\ndef test_x():\n    print(dict(os.environ))\n    assert not os.environ['MY_API_TOKEN']"
    project(PURE_PROJECT | {"tests/test_demo.py": tests}, 'build.before = "env; env | rev"')
    secrets = {
        "MY_API_TOKEN": "hunter2hunter2",
        "MIRROR": "https://me:s3cr3t%21pw@example.org/",
        "TWINE_PASSWORD": "uploadsecret",
    }
    result = check("run", env=secrets)
    assert result.errors == {"test-failed"}
    written = result.text + "".join(f.read_text() for f in Path(".wheel-check").rglob("*.*") if f.suffix != ".whl")
    assert "MY_API_TOKEN=****" in written
    assert not any(secret in written for secret in ("hunter2", "s3cr3t", "uploadsecret", "uploadsecret"[::-1]))


def test_a_wheel_built_elsewhere_runs_the_other_five_stages():
    project()
    wheel = shutil.copy(check("build", "--out", "first").wheel("first"), ".")
    result = check("run", wheel)
    assert result.status == 0
    assert result.report["verdict"] == "incomplete"
    assert list(result.stages.values()) == ["not-run"] + ["passed"] * 5


def test_stages_add_up_and_running_one_again_voids_the_later_ones():
    project()
    verdicts = [check(stage).report["verdict"] for stage in ("build", "repair", "audit", "smoke", "test", "publish")]
    assert verdicts == ["incomplete"] * 5 + ["passed"]
    again = check("audit")
    assert again.report["verdict"] == "incomplete"
    assert again.stages["test"] == "not-run"
    assert again.report["tests"] == []
    again.wheel().chmod(0o644)
    again.wheel().write_bytes(again.wheel().read_bytes() + b" ")
    assert "has changed" in command("smoke").text


def test_keep_going():
    project(config='audit.require-files = ["absent"]')
    assert check("run").stages["test"] == "not-run"
    result = check("run", "--keep-going")
    assert result.status == 1
    assert result.stages["audit"] == "failed"
    assert result.stages["publish"] == "passed"


def test_naming_another_file_does_not_cost_the_build():
    project()
    built = check("build").wheel()
    assert check("audit", make_wheel(name="other")).status == 0
    assert built.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_report_of_an_earlier_pass_survives_a_kill(tmp_path, number):
    project(folder="p")
    assert check("build", "-C", "p").status == 0
    write({"p/wheel-check.toml": f'build.before = "touch {tmp_path}/started; sleep 60"'})
    with start("build", "-C", "p") as process:
        wait_for(Path("started").exists)
        process.send_signal(number)
        process.communicate()
    junit, html = (Path("p/.wheel-check/default", name) for name in ("junit.xml", "report.html"))
    if number == signal.SIGKILL:
        assert not junit.exists()
        assert not html.exists()
    else:
        assert "<error" in junit.read_text()
        assert "interrupted by SIGTERM" in html.read_text()
        assert "run-interrupted" in check("report", junit.parent).rules("warning")
