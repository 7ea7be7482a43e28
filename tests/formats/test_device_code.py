import pytest
from hypothesis import given, settings
from support import compile_cuda, hip_library, needs_nvcc
from support.mutations import edits, mutated

from wheel_check.formats.elf import read_elf


@pytest.mark.parametrize(
    "library",
    [
        pytest.param(lambda: compile_cuda("sm_80 compute_80", flags=("-Xfatbin=-compress-all",)), marks=needs_nvcc),
        lambda: hip_library("gfx90a gfx942", "gfx90a"),
        lambda: hip_library("gfx90a gfx942", "gfx90a", version=3),
    ],
)
@settings(max_examples=300)
@given(changes=edits)
def test_mutated_device_code_is_read_or_called_damaged(library, changes):
    data = library()
    fatbin = read_elf(data).fatbins[-1]
    elf = read_elf(mutated(data, changes, range(fatbin.offset, fatbin.offset + min(fatbin.size, 150))))
    assert elf.device_damage or all(found.offset + found.size <= len(data) for found in elf.fatbins)
    assert elf.device_damage or elf.fatbins
