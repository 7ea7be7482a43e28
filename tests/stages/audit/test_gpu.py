import re
import shutil
import struct
import subprocess

import pytest
from support import audit, compile_c, compile_cuda, hip_library, make_wheel, needs_nvcc
from support.binaries import library

from wheel_check.formats.elf import read_elf
from wheel_check.formats.elf_tables import Tables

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


def code_object(machine, abi=0, flags=0, note=b""):
    header = struct.pack(
        "<4s5B7x2HI3QI6H", b"\x7fELF", 2, 1, 1, 0, abi, 2, machine, 1, 0, 0, 0, flags, 64, 56, 0, 64, 0, 0
    )
    return header + note


SM_80, SM_90 = code_object(190, abi=7, flags=0x500550), code_object(190, abi=8, flags=0x6005A04)
GFX90A = code_object(224, note=b"'amdgcn-amd-amdhsa--gfx90a:xnack-\xaeamdhsa.version")


@pytest.mark.parametrize(
    ("files", "archs", "errors", "warnings"),
    [
        ({"k.cubin": SM_90}, "9.0", set(), set()),
        ({"k.cubin": SM_90}, "8.0;9.0", {"gpu-arch-missing"}, set()),
        ({"k_sm80.cubin": SM_80, "k_sm90.cubin": SM_90}, "8.6;9.0", set(), set()),
        ({"slow_sm80.cubin": SM_80, "fast_sm90.cubin": SM_90}, "8.0;9.0", set(), {"gpu-unchecked"}),
        ({"k.cubin": SM_90, "k.ptx": ".target sm_80"}, "8.0;9.0", set(), {"gpu-unchecked"}),
        ({"k.cubin": code_object(190)}, "9.0", set(), {"gpu-unchecked"}),
        ({"k.hsaco": GFX90A}, "gfx90a", set(), set()),
        ({"k.hsaco": GFX90A}, "gfx942", {"gpu-arch-missing"}, set()),
    ],
)
def test_device_code_in_files_of_its_own(files, archs, errors, warnings):
    wheel = make_wheel({f"demo/{name}": data for name, data in files.items()})
    result = audit(wheel, config=f'audit.gpu-archs = "{archs}"')
    assert (result.errors, result.rules("warning") & {"gpu-unchecked"}) == (errors, warnings)


def test_a_code_object_for_one_gpu_may_stand_beside_a_library_for_all():
    wheel = make_wheel({LIBRARY: hip_library("gfx90a gfx942"), "demo/fast.hsaco": GFX90A})
    result = audit(wheel, config='audit.gpu-archs = "gfx90a;gfx942"')
    assert result.errors == set()
    assert "gfx942" in result.says("gpu-unchecked")
    assert audit(make_wheel({LIBRARY: SM_90}), config='gpu = "none"').errors == {"gpu-unexpected-kernels"}


@needs_nvcc
def test_the_gpu_of_a_real_cubin(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int* a) { *a = 1; }")
    subprocess.run(["nvcc", "-cubin", "-arch=sm_90a", "k.cu"], cwd=tmp_path, check=True)
    assert read_elf((tmp_path / "k.cubin").read_bytes()).gpu.startswith("sm_90")


def test_hip_features_generic_targets_and_spirv():
    assert "gfx90a:xnack+ in 1 of 1" in audit_for(hip_library("gfx90a:xnack-"), "gfx90a:xnack+").says(
        "gpu-arch-missing"
    )
    data = hip_library("gfx9-4-generic:sramecc+ amdgcnspirv")
    result = audit_for(data, "gfx9-4-generic;gfx950;gfx1100")
    assert result.status == 0
    assert "only SPIR-V for gfx1100" in result.says("gpu-ptx-only")
    grid = {"gfx9-4-generic": "native", "gfx950": "compatible", "gfx1100": "PTX only"}
    assert result.report["wheels"][0]["gpu_support"] == {LIBRARY: grid}
    unconfigured = audit(make_wheel({LIBRARY: hip_library("amdgcnspirv")}), config='gpu = "rocm"')
    assert unconfigured.status == 0
    assert unconfigured.report["wheels"][0]["gpu_support"] == {LIBRARY: {"amdgcnspirv": "native"}}


def test_kernels_in_a_variant_without_a_gpu():
    result = audit(make_wheel({LIBRARY: hip_library("gfx942")}), config='gpu = "none"')
    assert result.errors == {"gpu-unexpected-kernels"}
    assert audit(make_wheel({LIBRARY: compile_c()}), config='gpu = "none"').status == 0


def test_a_pointer_that_misses_its_hip_bundle():
    assert "where no fatbin is" in audit_for(hip_library("gfx942", pointer="code + 8"), "gfx942").says("gpu-damaged")
    assert audit_for(hip_library("gfx942", "gfx942"), "gfx942").status == 0


@needs_nvcc
def test_a_fatbin_that_was_moved_from_under_its_pointer():
    sound = compile_cuda("sm_90")
    tables, moved = Tables(sound), bytearray(sound)
    index, section = next(pair for pair in enumerate(tables.sections) if pair[1].name == ".nv_fatbin")
    moved += sound[section.offset : section.offset + section.size]
    moved[section.offset : section.offset + section.size] = b"X" * section.size
    struct.pack_into("<Q", moved, struct.unpack_from("<Q", sound, 40)[0] + 64 * index + 24, len(sound))  # sh_offset
    assert ".nvFatBinSegment points at" in audit_for(bytes(moved), "sm_90").says("gpu-damaged")


def with_runtime(data, major):
    """The same device code in a library that needs this version of the CUDA runtime."""
    fatbin = read_elf(data).kernels("cuda")[0]
    code = ",".join(map(str, data[fatbin.offset : fatbin.offset + fatbin.size]))
    source = f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{code}}};'
    return compile_c(source, against=[library(f"libcudart.so.{major}")])


@needs_nvcc
@pytest.mark.parametrize(
    ("flags", "major", "driver", "warnings"),
    [
        (("-Xfatbin=-compress-all",), 12, 550, {"gpu-compression"}),
        (("-Xfatbin=-compress-all",), 13, 580, set()),
        (("-Xfatbin=-compress-all", "--compress-mode=speed"), 12, 525, set()),
        ((), 11, 450, set()),
    ],
)
def test_the_oldest_driver(flags, major, driver, warnings):
    files = {LIBRARY: with_runtime(compile_cuda("sm_90", flags=flags), major)}
    result = audit(make_wheel(files, metadata="Requires-Dist: torch\n"))
    assert f"driver {driver} " in result.says("gpu-driver")
    assert result.rules("warning") == warnings


@needs_nvcc
@pytest.mark.parametrize(
    ("images", "flags"), [("sm_90", ()), ("sm_90", ("-Xfatbin=-compress-all",)), ("compute_80", ())]
)
def test_with_a_static_runtime_the_device_code_tells_the_cuda_version(images, flags):
    said = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    major = re.search(r"release (\d+)", said)[1]
    assert f"CUDA {major}." in audit_for(compile_cuda(images, flags=flags), "sm_90").says("gpu-driver")
