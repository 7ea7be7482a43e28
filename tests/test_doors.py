import subprocess
import sys
from pathlib import Path

import pytest
from support import check, command, make_wheel, project, write

from wheel_check.cli import main
from wheel_check.commands import COMMANDS

DOORS = {
    "noxfile.py": "from wheel_check.nox import register\nregister()\n",
    "tasks.py": "from wheel_check.invoke import collection\nns = collection()\n",
}
SESSIONS = [each.session for each in COMMANDS.values() if each.session]


def nox(*words, **options):
    return command(*words, program=("-m", "nox"), **options)


def invoke(*words, **options):
    return command(*words, program=("-m", "invoke"), **options)


def through(door, name, *flags, wheel=None):
    session = COMMANDS[name].session
    if door == "invoke":
        return invoke(session.replace("_", "-"), *flags, *([f"--wheel={wheel}"] if wheel else []))
    words = [*flags, *([wheel] if wheel else [])]
    return nox("-s", session, "--", *words) if door == "nox" else command(name, *words)


def test_every_session_and_task_is_listed():
    write(DOORS)
    sessions, tasks = nox("-l").text, invoke("--list").text
    assert all(name in sessions and name.replace("_", "-") in tasks for name in SESSIONS)
    assert "* test_wheel_nightly" in sessions
    assert "- release_nightly" in sessions


@pytest.mark.parametrize("door", ["cli", "nox", "invoke"])
def test_exit_statuses_and_options_pass_through(door):
    write(DOORS | {"other/wheel-check.toml": "[variants.cpu]\n[variants.cuda]\ngpu = 'cuda'"})
    sound = through(door, "audit", "-C", "other", "--variant", "cpu", "--out", "a b", "--json", wheel=make_wheel())
    assert (sound.status, sound.report["variant"], Path("a b/report.json").exists()) == (0, "cpu", True)
    assert through(door, "audit", wheel=make_wheel(after={"x": ""})).status == 1
    unknown = through(door, "audit", "-C", "other", "--variant", "cuba", wheel=make_wheel())
    assert (unknown.status, "did you mean 'cuda'" in unknown.text) == (2, True)
    assert through(door, "smoke", "--python", "/no/python", wheel=make_wheel()).status == 3


@pytest.mark.parametrize("door", ["nox", "invoke"])
def test_the_main_job(door, offline):
    project()
    write(DOORS | {"build.py": "raise SystemExit('this is not PyPA build')"})
    result = through(door, "run", "--json", "--pytest-args=-k 'answer or other'")
    assert (result.status, result.tests, result.report["verdict"]) == (0, {"test_answer": "passed"}, "incomplete")
    assert "urllib3" not in result.text


@pytest.mark.parametrize(
    ("words", "env", "noxfile"),
    [
        (["-k", "release"], {}, ""),
        (["-k", "wheel_upload"], {}, ""),
        ([], {"NOXSESSION": "release_nightly"}, ""),
        ([], {}, "import nox\nnox.options.sessions = ['wheel_upload']"),
        (["-s", "all"], {}, "import nox\n@nox.session(python=False)\ndef all(s): s.notify('release_nightly')"),
    ],
)
def test_nox_uploads_only_when_named_outright(words, env, noxfile):
    write({"noxfile.py": DOORS["noxfile.py"] + noxfile})
    result = nox(*words, env=env)
    assert (result.status, "runs only as" in result.text) == (2, True)
    assert "no destination" in nox("-s", "wheel_upload").text or "no run folder" in nox("-s", "wheel_upload").text


def test_listing_and_help_import_nothing_heavy():
    code = "import sys, wheel_check.nox, wheel_check.cli; print(*sorted(m for m in sys.modules if 'wheel_check' in m))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert loaded == ["wheel_check", "wheel_check.cli", "wheel_check.commands", "wheel_check.nox"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["audit", "absent.whl"], "there is no file"),
        (["audit"], "there is no wheel"),
        (["run"], "no pyproject.toml"),
        (["test", "--shard", "0/2"], "I from 1 to N"),
        (["test", "--pytest-args", "-k 'open"], "No closing quotation"),
        (["run", "--channel", "beta"], "unknown channel"),
        (["run", "-C", "absent"], "no folder"),
        (["explain", "link-missing"], "did you mean"),
        (["report", "."], "no run folder"),
        (["frobnicate"], "invalid choice"),
    ],
)
def test_usage_errors(words, message, capsys):
    assert main(words) == 2
    assert message in capsys.readouterr().err


def test_other_systems_are_told_at_once(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert main(["run"]) == 3
    assert "Linux only" in capsys.readouterr().err


def test_explain(capsys):
    assert main(["explain", "pypi-local-version"]) == 0
    assert "2026-08-21" in capsys.readouterr().out


def test_a_folder_of_the_users_is_never_taken_for_a_run_folder():
    write({"dist/precious.whl": "x"})
    assert check("audit", make_wheel(), "--out", ".").status == 2
    assert Path("dist/precious.whl").exists()


def test_a_wheel_inside_the_run_folder_survives_being_named():
    wheel = check("audit", make_wheel(), "--out", "run").wheel("run")
    assert check("audit", wheel, "--out", "run", config="smoke.timeout = 1").status == 0
    assert wheel.exists()


def test_init_writes_what_is_missing_and_overwrites_nothing(offline):
    project()
    write({"noxfile.py": "# mine\n"})
    result = command("init")
    assert (result.status, Path("noxfile.py").read_text()) == (0, "# mine\n")
    assert "register()" in result.text
    assert '["default"]' in Path(".github/workflows/wheels.yml").read_text()
    assert "dev20240506070809" in check("build").wheel().name


def test_init_sees_torch_and_cuda():
    write({"setup.py": "import torch", "csrc/k.cu": ""})
    assert command("init").status == 0
    assert 'requires = ["torch"]' in Path("wheel-check.toml").read_text()
    assert '["cpu", "cuda"]' in Path(".github/workflows/wheels.yml").read_text()
    assert "test_wheel_nightly" in nox("-l").text


def test_the_runners_own_do_nothing_flags_are_obeyed():
    write({f"p/{name}": text for name, text in DOORS.items()})
    dry = invoke("--dry", "-r", "p", "release-nightly")
    assert (dry.status, dry.text) == (0, f"wheel-check release --project={Path('p').absolute()}\n")
    assert "skipped" in nox("-f", "p/noxfile.py", "--install-only", "-s", "release_nightly").text
