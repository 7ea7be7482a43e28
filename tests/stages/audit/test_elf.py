import struct
import subprocess

import pytest
from support import CPU, PYTHON, audit, compile_c, extension, make_wheel
from support.binaries import C, library, program
from support.wheels import tagged

from wheel_check.formats.elf_tables import SegmentKind, Tables

GETRANDOM = {"extra": "#include <sys/random.h>", "init": "char b; getrandom(&b, 1, 0)"}  # GLIBC_2.25


def for_another_cpu(data):
    return data[:18] + struct.pack("<H", 243) + data[20:]


def test_a_sound_extension_has_no_findings():
    assert audit(make_wheel({C: extension()}, tag=tagged("manylinux_2_17")), pypi=True).report["findings"] == []


def test_a_binary_under_an_any_tag():
    assert C in audit(make_wheel({C: extension()}, tag="py3-none-any")).says("elf-any-tag")
    several = {"demo/x86": compile_c(), "demo/riscv": for_another_cpu(compile_c())}
    assert audit(make_wheel(several, tag="py3-none-any")).status == 0


def test_another_cpu():
    result = audit(make_wheel({C: for_another_cpu(extension())}))
    assert result.errors == {"elf-wrong-cpu"}
    assert "riscv64" in result.says("elf-wrong-cpu")
    assert audit(make_wheel({C: extension(), "demo/spare.so": for_another_cpu(compile_c())})).status == 0


def test_glibc_binaries_under_a_musl_tag_and_the_reverse():
    musl = extension("-nostdlib", against=[library(f"libc.musl-{CPU}.so.1", "-nostdlib")])
    assert audit(make_wheel({C: musl}, tag=tagged("musllinux_1_2"))).status == 0
    assert audit(make_wheel({C: musl}, tag=tagged("manylinux_2_17"))).errors == {"elf-wrong-cpu"}
    assert audit(make_wheel({C: extension()}, tag=tagged("musllinux_1_2"))).errors == {"elf-wrong-cpu"}


@pytest.mark.parametrize(
    ("platform", "status"),
    [("manylinux2014", 1), ("manylinux_2_24", 1), ("manylinux_2_25", 0), (f"manylinux_2_28_{CPU}.manylinux_2_17", 1)],
)
def test_glibc_needs_above_the_tag(platform, status):
    result = audit(make_wheel({C: extension(**GETRANDOM)}, tag=tagged(platform)))
    assert result.status == status
    if status:
        assert "GLIBC_2.25" in result.says("elf-too-new")


def test_cxx_needs_above_the_tag():
    source = "#include <filesystem>\nbool f(char* p) { delete p; return std::filesystem::exists(p); }"
    files = {"demo/libx.so": compile_c(source, "-std=c++17", compiler="g++")}
    said = audit(make_wheel(files, tag=tagged("manylinux_2_17"))).says("elf-too-new")
    assert "GLIBCXX_3.4.2" in said
    assert "CXXABI_1.3.9" in said
    assert audit(make_wheel(files, tag=tagged("manylinux_2_99"))).status == 0


def test_an_executable_stack():
    assert audit(make_wheel({C: extension("-Wl,-z,execstack")})).errors == {"elf-executable-stack"}


def test_damaged_segments():
    data = bytearray(extension())
    struct.pack_into("<Q", data, 64 + 56 + 8, 0x123)  # the second segment's offset, as a bad strip leaves it
    assert "misaligned" in audit(make_wheel({C: bytes(data)})).says("elf-damaged")
    assert "past the end" in audit(make_wheel({C: extension()[:5000]})).says("elf-damaged")


def test_debug_information_is_a_warning_with_its_size():
    result = audit(make_wheel({C: extension("-g")}))
    assert result.status == 0
    assert "KiB of debug information" in result.says("elf-debug-info")


@pytest.mark.parametrize(
    ("name", "content", "is_damaged"),
    [
        (C, "", True),
        (C, "not a binary", True),
        ("demo/libbig.so.1", "version https://git-lfs.github.com/spec/v1\n", True),
        ("demo/libscript.so", "INPUT(libreal.so.1)", False),
    ],
)
def test_files_that_only_look_like_libraries(name, content, is_damaged):
    result = audit(make_wheel({name: content, "demo/libreal.so.1": compile_c()}))
    assert result.errors == ({"elf-damaged"} if is_damaged else set())


@pytest.mark.parametrize(
    ("name", "tag", "rule"),
    [
        (C, tagged("manylinux_2_28_riscv64.manylinux_2_28"), "elf-wrong-cpu"),
        (C, tagged(f"manylinux_2_28_{CPU}.musllinux_1_2"), "elf-wrong-cpu"),
        (C, tagged("linux", f"cp38.{PYTHON}-cp38.{PYTHON}"), "elf-wrong-python"),
        (C.replace(CPU, "riscv64"), tagged("linux"), "elf-wrong-python"),
        (C.replace("gnu", "musl"), tagged("manylinux_2_28"), "elf-wrong-python"),
        ("demo/_c.so", tagged("linux", "py3-none"), "elf-abi3"),
    ],
)
def test_every_tag_must_be_true(name, tag, rule):
    assert audit(make_wheel({name: extension(init="PyFunction_New(0, 0)")}, tag=tag)).errors == {rule}


@pytest.mark.skipif(CPU != "x86_64", reason="x86-64 only")
def test_a_processor_above_the_baseline():
    data = extension("-march=x86-64-v3", "-mneeded")
    assert "x86-64-v3" in audit(make_wheel({C: data}, tag=tagged("manylinux_2_28"))).says("elf-too-new")


@pytest.mark.parametrize(
    ("page", "machine", "cpu", "errors"),
    [(4096, 183, "aarch64", {"elf-page-size"}), (65536, 183, "aarch64", set()), (4096, 62, "x86_64", set())],
)
def test_aarch64_needs_large_pages(page, machine, cpu, errors):
    data = compile_c("int x;", "-nostdlib", f"-Wl,-z,max-page-size={page}")
    files = {"demo/libx.so": data[:18] + struct.pack("<H", machine) + data[20:]}
    assert audit(make_wheel(files, tag=f"py3-none-manylinux_2_28_{cpu}")).errors == errors


def with_read_only_dynamic(data):
    tables, result = Tables(data), bytearray(data)
    load = tables.load_at(tables.segment(SegmentKind.DYNAMIC).address)
    struct.pack_into("<I", result, 64 + 56 * tables.segments.index(load) + 4, 4)  # PF_R
    return bytes(result)


@pytest.mark.parametrize("flags", [(), ("-no-pie",)])
def test_a_program_whose_dynamic_section_is_read_only(flags, tmp_path):
    broken = with_read_only_dynamic(program(*flags))
    (tmp_path / "tool").write_bytes(broken)
    (tmp_path / "tool").chmod(0o755)
    assert subprocess.run([tmp_path / "tool"], check=False).returncode < 0
    assert "read-only" in audit(make_wheel({"demo/tool": broken})).says("elf-damaged")
    assert audit(make_wheel({"demo/tool": program(*flags)})).report["findings"] == []


def test_a_library_whose_dynamic_section_is_read_only():
    assert "read-only" in audit(make_wheel({C: with_read_only_dynamic(extension())})).says("elf-damaged")


@pytest.mark.parametrize(
    ("flags", "warnings"),
    [
        (["-static-libstdc++"], {"elf-static-libstdcxx"}),
        (["-static-libstdc++", "-Wl,--exclude-libs,ALL"], set()),
        (["-static-libstdc++", "-Wl,-soname,libstdc++-0123abcd.so.6"], set()),
        ([], set()),
    ],
)
def test_an_exported_copy_of_libstdcxx(flags, warnings):
    data = compile_c("void f() { throw 1; }", "-s", *flags, compiler="g++")
    assert audit(make_wheel({"demo/libx.so": data})).rules("warning") == warnings
