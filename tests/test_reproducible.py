import json
import os
import re
import shutil
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import (
    C_PROJECT,
    CPU,
    PURE_PROJECT,
    SUFFIX,
    check,
    command,
    compile_cuda,
    extension,
    git,
    make_wheel,
    needs_nvcc,
    project,
    write,
)
from support.binaries import KERNEL, extension_source

pytestmark = pytest.mark.usefixtures("offline")
needs_ccache = pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
C = f"demo/_c{SUFFIX}"
TELLING = C_PROJECT | {"c.c": extension_source(extra="const char* made = __DATE__ __TIME__ __TIMESTAMP__ __FILE__;")}
CUDA = C_PROJECT | {
    "setup.py": C_PROJECT["setup.py"].replace("packages=", 'package_data={"demo": ["*.so"]}, packages='),
    "k.cu": "namespace {\n" + KERNEL.replace("static ", "").replace("%d", "").replace("\n", "\n}\n", 1),
}
NVCC = 'gpu = "none"\nbuild.before = \'nvcc -shared -Xcompiler=-fPIC "$PWD/k.cu" -o demo/libk.so\'\n'


def sha256(*flags, **options):
    result = check("build", *flags, **options)
    assert result.status == 0
    return result.report["wheels"][0]["sha256"]


@pytest.mark.parametrize(
    ("files", "config"), [(TELLING, "build.sdist = true"), pytest.param(CUDA, NVCC, marks=needs_nvcc)]
)
def test_another_checkout_cache_umask_and_zone_give_the_same_bytes(tmp_path, files, config):
    project(files, config, "one")
    git("clone", "-q", "one", "some other/place")
    first = check("build", "-C", "one")
    elsewhere = {"TZ": "Asia/Tokyo", "WHEEL_CHECK_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path), "LANG": "C"}
    second = check("build", "-C", "some other/place", env=elsewhere, umask=0o077)
    assert first.status == 0
    assert [first.report[kind] for kind in ("wheels", "sdists")] == [
        second.report[kind] for kind in ("wheels", "sdists")
    ]


def test_the_projects_flags_are_left_alone():
    project(C_PROJECT)
    check("build")
    call = next(
        line for line in Path(".wheel-check/default/logs/build.log").read_text().splitlines() if " -c c.c" in line
    )
    assert [flag for flag in call.split() if flag.startswith(("-O", "-g"))] == [
        f for f in sysconfig.get_config_var("CFLAGS").split() if f.startswith(("-O", "-g"))
    ]


def test_reproduce():
    project(TELLING)
    result = check("reproduce")
    assert (result.status, "identical bytes" in result.text) == (0, True)
    result = check("reproduce", config='build.before = "date +%T > demo/built.py"\nbuild.env.X = "1"')
    assert result.status == 1
    assert "demo/built.py changed; a timestamp" in result.says("reproduce-differs")


def test_diff_names_the_section_and_the_cause():
    def built(folder, text):
        return make_wheel({C: extension(extra=f'const char* text = "{text}";')}, folder=folder)

    one = built("one", "/home/a/src/x.c 10:00:01")
    assert (command("diff", one, shutil.copy(one, ".")).status, command("diff", one, "absent.whl").status) == (0, 2)
    result = command("diff", one, built("two", "/home/b/src/x.c 10:00:02"))
    assert result.status == 1
    assert C in result.text
    assert "an embedded path in .rodata: /home/a/src/x.c -> /home/b/src/x.c" in result.text
    assert "a timestamp in .rodata: 10:00:01 -> 10:00:02" in result.text


@needs_nvcc
def test_diff_between_two_nights():
    files = {"demo/libk.so": compile_cuda("sm_80 sm_90"), "demo/old.py": ""}
    last = make_wheel(files, version="1.0.dev1", tag=f"py3-none-manylinux_2_28_{CPU}", metadata="Requires-Dist: a>=1\n")
    files = {"demo/libk.so": compile_cuda("sm_90"), "demo/new.py": ""}
    this = make_wheel(files, version="1.0.dev2", tag=f"py3-none-manylinux_2_34_{CPU}", metadata="Requires-Dist: a>=2\n")
    lines = command("diff", last, this).text.splitlines()
    assert {
        "version: 1.0.dev1 -> 1.0.dev2",
        f"platform floor: manylinux_2_28_{CPU} -> manylinux_2_34_{CPU}",
        "requirements: added a>=2",
        "GPU architectures: removed sm_80",
        "files: removed demo/old.py",
        "files: added demo/new.py",
    } <= set(lines)
    assert any(line.startswith("size: ") for line in lines)
    assert any("nvcc's temporary names" in line for line in lines)


def test_diff_of_the_packing_alone():
    one = make_wheel(folder="one")
    with zipfile.ZipFile(one) as source, zipfile.ZipFile(one.name, "w") as target:
        for name in reversed(source.namelist()):
            target.writestr(name, source.read(name))
    said = json.loads(command("diff", one, one.name, "--json").stdout)
    assert said["identical"] is False
    assert all(words in str(said) for words in ("ZIP timestamp", "another order"))


def with_dependency(test):
    pyproject = PURE_PROJECT["pyproject.toml"] + '    dependencies = ["helper"]\n'
    return project(
        PURE_PROJECT | {"pyproject.toml": pyproject, "tests/test_demo.py": f"import demo, helper, os\n{test}"}
    )


def helper(folder, version, text):
    return make_wheel({"helper/__init__.py": text}, name="helper", version=version, folder=folder)


def test_a_new_release_is_noticed_and_a_replay_goes_back(local_wheels):
    helper(local_wheels, "1", "OK = False")
    with_dependency("def test_it(): assert helper.OK, os.environ['PYTHONHASHSEED']")
    failed = check("run", "--out", ".wheel-check/night", env={"PYTHONHASHSEED": "1234"})
    assert (failed.status, "helper==1" in failed.report["environments"]["test"]) == (1, True)
    assert {"cc", "uv", "auditwheel", "wheel-check"} <= failed.report["tools"].keys()
    helper(local_wheels, "2", "OK = True")
    assert check("run").status == 0
    replayed = check("run", "--replay", ".wheel-check/night")
    assert "1234" in replayed.says("test-failed")
    assert [replayed.report[key] for key in ("wheels", "environments")] == [
        failed.report[key] for key in ("wheels", "environments")
    ]


def test_a_dependency_that_is_rebuilt_under_the_same_version_is_noticed(local_wheels):
    with_dependency("def test_it(): assert helper.OK")
    for is_ok in (True, False):
        helper(local_wheels, "1", f"OK = {is_ok}")
        assert check("run").status == (0 if is_ok else 1)


@pytest.mark.parametrize(
    "vandalism",
    [
        "open(helper.__file__, 'a').write('; OK = False')",
        "os.remove(helper.__file__)",
        "open(helper.__path__[0] + '/../sitecustomize.py', 'w').write('import helper; helper.OK = False')",
        "open(helper.__file__, 'w').write('OK = None'); os.kill(int(open('/proc/%d/stat' % os.getppid()).read().split()[3]), 9)",
    ],
)
def test_what_a_test_does_to_its_environment_is_gone_by_the_next_run(local_wheels, vandalism):
    helper(local_wheels, "1", "OK = True")
    with_dependency(f"def test_it():\n    assert helper.OK\n    if 'FIRST' in os.environ: {vandalism}")
    assert command("run", env={"FIRST": "1"}).status in (0, -9)
    assert check("run").report["verdict"] == "passed"


def test_environments_are_kept_with_their_bytecode_and_the_cache_is_bounded(tmp_path):
    project(folder="p")
    own = {"WHEEL_CHECK_CACHE": str(tmp_path / "cache")}
    for _ in range(2):
        assert check("run", "-C", "p", env=own).status == 0
    assert " venv " not in Path("p/.wheel-check/default/logs/install.log").read_text()
    assert any((tmp_path / "cache").rglob("_pytest/__pycache__/*.pyc"))
    assert check("run", "-C", "p", env=own | {"WHEEL_CHECK_CACHE_SIZE": "1 KB"}).status == 0
    assert list((tmp_path / "cache/environments").iterdir()) == []


def cache_hits(env):
    counters = subprocess.check_output(["ccache", "--print-stats"], env=os.environ | env, text=True)
    return sum(map(int, re.findall(r"(?m)^\w+_cache_hit\s+(\d+)", counters)))


@needs_ccache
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
    assert (len(set(seen)), sha256("-C", "p", env=env)) == (5, seen[-1])
    assert cache_hits(env) == 1


@needs_ccache
def test_a_compiler_that_is_named_by_its_path_is_cached_too(tmp_path):
    project(C_PROJECT, folder="p")
    env = {"CCACHE_DIR": str(tmp_path / "ccache"), "CC": f"{shutil.which('gcc')} -pthread"}
    assert sha256("-C", "p", env=env) == sha256("-C", "p", env=env)
    assert cache_hits(env) == 1


@needs_ccache
@needs_nvcc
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
