"""Objects that several Pythons share, and nvcc's threads."""

import os
import re
import shutil
import subprocess
import time
import zipfile

import pytest
from msgspec.structs import replace
from support import PURE_PROJECT, check, make_wheel, needs_nvcc, project, write
from support.matrix import PYTHONS

from wheel_check.guest import capacity, nvcc_threads
from wheel_check.host.compilers import Launcher
from wheel_check.host.pythons import find_executable, find_python

needs_ccache = pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
# It compiles as torch does: in setuptools' temporary folder, with the headers of a dependency and of Python.
COMPILE = """
    import os, subprocess, sys, sysconfig, time
    import headers

    tree = os.getcwd()
    temp = f"{tree}/build/temp.{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
    os.makedirs(temp)
    time.sleep(1)  # ccache does not trust a file of this second
    for name in ("plain", "bound"):
        subprocess.run(
            f"{os.environ['COMPILER']} -I{headers.__path__[0]} -isystem {sysconfig.get_path('include')}"
            f" -MD -MF {temp}/{name}.d -c {tree}/{name}.cu -o {temp}/{name}.o && cp {name}.o {tree}/demo/{name}.bin",
            shell=True, cwd=temp, check=True,
        )
"""
THREE = "-gencode=arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 -gencode=arch=compute_100,code=sm_100"
SOURCES = {
    "compile.py": COMPILE,
    "plain.cu": '#include "value.h"\nconst char* text = VALUE;',
    "bound.cu": '#include <Python.h>\nconst char* text = "PYTHON=" PY_VERSION;',
}


def objects_for(python, env):
    result = check("build", "-C", "p", "--python", python, "--out", "run", env=env)
    assert result.status == 0
    with zipfile.ZipFile(result.wheel("run")) as archive:
        return archive.read("demo/plain.bin"), archive.read("demo/bound.bin")


@needs_ccache
@pytest.mark.skipif(not all(map(find_executable, PYTHONS)), reason="needs two Pythons")
@pytest.mark.parametrize(
    "compiler",
    ["cc -g -xc", pytest.param(f"$PYTORCH_NVCC -lineinfo {THREE}", marks=[needs_nvcc, pytest.mark.slow])],
    ids=["cc", "nvcc"],
)
def test_only_a_file_without_python_h_is_shared(tmp_path, local_wheels, compiler):
    files = {"headers/__init__.py": "", "headers/value.h": "#define VALUE __FILE__"}
    make_wheel(files, name="headers", folder=local_wheels)
    project(PURE_PROJECT | SOURCES, 'build.before = "python compile.py"\nbuild.requires = ["headers"]', "p")
    env = {"CCACHE_DIR": str(tmp_path / "ccache"), "COMPILER": compiler}

    first, second = (objects_for(python, env) for python in PYTHONS)
    counters = subprocess.check_output(["ccache", "--print-stats"], env=os.environ | env, text=True)
    assert "direct_cache_hit\t1\n" in counters
    assert "cache_miss\t3\n" in counters
    assert first[0] == second[0]
    assert f"PYTHON={PYTHONS[0]}.".encode() in first[1]
    assert f"PYTHON={PYTHONS[1]}.".encode() in second[1]

    uncached = objects_for(PYTHONS[1], env | {"WHEEL_CHECK_COMPILER_CACHE": "off"})
    for one, other in zip(second, uncached, strict=True):
        assert re.sub(rb"tmpxft_\w{8}", b"", one) == re.sub(rb"tmpxft_\w{8}", b"", other)


def launch(tmp_path, command, cache="", include=None, **variables):
    """Run a compile command through the launcher, as a build in tmp_path/w would, and return its output."""
    shutil.rmtree(tmp_path / "w/compilers", ignore_errors=True)
    launcher = Launcher(tmp_path / "w/compilers", cache)
    env = os.environ | variables | {"CCACHE_DIR": str(tmp_path / "ccache")}
    env |= launcher.install(env, {})
    python = find_python(None)
    launcher.hide_python_version(replace(python, include=str(include or python.include)), tmp_path / "w/src")
    return subprocess.check_output([launcher.folder / "launch", *command.split()], env=env, text=True)


@needs_ccache
def test_a_link_to_other_system_headers_is_noticed(tmp_path):
    link = tmp_path / "w/a-link-with-a-longer-name"
    write({"a/value.h": '#define VALUE "first"', "b/value.h": '#define VALUE "second"'})
    write({"w/x.c": "#include <value.h>\nconst char* text = VALUE;"})
    time.sleep(1)  # ccache does not trust a file of this second
    for folder, value in (("a", b"first"), ("b", b"second")):
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / folder)
        launch(tmp_path, f"gcc -isystem {link} -c w/x.c -o x.o", shutil.which("ccache"))
        assert value in (tmp_path / "x.o").read_bytes()


@needs_ccache
def test_the_users_extra_files_stay_in_the_key(tmp_path):
    write({"w/x.c": "int x;"})
    for text in ("one", "one", "two"):
        write({"extra": text})
        launch(tmp_path, "gcc -c w/x.c -o x.o", shutil.which("ccache"), CCACHE_EXTRAFILES=str(tmp_path / "extra"))
    assert "cache_miss\t2\n" in subprocess.check_output(["ccache", "-d", "ccache", "--print-stats"], text=True)


def test_a_path_through_pythons_headers_to_their_parent_works(tmp_path):
    write({"include/python/Python.h": "", "include/beside.h": "int x;", "x.c": "#include <beside.h>"})
    launch(tmp_path, f"gcc -I{tmp_path}/include/python/.. -c x.c", include=tmp_path / "include/python")
    assert (tmp_path / "x.o").exists()


def test_python_headers_that_the_build_installs_are_found(tmp_path):
    """Without its development package, Red Hat's Python has just one file in that folder."""
    write({"include/pyconfig-64.h": "", "x.c": "#include <Python.h>"})
    write({"cc": '#!/bin/sh\necho "int x;" > include/Python.h\nexec gcc "$@"'})
    (tmp_path / "cc").chmod(0o755)
    launch(tmp_path, f"./cc -I{tmp_path}/include -c x.c", include=tmp_path / "include")
    assert (tmp_path / "x.o").exists()


@pytest.mark.parametrize(
    ("options", "variables", "gets_threads"),
    [
        (THREE, {}, True),
        ("-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80", {}, False),
        (f"{THREE} --threads 1", {}, False),
        (f"{THREE} -t0", {}, False),
        (THREE, {"NVCC_APPEND_FLAGS": "--threads=1"}, False),
    ],
)
def test_only_nvcc_without_a_choice_of_its_own_is_offered_threads(tmp_path, options, variables, gets_threads):
    write({"nvcc": "#!/bin/sh\n"})
    (tmp_path / "nvcc").chmod(0o755)
    launch(tmp_path, f"./nvcc {options} -c k.cu")
    write({"w/compilers/nvcc-threads": "#!/bin/sh\necho threads\n"})
    output = subprocess.check_output(
        ["w/compilers/launch", "./nvcc", *options.split(), "-c", "k.cu"], env=os.environ | variables
    )
    assert output == (b"threads\n" if gets_threads else b"")


@needs_ccache
def test_ccache_can_start_nvcc_for_several_architectures(tmp_path):
    write({"nvcc": '#!/bin/sh\n[ "$1" = --version ] || echo "started by $CCACHE_PREFIX" > started\n', "k.cu": ""})
    (tmp_path / "nvcc").chmod(0o755)
    launch(tmp_path, f"./nvcc {THREE} -c k.cu", shutil.which("ccache"))
    assert "nvcc-threads" in (tmp_path / "started").read_text()


@pytest.mark.parametrize(
    ("idle", "gibibytes", "jobs", "variables", "expected"),
    [
        (16, 128, 1, {}, ["--threads=6"]),
        (16, 128, 4, {}, ["--threads=4"]),
        (16, 128, 16, {}, []),
        (3, 128, 1, {}, ["--threads=3"]),
        (1, 128, 1, {}, []),
        (16, 9, 1, {}, ["--threads=2"]),
        (16, 128, 2, {"MAX_JOBS": "4"}, ["--threads=2"]),
        (16, 128, 1, {"MAX_JOBS": "1"}, []),
    ],
)
def test_threads_are_bound_by_cores_memory_and_other_jobs(monkeypatch, idle, gibibytes, jobs, variables, expected):
    commands = []
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(capacity, "cores", lambda: 16)
    monkeypatch.setattr(capacity, "idle_cores", lambda: idle)
    monkeypatch.setattr(capacity, "free_memory", lambda: gibibytes << 30)
    monkeypatch.setattr(nvcc_threads, "_running_jobs", lambda _: jobs)
    monkeypatch.setattr(nvcc_threads, "_TIME_FOR_OTHERS_TO_START", 0)
    monkeypatch.setattr(nvcc_threads, "execute", commands.append)
    command = ["nvcc", *(f"-gencode=arch=compute_{each},code=sm_{each}" for each in (75, 80, 86, 89, 90, 100))]
    nvcc_threads.main("", *command)
    assert commands == [[*command, *expected]]


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "5000", "memory.stat": "anon 1000\nfile 3000"},
        {
            "cpu.cfs_quota_us": "50000",
            "cpu.cfs_period_us": "100000",
            "memory.limit_in_bytes": "5000",
            "memory.stat": "total_cache 3000\ntotal_rss 1000",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_the_limits_of_a_container_count(tmp_path, monkeypatch, files):
    write(files | {"open/cpu.max": "max 100000", "open/memory.max": "max"})
    monkeypatch.setattr(capacity, "_cgroup_folders", lambda: [tmp_path / "open"])
    assert capacity.cores() == len(os.sched_getaffinity(0))
    assert capacity.free_memory() > 5000
    monkeypatch.setattr(capacity, "_cgroup_folders", lambda: [tmp_path, tmp_path / "open"])
    assert capacity.cores() == 1
    assert capacity.free_memory() == 4000
