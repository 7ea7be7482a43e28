"""Compiling ahead of setuptools, which compiles one file at a time."""

import fcntl
import os
import shutil
import subprocess
import sys
import time

import pytest
from support import write

from wheel_check.host.compilers import Launcher
from wheel_check.host.pythons import find_python

pytestmark = pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
# The launcher, on a machine that looks idle however many tests are running.
LAUNCH = """
import sys
from wheel_check.guest import capacity, compiler_launcher
capacity.cores = capacity.idle_cores = lambda: 4
capacity.free_memory = lambda: 1 << 40
compiler_launcher.main(*sys.argv[1:])
"""
# It notes each real compile, and lets a test change the tree between ccache's look at it and an early compile.
COMPILER = """#!/bin/sh
case "$*" in *-E*|*--version*) ;; *)
    echo "${WHEEL_CHECK_EARLY_COMPILE:+early}" >> ../../../compiles
    [ "$WHEEL_CHECK_EARLY_COMPILE" ] && eval "$MEANWHILE";;
esac
exec gcc "$@"
"""
OUT = "build/temp.linux-demo"
TREE = {
    "a.c": "int a;",
    "b.c": '#include <sub/value.h>\nconst char* text = "VALUE=" VALUE;',
    "first/sub/value.h": '#define VALUE "right"',
    "second/sub/value.h": '#define VALUE "wrong"',
}


class Build:
    """One build of a project in the folder NAME/w, from an empty compiler cache."""

    def __init__(self, tmp_path, name="demo", options=(), **variables):
        self.top, self.tree, self.options = tmp_path, tmp_path / name / "w/src", options
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        shutil.rmtree(tmp_path / "ccache", ignore_errors=True)
        write({"cc": COMPILER, "compiles": ""})
        (tmp_path / "cc").chmod(0o755)
        self.write_tree()
        self.launcher = Launcher(self.tree.parent / "compilers", shutil.which("ccache"))
        self.env = os.environ | variables | {"CCACHE_DIR": str(tmp_path / "ccache")}
        self.env |= self.launcher.install(self.env, {})
        (self.launcher.folder / "aliases").touch()
        self.launcher.compile_ahead(find_python(None))
        (self.tree / OUT).mkdir(parents=True)

    def write_tree(self):
        write({self.tree / name: text for name, text in TREE.items()})

    def compile(self, name):
        command = [self.top / "cc", "-Ifirst", "-Isecond", *self.options, "-c", f"{name}.c", "-o", f"{OUT}/{name}.o"]
        launch = [sys.executable, "-c", LAUNCH, self.launcher.folder, shutil.which("ccache")]
        subprocess.run([*launch, *command], cwd=self.tree, env=self.env, check=True)
        return (self.tree / f"{OUT}/{name}.o").read_bytes()

    def wait_for_early_compile(self):
        deadline = time.monotonic() + 60
        while "early" not in self.compiles():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        for file in self.launcher.folder.glob("ahead-" + "?" * 16):
            with file.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)

    def compiles(self):
        return (self.top / "compiles").read_text().splitlines()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEEL_CHECK_CACHE", str(tmp_path / "cache"))


def test_the_next_build_finds_its_later_files_in_the_cache(tmp_path):
    first = Build(tmp_path, options=["-g"])
    objects = [first.compile("a"), first.compile("b")]
    assert first.compiles() == ["", ""]

    second = Build(tmp_path, options=["-g"])
    before = set(second.tree.rglob("*"))
    assert second.compile("a") == objects[0]
    second.wait_for_early_compile()
    assert set(second.tree.rglob("*")) - before == {second.tree / OUT / "a.o"}
    assert second.compile("b") == objects[1]
    assert sorted(second.compiles()) == ["", "early"]
    assert len(second.launcher.recorded()) == 2


@pytest.mark.parametrize(
    "change",
    ["cat second/sub/value.h > first/sub/value.h", "rm first/sub/value.h", "mv first third; mv second first"],
    ids=["rewritten", "removed", "replaced folder"],
)
def test_an_input_that_changes_during_an_early_compile_does_not_spoil_the_cache(tmp_path, change):
    first = Build(tmp_path)
    first.compile("a"), first.compile("b")
    second = Build(tmp_path, MEANWHILE=change)
    second.compile("a")
    second.wait_for_early_compile()
    second.write_tree()
    assert b"VALUE=right" in second.compile("b")


@pytest.mark.parametrize(
    ("both", "second_only"),
    [
        ({"MAX_JOBS": "1"}, {}),
        ({"options": ["-fopt-info-all=notes.txt"]}, {}),
        ({}, {"options": ["-O2"]}),
        ({}, {"name": "other"}),
    ],
    ids=["one job", "writes into the tree", "other options", "other project"],
)
def test_nothing_is_compiled_ahead(tmp_path, both, second_only):
    first = Build(tmp_path, **both)
    first.compile("a"), first.compile("b")
    second = Build(tmp_path, **both, **second_only)
    second.compile("a")
    time.sleep(0.3)
    assert len(list(second.launcher.folder.glob("ahead-*"))) <= 1
    second.compile("b")
    assert second.compiles() == ["", ""]
