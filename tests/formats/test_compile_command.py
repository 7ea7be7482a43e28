import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheel_check.formats.compile_command import parse_command


def parse(line):
    return parse_command(shlex.split(line), Path("/w"))


@pytest.mark.parametrize(
    ("line", "native", "unoptimised"),
    [
        ("gcc -O2 -mcpu=native+nosve -c a.c", "-mcpu=native+nosve", ""),
        ("gcc -O2 -mtune=native -DFLAGS=-march=native -D -march=native -c a.c", "", ""),
        ("gcc -march=native -march=haswell -O0 -Os -c a.c", "", ""),
        ("gcc -O3 -O0 -c a.c", "", "-O0"),
        ("gcc -Wl,-O1 -Xlinker -O1 -shared a.c", "", "no -O option"),
        ("gcc -march=native -shared a.o", "", ""),
        ("gcc -march=native -E a.c", "", ""),
        ("gcc -c a.S", "", ""),
        ("icx -xHost -c a.c", "-xHost", ""),
        ("hipcc --offload-arch=native -c a.hip", "--offload-arch=native", ""),
        ("nvcc -c a.cu -arch=sm_90", "", ""),
        ("nvcc -c a.cu --gpu-architecture native -G", "-arch=native", "-G"),
        ("nvcc -c a.cu -G -dopt on", "", ""),
        ("nvcc -c a.cu -O0", "", "-O0"),
        ("nvcc -c a.cu -O3 -Xptxas -v,-O0", "", "-Xptxas -O0"),
        ("nvcc -c a.cu -O3 --ptxas-options=-O2", "", ""),
        ("gfortran -O2 -march=native -c a.f08", "-march=native", ""),
        ("nvcc -c a.cu -Xcompiler=-fPIC,-march=native", "-march=native", ""),
        ("nvcc -c a.cu --compiler-options \"'-fPIC' -march=native\"", "-march=native", ""),
        ("rustc a.rs -Ctarget-cpu=native -O", "-C target-cpu=native", ""),
        ("rustc a.rs --codegen target-cpu=native -C target-cpu=x86-64", "", "opt-level 0"),
    ],
)
def test_the_options_that_count(line, native, unoptimised):
    command = parse(line)
    assert command.native == native
    assert command.unoptimised == unoptimised


@pytest.mark.parametrize(
    ("line", "outputs", "some_input"),
    [
        ("gcc -c x/a.c b.o", ["/w/a.o"], "/w/b.o"),
        ("icc -o ../a.so -openmp -L lib -l:x.a", ["/a.so"], "/w/lib/x.a"),
        ("gcc -oa.so -Wl,--whole-archive,x.a", ["/w/a.so"], "/w/x.a"),
        ("x86_64-linux-gnu-gcc-ar-12 csr x.a a.o", ["/w/x.a"], "/w/a.o"),
        (
            "rustc --crate-name x --crate-type lib -C extra-filename=-1 --out-dir d -L native=n -l static=c",
            ["/w/d/libx-1.rlib", "/w/d/libx-1.rmeta"],
            "/w/n/libc.a",
        ),
    ],
)
def test_the_files(line, outputs, some_input):
    command = parse(line)
    assert command.outputs == list(map(Path, outputs))
    assert Path(some_input) in command.inputs


options = st.sampled_from(["-o", "-c", "-l", "-L", "-C", "-I", "-Xcompiler", "--extern", "--crate-type", "a.c", "x.a"])


@given(st.sampled_from(["cc", "nvcc", "rustc", "ar"]), st.lists(options | st.text("-=,o./{}", max_size=4), max_size=8))
def test_any_words_give_absolute_paths(program, words):
    command = parse_command([program, *words], Path("/w"))
    assert all(path.is_absolute() for path in command.sources + command.inputs + command.outputs)
