"""What a run shows while it is going on."""

import time
from pathlib import Path

import pytest
from support import make_wheel, project, write
from support.sources import C_PROJECT
from support.terminal import terminal

from wheel_check.util.progress import Progress, if_slow

pytestmark = pytest.mark.usefixtures("offline")
# The third test goes on only after the test outside has seen what it waits for.
WAITS = """
    import demo, os, time
    def test_a(): pass
    def test_b(): assert 1 == 2
    def test_c():
        print("token", os.environ.get("MY_TOKEN"), "\\n::error::forged")
        while not os.path.exists(os.environ["GO_ON"]): time.sleep(0.05)
"""


def test_counts_and_failures_are_shown_while_the_tests_run(tmp_path):
    write({"test_a.py": WAITS})
    with terminal("wheel-check", "test", make_wheel(), env={"GO_ON": str(tmp_path / "go")}) as screen:
        screen.expect("failed: test_a.py::test_b: assert 1 == 2")
        screen.expect("2 of 3 tests, 1 failed, about ")
        screen.expect(" s left; test_a.py::test_c")
        Path("go").touch()
        assert "token" not in screen.expect("FAILED")


def test_verbose_output_is_live_and_masked(tmp_path):
    write({"test_a.py": WAITS})
    variables = {"GO_ON": str(tmp_path / "go"), "MY_TOKEN": "very-secret"}
    with terminal("wheel-check", "test", make_wheel(), "-v", "--pytest-args=-s", env=variables) as screen:
        screen.expect("test session starts")
        screen.expect("token ****")
        screen.expect("test | ::error::forged")
        Path("go").touch()
        screen.expect("1 failed, 2 passed in")
        screen.expect("FAILED")
    assert "very-secret" not in screen.text


def test_a_build_shows_the_files_that_it_compiles(tmp_path):
    compiler = tmp_path / "tools/cc"
    write(
        {
            compiler: f'#!/bin/sh\ncase "$*" in *slow.c*) until [ -e {tmp_path}/go ]; do sleep 0.05; done; esac\nexec gcc "$@"'
        }
    )
    compiler.chmod(0o755)
    setup = C_PROJECT["setup.py"].replace('["c.c"]', '["c.c", "src/slow.c"]')
    project(C_PROJECT | {"setup.py": setup, "src/slow.c": "int slow;"}, folder="project")
    with terminal("wheel-check", "build", "-C", "project", env={"CC": str(compiler)}) as screen:
        screen.expect("1 file compiled, now compiling src/slow.c")
        Path("go").touch()
        screen.expect("INCOMPLETE")


def test_only_a_slow_copy_is_mentioned(capsys, monkeypatch):
    with Progress() as progress:
        with if_slow(progress, "copying little"):
            pass
        monkeypatch.setattr("wheel_check.util.progress._NOTICEABLE", 0.01)
        with if_slow(progress, "copying much"):
            time.sleep(0.3)
    assert capsys.readouterr().err == "copying much\n"
