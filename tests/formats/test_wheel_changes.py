"""The facts about a wheel's code, and their comparison."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import compile_c, compile_cuda, hip_library, make_wheel, needs_nvcc

from wheel_check.formats.device_code import find_fatbins
from wheel_check.formats.elf import read_elf
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.operators import lacking, operators_in_binary, operators_in_python
from wheel_check.formats.wheel_changes import changes
from wheel_check.formats.wheel_facts import Code, WheelFacts, read_facts
from wheel_check.util.errors import FormatError


def worse(old, new):
    one, other = (WheelFacts("a-1-py3-none-any.whl", 1, Metadata(b""), code) for code in (old, new))
    return [change.what for change in changes(one, other) if change.needs_attention]


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("sm_90", "sm_90a", ""),
        ("sm_80 compute_80", "sm_80 sm_90 compute_90", ""),
        ("sm_80 compute_80", "sm_80", "compute_80"),
        ("sm_80 sm_86", "sm_80", "sm_86"),
        ("sm_80", "compute_80", "sm_80"),
        ("gfx90a", "gfx90a:xnack+", "gfx90a"),
        ("sm_80", "", "sm_80"),
    ],
)
def test_lost_gpus(old, new, lost):
    sides = ({"k.so": Code(frozenset(images.split()))} for images in (old, new))
    assert worse(*sides) == ([f"removed {lost}"] if lost else [])


def test_the_driver_floor_of_a_wheel_with_a_library_for_each_cuda_version():
    def libraries(*majors):
        return {f"cuda{major}.so": Code(frozenset(["sm_80"]), (major, 0)) for major in majors}

    assert worse(libraries(11, 12), libraries(11, 12, 13)) == []
    assert worse(libraries(11, 12), libraries(12, 13)) == ["driver 450 (CUDA 11.0) -> driver 525 (CUDA 12.0)"]


def in_binary(*texts):
    data = compile_c("".join(f'const char *s{n}(void) {{ return "{text}"; }}' for n, text in enumerate(texts)), "-O2")
    return operators_in_binary(data, range(len(data)))


def test_schemas_are_told_from_other_signatures():
    others = ("auto f(int) -> int", "f(x: Tensor) -> Tensor", "g(int x) -> int", "({Tensor}) -> None")
    found = in_binary("ns::a(Tensor x, *,\\n int[2] y=[1, 1]) -> (Tensor, Tensor)", "b.out(Tensor(a!) x)->()", *others)
    assert sorted(found) == ["a", "b.out"]
    source = b'lib.define("c(Tensor x) -> Tensor")\ntriton_op(\n  "ns::d")\nflags.define("e")'
    assert sorted(operators_in_python(source)) == ["c", "d"]


def test_a_schema_that_the_linker_stored_inside_another_is_not_lost():
    add, muladd = "add(Tensor a) -> Tensor", "muladd(Tensor a) -> Tensor"
    assert "add" not in in_binary(add, muladd)
    assert lacking(in_binary(add), in_binary(add, muladd)) == []


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("-rdc=true",)])
def test_a_search_finds_the_fatbins_that_the_driver_loads(flags):
    data = compile_cuda("sm_75 compute_75", flags=flags)
    assert find_fatbins(data) == read_elf(data).fatbins


@given(st.data())
def test_a_damaged_wheel_gives_facts_or_a_format_error(data):
    content = bytearray(make_wheel({"demo/libk.so": hip_library("gfx942"), "demo/a.py": ""}).read_bytes())
    for _ in range(3):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        facts = read_facts(io.BytesIO(content), "demo-1.0-py3-none-any.whl")
    except FormatError:
        return
    assert facts.images <= {"gfx942"}
