"""The options of the real compile commands, for the code that is shipped and for no other."""

import shutil

import pytest
from support import C_PROJECT, PURE_PROJECT, SUFFIX, check, needs_nvcc, project
from support.binaries import KERNEL

pytestmark = pytest.mark.usefixtures("offline")
GCC = shutil.which("gcc")


def code(number):
    """Return C code that differs for each number, and is long enough to be recognised."""
    steps = "".join(f"x = x * {number * 1000 + step * 38 + 7} ^ x >> {(number + step) % 13 + 1};" for step in range(20))
    return f"unsigned f{number}(unsigned x) {{ {steps} return x; }}\n"


def build_with(script, files, **options):
    """Build a project that ships what the script puts into demo/."""
    project(PURE_PROJECT | files | {"build.sh": script}, 'build.before = "sh -e build.sh"', "p")
    return check("build", "-C", "p", **options)


def flagged(result, rule):
    return {f["where"].removeprefix("demo/") for f in result.report["findings"] if f["rule"] == rule}


@pytest.mark.slow
def test_an_extension_for_this_processor_is_an_error_and_a_probe_is_not():
    setup = """
        import os, subprocess
        from setuptools import Extension, setup
        subprocess.run("echo 'int main(){}' > probe.c; cc -march=native probe.c -o probe", shell=True, check=True)
        flags = os.environ["FLAGS"].split()
        setup(packages=["demo"], ext_modules=[Extension("demo._c", ["c.c"], extra_compile_args=flags)])
    """
    project(C_PROJECT | {"setup.py": setup})
    native = check("build", env={"FLAGS": "-march=native", "CFLAGS": "-g", "WHEEL_CHECK_COMPILER_CACHE": "off"})
    assert native.errors == {"build-native-code"}
    assert f"demo/_c{SUFFIX} -march=native was used to compile c.c" in native.says("build-native-code")
    assert "no -O option" in native.says("build-unoptimised")
    sound = check("build", env={"FLAGS": "-O0 -march=native -O2 -march=x86-64 -mtune=native"})
    assert sound.report["findings"] == []


@pytest.mark.slow
def test_code_is_followed_through_archives_renames_and_response_files_also_on_cache_hits(tmp_path):
    script = f"""
        echo "-O2 '-march=native'" > inner.rsp; echo "-fPIC @inner.rsp" > flags.rsp
        cc -c @flags.rsp 1.c; ar rcs libone.a 1.o; rm 1.o
        cc -shared -L. -Wl,--whole-archive -lone -Wl,--no-whole-archive -o first.so
        strip first.so -o demo/renamed.so
        cc -c -O2 -fPIC -march=native 2.c -o same.o; cc -shared same.o -o demo/native.so
        cc -c -O2 -fPIC 3.c -o same.o; cc -shared same.o -o demo/sound.so
        cc -c -O2 -fPIC -march=native 4.c; ld -shared 4.o -o demo/by_ld.so
        {GCC} -shared -O2 -march=native 5.c -o demo/by_path.so
        echo {GCC} -shared -O2 -march=native 8.c -o demo/logged.so; PATH=/usr/bin:/bin {GCC} -shared -O2 -march=native 8.c -o demo/logged.so
        $(command -v ccache) gcc -c -O3 -O0 -fPIC 6.c; cc -shared 6.o -o demo/slow.so
        cc -c -O2 -fPIC -march=native 9.c -o 9.os; cc -shared 9.os -o demo/scons.so
        mkdir gone; cc -c -O2 -fPIC -march=native 10.c -o gone/10.o; ar rcs gone/libten.a gone/10.o
        cc -shared gone/10.o -o gone/libmoved.so; mv gone/libmoved.so demo/moved.abi3.so; mv gone/libten.a .; rm -r gone
        cc -shared -Wl,--whole-archive libten.a -Wl,--no-whole-archive -o demo/installed.so
        cc -shared -march=native 7.c -o sound.so; cc -c -march=native 7.c
    """
    files = {f"{number}.c": code(number) for number in range(1, 11)}
    for _ in range(2):
        result = build_with(script, files, env={"CCACHE_DIR": str(tmp_path / "ccache")})
        assert flagged(result, "build-native-code") == {
            "renamed.so",
            "native.so",
            "by_ld.so",
            "by_path.so",
            "logged.so",
            "scons.so",
            "moved.abi3.so",
            "installed.so",
        }
        assert flagged(result, "build-unoptimised") == {"slow.so"}


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_cmake_with_a_compiler_that_is_named_by_its_path():
    lists = """
        cmake_minimum_required(VERSION 3.21)
        project(demo C)
        include(CheckCCompilerFlag)
        check_c_compiler_flag(-march=native HAS_NATIVE)
        add_library(inner STATIC 1.c)
        target_compile_options(inner PRIVATE -march=native -fPIC)
        add_library(native SHARED 2.c)
        target_link_libraries(native inner)
        add_library(sound SHARED 3.c)
        add_executable(benchmark main.c)
        target_link_libraries(benchmark inner)
    """
    files = {"CMakeLists.txt": lists, "1.c": code(1), "3.c": code(3), "main.c": "int main() {}"}
    files["2.c"] = "unsigned f1(unsigned); unsigned f2(unsigned x) { return f1(x) + 1; }"
    script = f"cmake -B b -DCMAKE_C_COMPILER={GCC} -DCMAKE_BUILD_TYPE=Release; cmake --build b; cp b/*.so demo"
    result = build_with(script, files)
    assert flagged(result, "build-native-code") == {"libnative.so"}
    assert flagged(result, "build-unoptimised") == set()


@needs_nvcc
def test_nvcc_is_seen_although_it_has_no_shim():
    script = f"nvcc -ccbin {GCC} -c -arch native -Xcompiler -fPIC k.cu; cc -shared k.o -o demo/libk.so"
    result = build_with(script, {"k.cu": KERNEL % 0})
    assert "demo/libk.so -arch=native was used to compile k.cu" in result.says("build-native-code")
    assert flagged(result, "build-unoptimised") == set()


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_cargo_with_a_build_script_that_is_not_shipped():
    files = {
        "Cargo.toml": '[package]\nname = "my-lib"\nversion = "1.0.0"\n[lib]\ncrate-type = ["cdylib"]',
        "build.rs": "fn main() {}",
        "src/lib.rs": '#[no_mangle] pub extern "C" fn f(x: u32) -> u32 { x * 3 }',
    }
    script = "cargo build --offline --release --target-dir t; cp t/release/libmy_lib.so demo/core.so"
    result = build_with(script, files, env={"RUSTFLAGS": "-C target-cpu=native"})
    assert "demo/core.so -C target-cpu=native was used to compile src/lib.rs" in result.says("build-native-code")
    assert flagged(result, "build-unoptimised") == set()


@pytest.mark.parametrize(
    ("line", "native"),
    [
        ('gcc -O2 $TUNING "$@"', {"libnative.so"}),
        ('gcc -O2 "$@" $TUNING', {"libnative.so", "libsound.so"}),
        pytest.param(
            'clang -O2 $TUNING "$@"',
            {"libnative.so"},
            marks=pytest.mark.skipif(not shutil.which("clang"), reason="needs clang"),
        ),
    ],
)
def test_the_options_that_a_wrapper_script_adds_count(tmp_path, line, native):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f"#!/bin/sh\nexec {line}\n")
    wrapper.chmod(0o755)
    script = """
        $CC -c -fPIC a.c && $CC -shared a.o -o demo/libnative.so
        $CC -c -fPIC -march=x86-64 b.c && $CC -shared b.o -o demo/libsound.so
    """
    result = build_with(script, {"a.c": code(1), "b.c": code(2)}, env={"CC": str(wrapper), "TUNING": "-march=native"})
    assert flagged(result, "build-native-code") == native
    assert flagged(result, "build-unoptimised") == set()
