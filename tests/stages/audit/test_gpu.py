import re
import shutil
import subprocess

import pytest
from support import audit, compile_c, compile_cuda, hip_library, make_wheel, needs_nvcc

from wheel_check.formats.elf import read_elf

LIBRARY = "demo/libkernels.so"


def audit_for(data, archs):
    return audit(make_wheel({LIBRARY: data}), config=f'audit.gpu-archs = "{archs}"')


@needs_nvcc
def test_each_fatbin_counts_and_not_their_union():
    result = audit_for(compile_cuda("sm_80 sm_90", "sm_80"), "8.0;8.6;9.0")
    assert "no kernel image for sm_90 in 1 of 2 fatbins" in result.says("gpu-arch-missing")
    grid = result.report["wheels"][0]["gpu_support"]
    assert grid == {LIBRARY: {"sm_80": "native", "sm_86": "compatible", "sm_90": "missing"}}


@needs_nvcc
@pytest.mark.parametrize(
    "flags", [(), ("-Xfatbin=-compress-all",), ("-Xfatbin=-compress-all", "--compress-mode=speed")]
)
def test_the_container_that_linking_adds_is_no_gap(flags):
    data = compile_cuda("sm_90", flags=flags)
    assert sorted(fatbin.has_kernels for fatbin in read_elf(data).fatbins) == [False, True]
    assert audit_for(data, "sm_90").status == 0


@needs_nvcc
def test_ptx():
    only_ptx = audit_for(compile_cuda("compute_80"), "9.0+PTX")
    assert only_ptx.status == 0
    assert only_ptx.rules("warning") == {"gpu-ptx-only"}
    assert audit_for(compile_cuda("sm_90"), "9.0+PTX").errors == {"gpu-ptx-missing"}


@needs_nvcc
def test_suffixes_are_read_as_cuobjdump_reads_them(tmp_path):
    data = compile_cuda("sm_90a sm_100f compute_100f")
    (images,) = [fatbin.images for fatbin in read_elf(data).fatbins if fatbin.has_kernels]
    assert sorted(images) == ["compute_100f", "sm_100f", "sm_90a"]
    if shutil.which("cuobjdump"):
        (tmp_path / "x.so").write_bytes(data)
        listed = subprocess.run(["cuobjdump", "-lelf", "x.so"], capture_output=True, text=True, check=True).stdout
        assert "sm_90a" in re.findall(r"sm_\w+", listed)


@needs_nvcc
def test_a_gpu_variant_needs_kernels():
    host_code_only = compile_cuda("sm_90", source="int f%d() { return 1; }")
    for data in (compile_c(), host_code_only, hip_library("gfx942")):
        assert audit(make_wheel({LIBRARY: data}), config='gpu = "cuda"').errors == {"gpu-no-device-code"}
    assert audit(make_wheel({LIBRARY: compile_cuda("sm_90")}), config='gpu = "cuda"').status == 0


@needs_nvcc
def test_damaged_device_code():
    data = bytearray(compile_cuda("sm_90"))
    data[read_elf(bytes(data)).fatbins[-1].offset] ^= 0xFF
    assert "gpu-damaged" in audit_for(bytes(data), "sm_90").errors


@pytest.mark.parametrize(
    "options", [{}, {"version": 1}, {"version": 2, "method": "zlib"}, {"version": 2}, {"version": 3}]
)
def test_hip_bundles(options):
    data = hip_library("gfx90a:xnack- gfx942", "gfx90a", **options)
    assert audit_for(data, "gfx90a").status == 0
    assert "gfx942 in 1 of 2" in audit_for(data, "gfx90a;gfx942").says("gpu-arch-missing")


def test_device_code_in_a_file_of_its_own_is_not_compared():
    cubin = compile_c()[:18] + (190).to_bytes(2, "little") + compile_c()[20:]  # EM_CUDA
    result = audit_for(cubin, "sm_90")
    assert result.errors == set()
    assert LIBRARY in result.says("gpu-unchecked")
