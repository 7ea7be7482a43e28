"""The launcher in front of the compilers, and the compiler caches."""

import os
import re
import shutil
import subprocess
import time
import zipfile

import pytest
from support import C_PROJECT, PURE_PROJECT, check, needs_nvcc, project, write
from support.binaries import KERNEL, extension_source

from wheel_check.host.compilers import Launcher

pytestmark = pytest.mark.usefixtures("offline")
needs_ccache = pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
CUDA = C_PROJECT | {
    "setup.py": C_PROJECT["setup.py"].replace("packages=", 'package_data={"demo": ["*.so"]}, packages='),
    "k.cu": "namespace {\n" + KERNEL.replace("static ", "").replace("%d", "").replace("\n", "\n}\n", 1),
}


def sha256(*flags, **options):
    result = check("build", *flags, **options)
    assert result.status == 0
    return result.report["wheels"][0]["sha256"]


def cache_hits(env):
    counters = subprocess.check_output(["ccache", "--print-stats"], env=os.environ | env, text=True)
    return sum(map(int, re.findall(r"(?m)^\w+_cache_hit\s+(\d+)", counters)))


@needs_ccache
@pytest.mark.slow
def test_the_compiler_cache_never_changes_a_byte(tmp_path):
    source = extension_source(extra='#include "value.h"\nint value = VALUE + FLAG;')
    project(C_PROJECT | {"c.c": source, "value.h": "#define VALUE 1"}, folder="p")
    compiler = tmp_path / "bin/gcc"

    def set_compiler(flag):
        write({compiler: f'#!/bin/sh\nexec {shutil.which("gcc")} {flag} "$@"\n'})
        compiler.chmod(0o755)

    set_compiler("")
    env = {
        "CCACHE_DIR": str(tmp_path / "ccache"),
        "CPPFLAGS": "-DFLAG=1",
        "CC": "gcc",
        "PATH": f"{compiler.parent}:{os.environ['PATH']}",
    }
    seen = []
    for change in (
        lambda: None,
        lambda: write({"p/value.h": "#define VALUE 2"}),
        lambda: write({"p/c.c": source + "int more;"}),
        lambda: env.update(CPPFLAGS="-DFLAG=5"),
        lambda: set_compiler("-fstack-protector-all"),
    ):
        change()
        seen.append(sha256("-C", "p", env=env))
        assert seen[-1] == sha256("-C", "p", env=env | {"WHEEL_CHECK_COMPILER_CACHE": "off"})
    assert len(set(seen)) == 5
    assert sha256("-C", "p", env=env) == seen[-1]
    assert cache_hits(env) == 1


@needs_ccache
def test_a_compiler_that_is_named_by_its_path_is_cached_too(tmp_path):
    project(C_PROJECT, folder="p")
    env = {"CCACHE_DIR": str(tmp_path / "ccache"), "CC": f"{shutil.which('gcc')} -pthread"}
    assert sha256("-C", "p", env=env) == sha256("-C", "p", env=env)
    assert cache_hits(env) == 1


@needs_ccache
@needs_nvcc
@pytest.mark.slow
def test_the_compiler_cache_sees_host_code_in_cuda_files(tmp_path):
    before = "$PYTORCH_NVCC -c -Xcompiler=-fPIC k.cu -o k.o; nvcc -shared k.o -o demo/libk.so"
    source = CUDA["k.cu"] + '#ifndef __CUDA_ARCH__\n#include "host.h"\nint on_host = %d + HOST;\n#endif\n'
    project(CUDA | {"k.cu": source % 1, "host.h": "#define HOST 1"}, f"build.before = '{before}'", "p")
    env = {"CCACHE_DIR": str(tmp_path / "ccache")}
    first = sha256("-C", "p", env=env)
    assert sha256("-C", "p", env=env) == first
    assert cache_hits(env)
    write({"p/k.cu": source % 2})
    second = sha256("-C", "p", env=env)
    write({"p/host.h": "#define HOST 7"})
    assert len({first, second, sha256("-C", "p", env=env)}) == 3


@pytest.mark.skipif(not shutil.which("sccache"), reason="needs sccache")
def test_sccache_serves_where_there_is_no_ccache(tmp_path):
    source = extension_source(extra='#include "value.h"\nint value = VALUE;')
    project(C_PROJECT | {"c.c": source, "value.h": "#define VALUE 1"}, folder="p")
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("sccache", "cc", "gcc", "as", "ld", "sh", "git"):
        (programs / name).symlink_to(shutil.which(name))
    env = {"PATH": str(programs), "SCCACHE_DIR": str(tmp_path / "kept"), "SCCACHE_SERVER_UDS": str(tmp_path / "s")}
    uncached = env | {"WHEEL_CHECK_COMPILER_CACHE": "off"}
    first = sha256("-C", "p", env=env)
    assert any(path.is_file() for path in (tmp_path / "kept").rglob("*"))
    assert first == sha256("-C", "p", env=env) == sha256("-C", "p", env=uncached)
    write({"p/value.h": "#define VALUE 2"})
    assert first != sha256("-C", "p", env=env) == sha256("-C", "p", env=uncached)


def value_in(result, member):
    """Return the number that a built binary has after the text VALUE=."""
    with zipfile.ZipFile(result.wheel("p/.wheel-check/default")) as archive:
        return int(re.search(rb"VALUE=(\d+)", archive.read(member))[1])


@needs_ccache
@pytest.mark.parametrize(
    "compiler", ["cc -O2 -xc -MMD", pytest.param("$PYTORCH_NVCC -MMD -MF k.d", marks=needs_nvcc)], ids=["cc", "nvcc"]
)
@pytest.mark.slow
def test_the_compiler_cache_sees_system_headers_and_new_headers(tmp_path, compiler):
    before = f"{compiler} -c k.cu -o demo/k.bin -I{tmp_path}/first -isystem {tmp_path}/system"
    source = '#include <value.h>\nconst char* text = "VALUE=" VALUE;'
    project(PURE_PROJECT | {"k.cu": source}, f"build.before = '{before}'", "p")
    env = {"CCACHE_DIR": str(tmp_path / "ccache"), "CCACHE_DEPEND": "1", "CCACHE_SLOPPINESS": "system_headers"}
    write({"first/other.h": ""})
    for value, header in ((1, "system/value.h"), (2, "system/value.h"), (3, "first/value.h")):
        write({header: f'#define VALUE "{value}"'})
        time.sleep(1)  # ccache does not trust a header of this second, and would not store the result
        assert value_in(check("build", "-C", "p", env=env), "demo/k.bin") == value
    assert cache_hits(env) == 0
    assert value_in(check("build", "-C", "p", env=env), "demo/k.bin") == 3
    assert cache_hits(env) == 1


def test_a_build_finds_the_real_tools_and_ships_their_real_paths(tmp_path):
    tools = tmp_path / "toolchain"
    for name in ("gcc", "gcc-ranlib"):
        write({tools / name: f'#!/bin/sh\nexec {shutil.which(name)} "$@"\n'})
        (tools / name).chmod(0o755)
    script = """
        $(dirname $CC)/gcc-ranlib --version  # CMake looks for it beside the compiler
        echo "$CC;$(command -v ar)" > demo/config.h
    """
    project(PURE_PROJECT | {"build.sh": script}, 'build.before = "sh -e build.sh"', "p")
    result = check("build", "-C", "p", env={"CC": str(tools / "gcc")})
    assert result.status == 0
    with zipfile.ZipFile(result.wheel("p/.wheel-check/default")) as archive:
        assert archive.read("demo/config.h").decode() == f"{tools}/gcc;{shutil.which('ar')}\n"


def test_a_program_in_cxx_gets_no_shim_on_path(tmp_path):
    # torch finds ROCm from the place of hipcc on PATH, and CC="python -m ziglang cc" must not wrap every Python.
    write({"rocm/hipcc": ""})
    (tmp_path / "rocm/hipcc").chmod(0o755)
    changes = Launcher(tmp_path / "launcher", "").install({"PATH": str(tmp_path / "rocm"), "CXX": "hipcc -O2"}, {})
    assert shutil.which("hipcc", path=changes["PATH"]) == str(tmp_path / "rocm/hipcc")
    assert changes["CXX"] == f"{tmp_path}/launcher/CXX/hipcc -O2"
