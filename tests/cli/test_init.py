"""The `init` command."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from support import PURE_PROJECT, check, command, project, write
from support.front_ends import invoke, nox

from wheel_check.cli import main

OWN = f"{sys.version_info.major}.{sys.version_info.minor}"


def test_init_writes_what_is_missing_and_overwrites_nothing(offline):
    project()
    write({"noxfile.py": "# mine\n"})
    result = command("init")
    assert result.status == 0
    assert Path("noxfile.py").read_text() == "# mine\n"
    assert "register()" in result.text
    assert "wheel-check matrix --json" in Path(".github/workflows/wheels.yml").read_text()
    built = check("build", env={"WHEEL_CHECK_RUN_TIME": "2027-01-02T04:17:00+01:00"})
    assert built.wheel().name == "demo-1.0.dev20270102031700-py3-none-any.whl"
    assert check("build", "--replay=.wheel-check/default", "--out=again").wheel().name == built.wheel().name


def test_init_sees_torch_and_cuda():
    write({"setup.py": "import torch", "csrc/k.cu": ""})
    assert command("init").status == 0
    assert 'requires = ["torch"]' in Path("wheel-check.toml").read_text()
    assert command("matrix").stdout.split() == ["cpu", "cuda"]
    assert "test_wheel_nightly" in nox("-l").text


def test_init_leaves_another_wheels_workflow_alone_and_checks_out_lfs_files():
    files = {".github/workflows/wheels.yml": "name: theirs", ".gitattributes": "*.bin filter=lfs", "weights.bin": "1"}
    project(PURE_PROJECT | files)
    for _ in range(2):
        assert command("init").status == 0
    workflows = {path.name: path.read_text() for path in Path(".github/workflows").iterdir()}
    assert sorted(workflows) == ["wheel-check.yml", "wheels.yml"]
    assert workflows["wheels.yml"] == "name: theirs"
    assert "lfs: true" in workflows["wheel-check.yml"]


def test_the_next_command_works_for_a_project_that_uses_cibuildwheel(offline):
    settings = f"""
        [tool.cibuildwheel]
        build = "cp{OWN.replace(".", "")}-* cp315t-*"
        environment = {{ WORD = "42" }}
        before-build = "echo WORD = $WORD > {{package}}/demo/word.py"
        test-environment = "GREETING='hello you'"
        test-command = "pytest {{project}}/wheel_tests -k 'not slow'"
    """
    test = """
        import os, pathlib, demo
        def test_slow(): assert 0
        def test_settings():
            assert os.environ["GREETING"] == "hello you"
            assert pathlib.Path(demo.__file__).with_name("word.py").read_text() == "WORD = 42\\n"
    """
    pyproject = dedent(PURE_PROJECT["pyproject.toml"]) + dedent(settings)
    project(PURE_PROJECT | {"pyproject.toml": pyproject, "wheel_tests/test_it.py": test}, folder="my project")
    words = shlex.split(command("init", "-C", "my project").stdout.splitlines()[-1].removeprefix("Next: "))
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    assert f"PASSED (default-{OWN})" in result.stdout, result.stdout + result.stderr
    assert "1 passed" in result.stdout
    assert result.returncode == 0


@pytest.mark.parametrize(
    ("tasks", "ours"), [("", "wheel-build"), ("ns = Collection(mine)\n", "wheel-check.wheel-build")]
)
def test_the_lines_that_are_printed_for_existing_files_work(tasks, ours, capsys):
    noxfile = "import nox\n# wheel_check.nox: register() later\n@nox.session\ndef mine(session): pass\n"
    tasks = f"from invoke import Collection, task\n@task\ndef mine(c): pass\n{tasks}"
    write({"setup.py": "", "noxfile.py": noxfile, "tasks.py": tasks})
    assert main(["init"]) == 0
    printed = capsys.readouterr().out
    assert printed.rstrip().endswith(("wheel-check run", "-m wheel_check run"))
    for_nox, for_invoke = re.findall(r"(?m)^from .*\n\n.*\n", printed)
    write({"noxfile.py": noxfile + for_nox, "tasks.py": tasks + for_invoke})
    assert {"mine", "test_wheel_nightly"} <= set(nox("-l").text.split())
    assert {"mine", ours} <= set(invoke("--list").text.split())
    assert main(["init"]) == 0
    assert "add these lines" not in capsys.readouterr().out


def test_the_next_command_names_a_python_that_the_project_allows(capsys):
    write({"setup.py": "setup(python_requires='==3.9.*')", "tasks.py": "from celery import Celery"})
    assert main(["init"]) == 0
    printed = capsys.readouterr().out
    assert printed.endswith("-s test_wheel_nightly -- --python 3.9\n")
    assert "tasks.py" not in printed
