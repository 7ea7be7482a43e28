"""The nox sessions and Invoke tasks."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import command, make_wheel, project, write

from wheel_check.cli.commands import COMMANDS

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
    assert sound.status == 0
    assert sound.report["variant"] == "cpu"
    assert Path("a b/report.json").exists()
    assert through(door, "audit", wheel=make_wheel(after={"x": ""})).status == 1
    unknown = through(door, "audit", "-C", "other", "--variant", "cuba", wheel=make_wheel())
    assert unknown.status == 2
    assert "did you mean 'cuda'" in unknown.text
    assert through(door, "smoke", "--python", "/no/python", wheel=make_wheel()).status == 3


@pytest.mark.parametrize("door", ["nox", "invoke"])
def test_the_main_job(door, offline):
    project()
    write(DOORS | {"build.py": "raise SystemExit('this is not PyPA build')"})
    result = through(door, "run", "--json", "--pytest-args=-k 'answer or other'")
    assert result.status == 0
    assert result.tests == {"test_answer": "passed"}
    assert result.report["verdict"] == "incomplete"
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
    assert result.status == 2
    assert "runs only as" in result.text
    assert "no destination" in nox("-s", "wheel_upload").text or "not a run folder" in nox("-s", "wheel_upload").text


def test_listing_and_help_import_nothing_heavy():
    code = "import sys, wheel_check.nox, wheel_check.cli; print(*sorted(m for m in sys.modules if 'wheel_check' in m))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert loaded == ["wheel_check", "wheel_check.cli", "wheel_check.cli.commands", "wheel_check.nox"]


def test_the_runners_own_do_nothing_flags_are_obeyed():
    write({f"p/{name}": text for name, text in DOORS.items()})
    dry = invoke("--dry", "-r", "p", "release-nightly")
    assert dry.status == 0
    assert dry.text == f"wheel-check release --project={Path('p').absolute()}\n"
    assert "skipped" in nox("-f", "p/noxfile.py", "--install-only", "-s", "release_nightly").text
