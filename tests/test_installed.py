"""wheel-check as a runner installs it: for all users, on the system's Python, with the lowest versions it allows."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from pathlib import Path

import pytest
from support import C_PROJECT, MACHINE, ROOT, Outcome, project, wait_for, write
from support.binaries import extension_source
from support.index import LOGIN
from support.matrix import FRONT_ENDS

from wheel_check.host.pythons import find_python
from wheel_check.util.process import tool

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installed"), pytest.mark.usefixtures("offline")]
SYSTEM_PYTHON = "/usr/bin/python3"  # on Debian 12 it is 3.11.2, whose tarfile has no filters
MAKE_LIBRARY = "mkdir -p build; cc -shared -fPIC -O2 answer.c -Wl,-soname,libanswer.so.1 -o build/libanswer.so.1"
FIRST, SECOND = 20001, 20002  # uids with no passwd entry


@pytest.fixture(scope="module")
def programs(wheelhouse):
    """The bin folder of the installation. Every user can read it, and the wheels beside it."""
    is_usable = "import os, sys, sysconfig; assert sys.version_info >= (3, 11); os.stat(sysconfig.get_path('include') + '/Python.h')"
    has_system_python = subprocess.run(["env", SYSTEM_PYTHON, "-c", is_usable], capture_output=True).returncode == 0
    with tempfile.TemporaryDirectory() as top:
        Path(top).chmod(0o755)
        shutil.copytree(wheelhouse, f"{top}/wheels")
        Path(top, "wheels").chmod(0o755)
        python = SYSTEM_PYTHON if has_system_python else sys.executable
        install = ["pip", "install", "--resolution=lowest-direct", "--link-mode=copy", "--compile-bytecode"]
        for words in (
            ["venv", "--python", python, f"{top}/env"],
            # Only requirements that uv reads from this file are direct ones.
            [*install, "--python", f"{top}/env", "--extra=s3", "-r", ROOT / "pyproject.toml", ROOT],
        ):
            subprocess.run([tool("uv"), *words, "--quiet"], check=True, env=MACHINE, umask=0o022)
        yield Path(top, "env/bin")


def finish(process):
    stdout, stderr = process.communicate(timeout=400)
    assert "Traceback (most recent call last):\n  File" not in stderr, stderr
    return Outcome(process.returncode, stdout, stderr + stdout)


def start(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(words, text=True, **pipes, **options)


def test_a_release_with_the_lowest_versions(programs, index):
    files = {
        "pyproject.toml": C_PROJECT["pyproject.toml"]
        + """
        readme = "README.md"
        license = "MIT"
        authors = [{ email = "team@example.org" }]
        classifiers = ["Environment :: GPU"]
        """,
        "setup.py": C_PROJECT["setup.py"].replace('["c.c"]', '["c.c"], extra_objects=["build/libanswer.so.1"]'),
        "answer.c": "int answer(void) { return 42; }",
        "MANIFEST.in": "include answer.c",
        "c.c": extension_source(extra="int answer(void);", init="answer()"),
        "README.md": "# Demo\n",
    }
    files["setup.py"] = f"import os; os.system({MAKE_LIBRARY!r})" + textwrap.dedent(files["setup.py"])
    config = f'nightly.version = "{{base}}.dev{{run_time}}"\nbuild.sdist = true\npublish.repository-url = "{index.url}"'
    folder = project(C_PROJECT | FRONT_ENDS | files, config, "p")
    result = finish(
        start(programs / "nox", "-s", "release_nightly", "--", "--json", cwd=folder, env=os.environ | LOGIN)
    )
    assert result.status == 0
    assert result.report["verdict"] == "passed"
    assert f'"uv>={result.report["tools"]["uv"].removesuffix(".0")}"' in (ROOT / "pyproject.toml").read_text()
    wheel = result.wheel(folder / ".wheel-check/default")
    assert any(name.startswith("demo.libs/libanswer") for name in zipfile.ZipFile(wheel).namelist())
    assert len(index.files) == 2
    assert index.files[wheel.name] == wheel.read_bytes()
    # The newest setuptools does not write the newest metadata, but flit does.
    pure = project(folder="pure")
    write(FRONT_ENDS, pure)
    assert finish(start(programs / "invoke", "test-wheel-nightly", cwd=pure)).status == 0


@pytest.fixture
def shared(programs):
    """A folder like /tmp, with a checkout for each of two users and a cache for both."""
    if os.geteuid() != 0 or not find_python(str(programs / "python")).stdlib.startswith("/usr/"):
        pytest.skip("needs root, and Python 3.11 or later from the system")
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o1777)
        (top / "cache").mkdir()
        (top / "cache").chmod(0o1777)
        config = f"""
            build.root = "{top}"
            build.before = 'test -z "$HOLD" || {{ touch {top}/started; sleep 300; }}'
        """
        for user in (FIRST, SECOND):
            subprocess.run(
                ["chown", "-R", f"{user}:{user}", project(config=config, folder=top / str(user))], check=True
            )
        yield top


def start_as(user, programs, top, *words, **variables):
    """Start wheel-check with no HOME, and with a umask that would let everyone change its files."""
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(programs.parents[1] / "wheels")}
    env = {"PATH": "/usr/bin:/bin", "TMPDIR": str(top), **offline, **variables}
    account = {"user": user, "group": user, "extra_groups": [], "umask": 0}
    return start(programs / "wheel-check", *words, "--json", cwd=top / str(user), env=env, **account)


@pytest.mark.parametrize(("home", "used"), [({}, "home"), ({"HOME": "/usr"}, "cache")])
def test_an_account_with_no_name_and_no_home_to_write(programs, shared, home, used):
    result = finish(start_as(FIRST, programs, shared, "run", "--python=3", **home))
    assert result.report["verdict"] == "passed"
    assert list(shared.glob(f"wheel-check-{used}.{FIRST}/**/environments/*/env"))


def test_two_users_share_a_cache_and_a_killed_run_blocks_nobody(programs, shared):
    def build(user, **variables):
        return start_as(user, programs, shared, "build", WHEEL_CHECK_CACHE=str(shared / "cache"), **variables)

    with build(FIRST, HOLD="1") as first:
        try:
            wait_for((shared / "started").exists)
            second = build(SECOND)
            waiting = next(line for line in second.stderr if "waiting for" in line)
        finally:
            first.kill()
    assert f"process {first.pid} of user {FIRST}" in waiting
    result = finish(second)
    assert result.status == 0
    assert result.rules("warning") == {"build-other-folder"}
    parts = {part.name: (part.stat().st_uid, part.stat().st_mode & 0o777) for part in (shared / "cache").iterdir()}
    assert parts == {f"user-{user}": (user, 0o700) for user in (FIRST, SECOND)}
    assert finish(build(FIRST)).report["findings"] == []
    assert {left.stem for left in shared.glob("wheel-check-*")} == {"wheel-check-home"}
