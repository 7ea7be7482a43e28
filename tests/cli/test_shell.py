"""The `shell` command, and the commands that failures print."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import check, command, files_below, is_running, make_wheel, project, write
from support.front_ends import invoke, nox
from support.matrix import FRONT_ENDS
from support.sources import PURE_PROJECT, commit, git
from support.suites import suite
from support.terminal import WITH_OUR_PATH, terminal

from wheel_check.cli import main

pytestmark = pytest.mark.usefixtures("offline")
DIVIDES = {
    "demo/__init__.py": "def ratio(a, b):\n    return a / b\n",
    "tests/test_demo.py": """
        import demo, pytest
        @pytest.mark.parametrize("b", [1, 0], ids=["fine", "it's $(touch hacked) !"])
        def test_ratio(b):
            demo.ratio(6, b)
    """,
}


def paste(line):
    result = subprocess.run(
        ["sh", "-c", line], env=os.environ | WITH_OUR_PATH, input="", capture_output=True, text=True
    )
    return result.stdout + result.stderr


def test_the_printed_command_reaches_the_failing_line_from_another_checkout():
    project(PURE_PROJECT | DIVIDES, folder="nightly")
    assert command("build", cwd="nightly").status == 0
    (printed,) = re.findall(r"repeat: (.*)", command("test", cwd="nightly").text)
    git("clone", "-q", "nightly", "laptop")
    write({"tests/test_demo.py": "def test_since_then(): pass"}, "laptop")
    commit("laptop")
    shutil.move("nightly/.wheel-check", "laptop")
    shutil.rmtree("nightly")
    evidence = files_below("laptop/.wheel-check")

    with terminal("sh", "-c", f"exec {printed}", cwd="laptop") as screen:
        shown = screen.expect("(Pdb) ")
        assert re.search(r"site-packages/demo/__init__.py\(2\)ratio\(\)\s+-> return a / b", shown)
        assert "the files are those of the run's commit" in shown
        screen.type("p a * 7, b\n")
        screen.expect("(42, 0)")
        screen.type("\x03")  # Ctrl-C is the debugger's
        screen.expect("KeyboardInterrupt")
        screen.type("continue\n")
        assert "passed" not in screen.expect("1 failed")
        assert screen.process.wait(60) == 1
    assert files_below("laptop/.wheel-check") == evidence
    assert not Path("laptop/hacked").exists()
    assert not git("status", "--porcelain", folder="laptop")


def test_nothing_that_is_done_in_the_shell_is_kept(cache):
    files = {
        "tests/test_a.py": "import six\ndef test_a(): assert (six.PY3, demo.WHERE, os.path.exists('new')) == (True, 'wheel', False)"
    }
    settings = "requires = ['six']\ndirectory = 'tests'\nenv.COLOUR = 'red'\nbefore = 'echo made > data'"
    assert suite(files, settings).status == 0
    evidence = files_below(".wheel-check")
    with terminal("wheel-check", "shell", env={"SHELL": "bash", "TWINE_PASSWORD": "not-for-tests"}) as screen:
        screen.expect("(wheel-check) $ ")
        screen.type("echo $(basename $PWD) $(cat data) $COLOUR [$TWINE_PASSWORD]; pip list\n")
        screen.expect("tests made red []")
        screen.expect("six")
        screen.type(
            "cd $VIRTUAL_ENV/lib/*/site-packages; cp -p six.py $OLDPWD/new; sed 's/0] == 3/0] == 4/' $OLDPWD/new > six.py;"
            "touch -r $OLDPWD/new six.py; echo mark$((1 + 1))ed | tee added.py demo/__init__.py; setsid sleep 300 & echo pid=$!.\n"
        )
        screen.expect("mark2ed")
        screen.expect("pid=")
        pid = screen.expect(".")[:-1]
        screen.type("exit 7\n")
        assert screen.process.wait(60) == 7
    assert not is_running(pid)
    assert files_below(".wheel-check") == evidence
    assert not list(cache.glob("environments/*/env/lib/*/site-packages/added.py"))
    assert check("test").tests == {"test_a": "passed"}


def test_each_failure_is_repeated_alone_and_with_its_settings():
    files = {
        "pytest.ini": "[pytest]\ndisable_test_id_escaping_and_forfeit_all_rights_to_community_support = true",
        "sub/conftest.py": "def pytest_addoption(parser): parser.addoption('--size')",
        "sub/helper.py": "",
        "sub/t/test_a.py": """
            import helper, random
            @pytest.mark.parametrize("text", ["a::b\\\\'; touch hacked #", "x\\ntouch hacked\\n", os.environ["A_TOKEN"], random.random()], ids=lambda text: text)
            def test_a(text, request):
                assert not request.config.getoption("size") + os.environ["MODE"]
            def test_b(): assert demo
        """,
    }
    settings = """
        directory = 'sub'
        paths = ['t']
        args = '--size 5'
        env.A_TOKEN = 'very-secret'
        override = [{ match = 'sub/t/test_a.py::test_a', env = { MODE = 'x' }, reason = 'it needs it' }]
        [[check]]
        name = 'my check'
        command = 'echo in $(ls -d sub) with {wheel}; false'
    """
    result = suite(files, settings)
    quoted, line_break, secret, random, own_check = [
        each["repeat"] for each in result.report["findings"] if "repeat" in each
    ]
    assert line_break.endswith(" t/test_a.py::test_a")
    assert "very-secret" not in secret
    assert re.search("assert not .*'5' \\+ 'x'.* 1 failed in", paste(quoted.replace("--pdb", "")), re.DOTALL)
    assert re.search("all its cases run.* 4 failed in", paste(random.replace("--pdb", "")), re.DOTALL)
    assert re.search(r"in sub with \S+\.whl", paste(own_check))


def test_the_front_ends_pass_the_command_on():
    write(FRONT_ENDS)
    suite("def test_a(): pass")
    shutil.move(".wheel-check/default", "downloaded")
    words = ["python", "-c", "import demo, sys; print(demo.WHERE, sys.argv[1:]); sys.exit(5)", "a b", "-v"]
    for result in (
        nox("-s", "wheel_shell", "--", "downloaded", *words),
        invoke("wheel-shell", "--out=downloaded", "--", *words),
    ):
        assert (result.status, result.stdout) == (5, "wheel ['a b', '-v']\n")


def test_a_wheel_needs_no_run_folder():
    wheel = make_wheel({"demo.py": "print('loose')"})
    assert command("shell", wheel, "--", "python", "-c", "import demo").stdout == "loose\n"
    assert not Path(".wheel-check").exists()


def test_the_shell_finds_the_failed_cell_and_refuses_a_changed_wheel(capsys):
    config = "env.SIDE = '{side}'\n[matrix]\nside = ['left', 'right']"
    assert main(["shell"]) == 2
    assert suite("def test_a(): assert os.environ['SIDE'] == 'left'", config).status == 1
    assert command("shell", "--", "printenv", "SIDE").stdout == "right\n"
    assert check("test", "--last-failed").report["cell"] == "default-sideright"
    assert main(["shell", "pytest"]) == 2
    (wheel,) = Path(".wheel-check/default-sideright/dist").iterdir()
    wheel.chmod(0o644)
    wheel.write_bytes(wheel.read_bytes() + b"x")
    assert main(["shell", "--", "true"]) == 1
    assert "has changed since it was recorded" in capsys.readouterr().err


def test_pdb_opens_at_the_failed_import_of_the_job_that_failed():
    write({"test_b.py": "from demo import x\nimport absent"})
    assert check("audit", make_wheel({"demo.py": "x = 1"}), "--out=jobs/1").status == 0
    assert check("test", make_wheel({"demo.py": "x = 6"}, version="2.0"), "--out=jobs/2").errors == {"test-failed"}
    shown = paste("echo 'p x * 7' | wheel-check shell jobs -- pytest --pdb test_b.py")
    assert re.search(r"test_b.py\(2\)<module>\(\)\s+-> import absent\s+\(Pdb\) 42", shown)


def test_pdb_opens_at_the_line_that_calls_an_assert_method():
    write(
        {
            "test_a.py": "import unittest\nclass T(unittest.TestCase):\n  def test_a(self):\n    self.assertEqual([1], [2])"
        }
    )
    shown = paste(f"wheel-check shell {make_wheel()} -- pytest --pdb")
    assert re.search(r"test_a.py\(4\)test_a\(\)\s+-> self.assertEqual", shown)


def test_output_that_is_not_on_a_terminal_is_masked_and_otherwise_unchanged():
    script = r"echo $MY_TOKEN >&2; printf 'a \377 hunter'; sleep 0.3; printf '2hunter2 end'"
    line = f'MY_TOKEN=hunter2hunter2 wheel-check shell {make_wheel()} -- sh -c "$0" >out 2>err'
    subprocess.run(["sh", "-c", line, script], env=os.environ | WITH_OUR_PATH, check=True)
    assert Path("out").read_bytes() == b"a \xff **** end"
    assert Path("err").read_text().endswith("****\n")
    assert paste(f"wheel-check shell {make_wheel()} -- yes 2>/dev/null | head -1") == "y\n"
