import struct

import pytest
from support import CPU, PYTHON, SUFFIX, audit, compile_c, extension, make_wheel

C = f"demo/_c{SUFFIX}"
GETRANDOM = {"extra": "#include <sys/random.h>", "init": "char b; getrandom(&b, 1, 0)"}  # GLIBC_2.25


def tagged(platform, start=f"{PYTHON}-{PYTHON}"):
    return f"{start}-{platform}_{CPU}"


def library(name, *flags, **options):
    return compile_c("int answer(void) { return 42; }", *flags, soname=name, **options)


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


def test_another_python():
    stale = C.replace(PYTHON[2:], "38")
    assert "cpython-38" in audit(make_wheel({stale: extension()})).says("elf-wrong-python")
    assert audit(make_wheel({stale: extension(), C: extension()})).status == 0
    for start in ("cp39-abi3", "py3-none"):
        assert audit(make_wheel({C: extension()}, tag=tagged("linux", start))).errors == {"elf-wrong-python"}


@pytest.mark.parametrize(
    ("platform", "status"),
    [("manylinux2014", 1), ("manylinux_2_24", 1), ("manylinux_2_25", 0), (f"manylinux_2_28_{CPU}.manylinux_2_17", 1)],
)
def test_glibc_needs_above_the_tag(platform, status):
    result = audit(make_wheel({C: extension(**GETRANDOM)}, tag=tagged(platform)))
    assert result.status == status
    assert status == 0 or "GLIBC_2.25" in result.says("elf-too-new")


def test_cxx_needs_above_the_tag():
    source = "#include <filesystem>\nbool f(char* p) { delete p; return std::filesystem::exists(p); }"
    files = {"demo/libx.so": compile_c(source, "-std=c++17", compiler="g++")}
    said = audit(make_wheel(files, tag=tagged("manylinux_2_17"))).says("elf-too-new")
    assert "GLIBCXX_3.4.2" in said
    assert "CXXABI_1.3.9" in said
    assert audit(make_wheel(files, tag=tagged("manylinux_2_99"))).status == 0


@pytest.mark.parametrize(
    ("call", "python", "named"),
    [
        ("PyLong_FromLong(1)", "cp39", None),
        ("PyUnicode_AsUTF8AndSize(0, 0)", "cp310", None),
        ("PyUnicode_AsUTF8AndSize(0, 0)", "cp39", "PyUnicode_AsUTF8AndSize (since 3.10)"),
        ("PyFunction_New(0, 0)", "cp39", "PyFunction_New (not in the stable ABI)"),
    ],
)
def test_abi3(call, python, named):
    result = audit(make_wheel({"demo/_c.abi3.so": extension(init=call)}, tag=tagged("linux", f"{python}-abi3")))
    assert named in result.says("elf-abi3") if named else result.status == 0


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
    ("setting", "rules"),
    [
        ('require-symbols = ["_ZN2ns*", "ns::run"]', set()),
        ('require-symbols = ["ns::walk"]', {"elf-required-symbol"}),
        ('require-symbols = ["puts"]', {"elf-required-symbol"}),  # needed, not exported
        ('require-symbols = { "demo/other.so" = ["ns::run"] }', {"elf-required-symbol"}),
        ('forbid-symbols = ["system", "other::*"]', set()),
        ('forbid-symbols = ["puts"]', {"elf-forbidden-symbol"}),
        ('forbid-symbols = { "demo/*.so" = ["ns::*"] }', {"elf-forbidden-symbol"}),
    ],
)
def test_required_and_forbidden_symbols(setting, rules):
    data = compile_c('#include <cstdio>\nnamespace ns { void run(int) { puts("x"); } }', compiler="g++")
    assert audit(make_wheel({"demo/libx.so": data}), config=f"audit.{setting}").errors == rules


def test_a_library_that_only_this_machine_has(tmp_path):
    (tmp_path / "libfoo.so.1").write_bytes(library("libfoo.so.1"))
    result = audit(make_wheel({C: extension(f"-Wl,-rpath,{tmp_path}", against=[library("libfoo.so.1")])}))
    assert f"{C} it needs libfoo.so.1" in result.says("link-missing-library")
    assert str(tmp_path) in result.says("link-build-path")


@pytest.mark.parametrize(
    ("flags", "errors"),
    [
        (["-Wl,--disable-new-dtags,-rpath,$ORIGIN/../demo.libs"], set()),
        (["-Wl,--disable-new-dtags,-rpath,${ORIGIN}/../demo.libs"], set()),
        (["-Wl,--enable-new-dtags,-rpath,$ORIGIN/../demo.libs"], {"link-unreachable-library"}),  # not inherited
        (["-Wl,-rpath,$ORIGIN"], {"link-unreachable-library"}),
        ([], {"link-unreachable-library"}),
    ],
)
def test_the_loaders_search(flags, errors):
    inner = library("libinner.so")
    outer = library("libouter.so", against=[inner])
    files = {C: extension(*flags, against=[outer]), "demo.libs/libouter.so": outer, "demo.libs/libinner.so": inner}
    assert audit(make_wheel(files)).errors == errors


def test_a_library_that_python_code_preloads_is_a_warning():
    files = {C: extension(against=[library("libfoo.so")]), "demo/lib/libfoo.so": library("libfoo.so")}
    result = audit(make_wheel(files | {"demo/__init__.py": "import ctypes; ctypes.CDLL('lib/libfoo.so')"}))
    assert result.status == 0
    assert result.rules("warning") == {"link-load-order"}


@pytest.mark.parametrize(
    ("needed", "flags", "requires", "is_supplied"),
    [
        ("libcuda.so.1", [], "six", True),
        ("libtorch_cpu.so", [], "torch", True),
        ("libtorch_cpu.so", [], "numpy", False),
        ("libcudart.so.13", [], "nvidia-cuda-runtime", True),
        ("libcudart-0123abcd.so.13", [], "torch", False),
        ("libtbb.so.12", [], "tbb", True),
        ("libfoo.so", ["-Wl,-rpath,$ORIGIN/../provider/lib"], "provider", True),
        ("libfoo.so", ["-Wl,-rpath,$ORIGIN/../provider/lib"], "numpy", False),
        ("libfoo.so", ["-Wl,-rpath,$ORIGIN"], "demo-data", False),
    ],
)
def test_libraries_from_dependencies(needed, flags, requires, is_supplied):
    wheel = make_wheel(
        {"demo/__init__.py": "", C: extension(*flags, against=[library(needed)])},
        metadata=f"Requires-Dist: {requires}\n",
    )
    assert audit(wheel).errors == (set() if is_supplied else {"link-missing-library"})


@pytest.mark.parametrize(
    "name", ["libcuda-1a2b3c4d.so.580.1", "libtorch_cpu-1a2b3c4d.so", "libpython3.11.so.1.0", "libc10.1a2b3c4d.so"]
)
def test_bundled_runtimes(name):
    assert name in audit(make_wheel({f"demo.libs/{name}": library(name)})).says("link-bundled-runtime")
    assert audit(make_wheel({"demo.libs/libcudart.so.13": library("libcudart.so.13")})).status == 0


def test_a_need_for_libpython():
    assert audit(make_wheel({C: extension(against=[library("libpython3.11.so.1.0")])})).errors == {"link-libpython"}


@pytest.mark.parametrize(
    ("symbol", "requirement", "is_loose"),
    [
        ("_ZN3c106detail5checkEv", "torch", True),
        ("_ZN3c106detail5checkEv", "torch>=2.1,<3", True),
        ("_ZN3c106detail5checkEv", "torch==2.13.*", False),
        ("_ZN3c106detail5checkEv", "torch~=2.13.1", False),
        ("aoti_torch_get_dim", "torch>=2.10", False),
    ],
)
def test_torchs_unstable_abi_needs_a_tight_requirement(symbol, requirement, is_loose):
    data = extension(extra=f"void {symbol}(void);", init=f"{symbol}()", against=[library("libc10.so")])
    result = audit(make_wheel({C: data}, metadata=f"Requires-Dist: {requirement}\n"))
    assert ("metadata-loose-torch" in result.rules("warning")) == is_loose


def test_the_wheel_is_never_executed(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert audit(make_wheel({"demo/__init__.py": code, "demo.pth": f"import os; {code}"})).status == 0
    assert not (tmp_path / "ran").exists()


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


def test_cxx_names_match_the_symbol_and_not_its_arguments():
    source = "namespace ns { struct run {}; struct Op { Op(); }; Op::Op() {} } void other(ns::run) {}"
    wheel = make_wheel({"demo/libx.so": compile_c(source, compiler="g++")})
    assert audit(wheel, config='audit.require-symbols = ["ns::Op::Op"]').status == 0
    assert audit(wheel, config='audit.require-symbols = ["ns::run"]').status == 1
