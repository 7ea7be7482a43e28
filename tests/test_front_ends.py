"""The nox sessions and Invoke tasks."""

import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import command, make_wheel, project, write
from support.front_ends import invoke, nox
from support.matrix import FRONT_ENDS

from wheel_check import api
from wheel_check.cli import main
from wheel_check.cli.commands import COMMANDS
from wheel_check.run.folder import Folder
from wheel_check.run.record import load_record
from wheel_check.run.rules import RUNNER

SESSIONS = [each.session for each in COMMANDS.values() if each.session]


def through(front_end, name, *flags, wheel=None):
    session = COMMANDS[name].session
    if front_end == "invoke":
        return invoke(session.replace("_", "-"), *flags, *([f"--wheel={wheel}"] if wheel else []))
    words = [*flags, *([wheel] if wheel else [])]
    return nox("-s", session, "--", *words) if front_end == "nox" else command(name, *words)


def test_every_session_and_task_is_listed():
    write(FRONT_ENDS)
    sessions, tasks = nox("-l").text, invoke("--list").text
    assert all(name in sessions and name.replace("_", "-") in tasks for name in SESSIONS)
    assert "* test_wheel_nightly" in sessions
    assert "- release_nightly" in sessions


@pytest.mark.parametrize("front_end", ["cli", "nox", "invoke"])
def test_exit_statuses_and_options_pass_through(front_end):
    write(FRONT_ENDS | {"other/wheel-check.toml": "[variants.cpu]\n[variants.cuda]\ngpu = 'cuda'"})
    sound = through(front_end, "audit", "-C", "other", "--variant", "cpu", "--out", "a b", "--json", wheel=make_wheel())
    assert sound.status == 0
    assert sound.report["variant"] == "cpu"
    assert Path("a b/report.json").exists()
    assert through(front_end, "audit", wheel=make_wheel(after={"x": ""})).status == 1
    unknown = through(front_end, "audit", "-C", "other", "--variant", "cuba", wheel=make_wheel())
    assert unknown.status == 2
    assert "did you mean 'cuda'" in unknown.text
    assert through(front_end, "smoke", "--python", "/no/python", wheel=make_wheel()).status == 3


@pytest.mark.parametrize("front_end", ["nox", "invoke"])
def test_the_main_job(front_end, offline):
    project()
    write(FRONT_ENDS | {"build.py": "raise SystemExit('this is not PyPA build')"})
    result = through(front_end, "run", "--json", "--pytest-args=-k 'answer or other'")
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
def test_nox_uploads_only_when_named_with_s(words, env, noxfile):
    write({"noxfile.py": FRONT_ENDS["noxfile.py"] + noxfile})
    result = nox(*words, env=env)
    assert result.status == 2
    assert "runs only as" in result.text
    assert "there is no wheel" in nox("-s", "wheel_upload").text


def test_listing_and_help_import_nothing_heavy():
    code = "import sys, nox; before = set(sys.modules); import wheel_check.nox, wheel_check.cli; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"wheel_check"}
    assert sorted(name.removeprefix("wheel_check.") for name in loaded if name.startswith("wheel_check.")) == [
        *("cli", "cli.commands", "config", "config.files", "config.matrix", "config.variants"),
        *("nox", "util", "util.errors", "util.text"),
    ]


def test_the_runners_own_do_nothing_flags_are_obeyed():
    write({f"p/{name}": text for name, text in FRONT_ENDS.items()})
    dry = invoke("--dry", "-r", "p", "release-nightly")
    assert dry.status == 0
    assert dry.text == f"wheel-check release --project={Path('p').absolute()}\n"
    assert "skipped" in nox("-f", "p/noxfile.py", "--install-only", "-s", "release_nightly").text


def test_the_users_own_tasks_stay():
    own = "from invoke import Collection, task\n@task\ndef %s(c): print('ran')\n"
    inner = "ns.add_collection(Collection('docs', inner))\n"
    write({"tasks.py": own % "above" + FRONT_ENDS["tasks.py"] + own % "below" + own % "inner" + inner})
    listed = invoke("--list").text.split()
    assert {"above", "below", "docs.inner", "wheel-build"} <= set(listed)
    assert "inner" not in listed
    assert invoke("below").text == "ran\n"


def test_each_nox_session_takes_its_own_options():
    write(FRONT_ENDS)
    alone = nox("-s", "wheel_audit", "--", "--shard", "1/2", make_wheel())
    assert alone.status == 2
    assert "--shard is not an option of audit" in alone.text
    assert nox("-s", "wheel_audit", "wheel_publish", "wheel_repair", "--", "--shard", "1/2", make_wheel()).status == 0


@pytest.mark.parametrize(("rule", "status"), [("repair-failed", 1), ("run-runner-fault", 3)])
def test_a_stage_that_passes_after_one_that_failed_exits_as_its_last_line_says(rule, status):
    write(FRONT_ENDS | {"wheel-check.toml": "matrix.part = [1, 2]"})
    assert main(["audit", str(make_wheel())]) == 0
    folder = Folder(Path(".wheel-check/default-part1").absolute())
    record = load_record(folder.path)
    record.stage("repair").status = "failed"
    record.add_finding("repair", replace(RUNNER.at("repair", "it failed"), rule=rule), waivers=())
    folder.save(record)
    for front_end, flags in [("cli", []), ("cli", ["--cell=*1"]), ("invoke", []), ("nox", [])]:
        result = through(front_end, "audit", *flags)
        assert result.status == status
        assert "FAILED" in (result.stdout if front_end == "nox" else result.stdout.splitlines()[-1])
    assert [report.status for report in api.run(stage="audit", quiet=True)] == [status, 0]


def test_a_configuration_that_changes_between_sessions_is_loaded_again():
    edit = "import nox\n@nox.session(python=False)\ndef edit(session): open('wheel-check.toml', 'a').write('[audit]\\nmax-size = \"1B\"')"
    write({"noxfile.py": FRONT_ENDS["noxfile.py"] + edit, "wheel-check.toml": "[matrix]\nn = [1, 2, 3]\n"})
    sessions = "wheel_audit(default-n1)", "wheel_audit(default-n2)", "edit", "wheel_audit(default-n3)"
    assert nox("-s", *sessions, "--", make_wheel()).status == 1
    verdicts = [load_record(Path(f".wheel-check/default-n{n}")).stage("audit").status for n in (1, 2, 3)]
    assert verdicts == ["passed", "passed", "failed"]
