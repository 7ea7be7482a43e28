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


def compiled(tmp_path, command, cache="ccache", **options):
    """Return the object that a command writes, which must be the one that it writes without a cache."""
    objects = []
    for program in (shutil.which(cache), ""):
        launch(tmp_path, f"{command} -o x.o", program, **options)
        objects.append((tmp_path / "x.o").read_bytes())
    assert objects[0] == objects[1]
    return objects[0]


def hits(tmp_path):
    counters = subprocess.check_output(["ccache", "-d", tmp_path / "ccache", "--print-stats"], text=True)
    return sum(map(int, re.findall(r"(?m)^(?:direct|preprocessed)_cache_hit\s+(\d+)", counters)))


@needs_ccache
@pytest.mark.parametrize(("targets", "header"), [("", ""), ("w/", ""), ("", "value.h")])
def test_a_link_to_other_system_headers_is_noticed(tmp_path, targets, header):
    folder = tmp_path / "w/a-folder-with-a-longer-name"
    write({f"{targets}{name}/value.h": f'#define VALUE "in {name}"' for name in "ab"})
    write({"w/src/x.c": "#include <value.h>\nconst char* text = VALUE;"})
    (folder / header).parent.mkdir(exist_ok=True)
    time.sleep(1)  # ccache does not trust a file of this second
    for name in "ab":
        (folder / header).unlink(missing_ok=True)
        (folder / header).symlink_to(tmp_path / targets / name / header)
        assert f"in {name}".encode() in compiled(tmp_path, f"gcc -isystem {folder} -c w/src/x.c")


@pytest.mark.parametrize("cache", ["ccache", "sccache"])
def test_an_edit_that_only_moves_columns_is_noticed(tmp_path, cache):
    """The preprocessor's output is the same, but the debug information is not."""
    if not shutil.which(cache):
        pytest.skip(f"needs {cache}")
    variables = {"SCCACHE_DIR": str(tmp_path / "kept"), "SCCACHE_SERVER_UDS": str(tmp_path / "s")}
    objects = set()
    for source, header in (("int x;", "int y;"), ("int  x;", "int y;"), ("int  x;", "int /* a */ y;")):
        write({"w/x.c": f'#include "y.h"\n{source}', "w/y.h": header})
        objects.add(compiled(tmp_path, "gcc -g -c w/x.c", cache, SCCACHE_IDLE_TIMEOUT="3", **variables))
    assert len(objects) == 3


@needs_ccache
def test_a_new_header_that_is_not_used_leaves_the_hit(tmp_path):
    write({"w/src/x.c": "int x;"})
    for name in "ab":
        write({f"w/src/{name}.h": ""})
        compiled(tmp_path, "gcc -g -c w/src/x.c")
    assert hits(tmp_path) == 1


@needs_ccache
@pytest.mark.parametrize(
    ("header", "new_file"),
    [
        ("#include <Core>", "first/Core"),
        ('#if __has_include("local.txt")\nint found;\n#endif', "w/src/local.txt"),
        ("#if __has_include( <cpython/new.h> )\nint found;\n#endif", "python/cpython/new.h"),
    ],
)
def test_a_new_file_that_the_compiler_would_find_is_noticed(tmp_path, header, new_file):
    write({"w/src/x.c": '#include "x.h"', "w/src/x.h": header, "second/Core": "", "first/other.h": ""})
    write({"python/Python.h": "", "python/cpython/old.h": ""})
    command = f"gcc -Ifirst -Isecond -I{tmp_path}/python -c w/src/x.c"
    time.sleep(1)  # ccache does not trust a file of this second
    assert b"found" not in compiled(tmp_path, command, include=tmp_path / "python")
    write({new_file: "int found;"})
    shutil.rmtree(tmp_path / "w/python-include")
    assert b"found" in compiled(tmp_path, command, include=tmp_path / "python")


@pytest.mark.parametrize(
    ("command", "source", "is_cached"),
    [
        ("clang++ -g", "", True),
        ("gcc -grecord-gcc-switches", "", True),
        ("clang++ -grecord-gcc-switches", "", False),
        ("clang++ -frecord-command-line", "", False),
        ("clang++ -fmodule-file=a=a.pcm", "", False),
        ("clang++ -fprebuilt-module-path=.", "", False),
        ("gcc -fprofile-generate", "", False),
        ("nvcc -Xcompiler=-O2,--coverage", "", False),
        ("nvcc -Xcompiler=-march=native,-O2", "", False),
        ("gcc", '#  embed "data"', False),
        ("nvcc", 'asm(".incbin \\"data\\"");', False),
    ],
)
def test_a_command_with_inputs_that_the_cache_cannot_see_is_not_cached(tmp_path, command, source, is_cached):
    programs = ["ccache", command.split()[0]]
    write({"x.cpp": source} | {name: f"#!/bin/sh\necho {name}\n" for name in programs})
    for name in programs:
        (tmp_path / name).chmod(0o755)
    assert (launch(tmp_path, f"./{command} -c x.cpp", str(tmp_path / "ccache")) == "ccache\n") == is_cached


@needs_ccache
@pytest.mark.parametrize("file", ["cuda/nvvm/bin/cicc", "cuda/bin/ptxas", "list.txt"])
def test_the_other_files_that_a_compiler_reads_are_in_the_key(tmp_path, file):
    """NVIDIA's packages on PyPI let nvcc and its device compiler have different versions."""
    nvcc = """#!/bin/sh
        case "$*" in *--version*) ;; *) echo code > k.o; echo "k.o: w/src/k.cu" > k.d;; esac
    """
    write({"cuda/bin/nvcc": nvcc, "w/src/k.cu": ""})
    (tmp_path / "cuda/bin/nvcc").chmod(0o755)
    time.sleep(1)  # ccache does not trust a file of this second
    for text in ("one", "one", "two"):
        write({file: text})
        command = "cuda/bin/nvcc -Xcompiler=-fsanitize-ignorelist=list.txt -MD -MF k.d -c w/src/k.cu -o k.o"
        launch(tmp_path, command, shutil.which("ccache"))
    assert hits(tmp_path) == 1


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
        (f"{THREE} --split-compile-extended=4", {}, False),
        (f"{THREE} -Xptxas=-O3,--split-compile=4", {}, False),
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
@pytest.mark.parametrize("has_ccache", [True, False])
def test_torch_may_put_only_ccache_before_nvcc(tmp_path, has_ccache):
    """Without ninja, that is the one way from torch to the launcher. sccache would break nvcc."""
    write({"bin/nvcc": '#!/bin/sh\necho "$@"\n'})
    (tmp_path / "bin/nvcc").chmod(0o755)
    (tmp_path / ("bin/ccache" if has_ccache else "bin/sccache")).symlink_to(shutil.which("ccache"))
    launcher = Launcher(tmp_path / "w/compilers", "")
    env = launcher.install({"PATH": str(tmp_path / "bin")}, {})
    assert ("TORCH_NO_COMPILER_WRAPPER" in env) != has_ccache
    if has_ccache:
        python = find_python(None)
        launcher.hide_python_version(python, tmp_path / "w/src")
        command = ["ccache", "ccache", tmp_path / "bin/nvcc", f"-I{python.include}", "-c", "k.cu"]
        assert subprocess.check_output(command, env=env, text=True) == f"-I{tmp_path}/w/python-include -c k.cu\n"


@needs_ccache
def test_ccache_can_start_nvcc_for_several_architectures(tmp_path):
    write({"nvcc": '#!/bin/sh\n[ "$1" = --version ] || echo "started by $CCACHE_PREFIX" > started\n', "k.cu": ""})
    (tmp_path / "nvcc").chmod(0o755)
    launch(tmp_path, f"./nvcc {THREE} -c k.cu", shutil.which("ccache"))
    assert "nvcc-threads" in (tmp_path / "started").read_text()


def threads_for(monkeypatch, folder, idle=16, gibibytes=128, caller="sh", **variables):
    """Return how many threads nvcc gets for six architectures on 16 cores."""
    commands = []
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(capacity, "cores", lambda: 16)
    monkeypatch.setattr(capacity, "idle_cores", lambda: idle)
    monkeypatch.setattr(capacity, "free_memory", lambda: gibibytes << 30)
    monkeypatch.setattr(capacity, "callers", lambda: [["sh"], caller.split()])
    monkeypatch.setattr(nvcc_threads, "_TIME_FOR_OTHERS_TO_START", 0)
    monkeypatch.setattr(nvcc_threads, "execute", commands.append)
    command = ["nvcc", *(f"-gencode=arch=compute_{each},code=sm_{each}" for each in (75, 80, 86, 89, 90, 100))]
    nvcc_threads.main(str(folder), *command)
    assert commands[0][:7] == command
    return int("".join(commands[0][7:]).removeprefix("--threads=") or 1)


@pytest.mark.parametrize(
    ("jobs", "state", "expected"),
    [
        (1, {}, 6),
        (4, {}, 4),
        (16, {}, 1),
        (1, {"idle": 3}, 3),
        (1, {"idle": 1}, 1),
        (1, {"gibibytes": 9}, 2),
        (2, {"MAX_JOBS": "4"}, 2),
        (1, {"MAX_JOBS": "1"}, 1),
        (1, {"MAX_JOBS": "0"}, 6),
        (1, {"caller": "/usr/bin/ninja -v -j 2"}, 2),
        (1, {"caller": "make --jobs=1 all"}, 1),
        (1, {"caller": "ninja -v"}, 6),
        (1, {"MAKEFLAGS": "-j3 --jobserver-auth=3,4"}, 3),
    ],
)
def test_threads_are_bound_by_cores_memory_and_other_jobs(tmp_path, monkeypatch, jobs, state, expected):
    (tmp_path / "nvcc-jobs").mkdir()
    monkeypatch.setattr(nvcc_threads, "_running_jobs", lambda _: (jobs, 0))
    assert threads_for(monkeypatch, tmp_path, **state) == expected


@pytest.mark.parametrize("limit", [{"MAX_JOBS": "6"}, {"gibibytes": 24}])
def test_a_later_job_gets_only_the_threads_that_are_left(tmp_path, monkeypatch, limit):
    """The first job's threads have not taken their memory yet."""
    write({f"nvcc-jobs/{os.getpid()}": "", "nvcc-jobs/99999999": "", "nvcc-jobs/99999999+5": ""})
    assert threads_for(monkeypatch, tmp_path, **limit) == 6
    write({f"nvcc-jobs/{os.getppid()}": ""})
    assert threads_for(monkeypatch, tmp_path, **limit) == 1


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
