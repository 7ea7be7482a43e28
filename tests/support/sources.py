import os
import subprocess
import textwrap
from pathlib import Path

from .binaries import extension_source

_TESTS = "import demo\n\ndef test_answer():\n    assert demo.ANSWER == 42\n"
PURE_PROJECT = {
    "pyproject.toml": """
        [build-system]
        requires = ["flit-core"]
        build-backend = "flit_core.buildapi"
        [project]
        name = "demo"
        version = "1.0"
        description = "A demonstration"
        requires-python = ">=3.9"
    """,
    "demo/__init__.py": "ANSWER = 42\n",
    "tests/test_demo.py": _TESTS,
}
C_PROJECT = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "demo"
        version = "1.0"
    """,
    "setup.py": """
        from setuptools import Extension, setup
        setup(packages=["demo"], ext_modules=[Extension("demo._c", ["c.c"])])
    """,
    "c.c": extension_source(),
    "demo/__init__.py": "from . import _c\nANSWER = 42\n",
    "tests/test_demo.py": _TESTS,
}


def write(files, folder="."):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return Path(folder).absolute()


def files_below(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def project(files=PURE_PROJECT, config="", folder=".", *, committed=True):
    write(files | ({"wheel-check.toml": config} if config else {}), folder)
    if committed:
        commit(folder)
    return Path(folder).absolute()


def git(*arguments, folder="."):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2024-05-06T07:08:09Z")
    command = ["git", "-C", folder, *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | dates).stdout.strip()


def commit(folder="."):
    git("init", "-q", folder=folder)
    git("add", "-A", folder=folder)
    git("commit", "-qm", "state", "--allow-empty", folder=folder)
