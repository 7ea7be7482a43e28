import pytest
from support import CPU, PYTHON, SUFFIX, audit, compile_c, extension, make_wheel
from support.binaries import C
from support.wheels import tagged


def test_another_python():
    stale = C.replace(PYTHON[2:], "38")
    assert "cpython-38" in audit(make_wheel({stale: extension()})).says("elf-wrong-python")
    assert audit(make_wheel({stale: extension(), C: extension()})).status == 0
    for start in ("cp39-abi3", "py3-none"):
        assert audit(make_wheel({C: extension()}, tag=tagged("linux", start))).errors == {"elf-wrong-python"}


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
    assert result.errors == ({"elf-abi3"} if named else set())
    if named:
        assert named in result.says("elf-abi3")


@pytest.mark.parametrize(
    ("start", "errors"),
    [(f"{PYTHON}-{PYTHON}", {"elf-no-binaries"}), ("cp39-abi3", {"elf-no-binaries"}), ("py3-none", set())],
)
def test_a_cpython_abi_tag_needs_a_binary(start, errors):
    assert audit(make_wheel(tag=tagged("linux", start))).errors == errors
    assert audit(make_wheel({"demo/libx.so": compile_c()}, tag=tagged("linux", start))).errors == set()


def built_for(version):
    return f".cpython-{version}-{CPU}-linux-gnu.so"


@pytest.mark.parametrize(
    ("start", "suffixes", "severities"),
    [
        ("cp310-abi3", [".abi3.so", built_for(310)], ["error"]),
        ("cp310-abi3", [".abi3.so", built_for(39)], ["warning"]),
        ("cp310-abi3", [".abi3.so", ".so"], ["warning"]),
        (f"{PYTHON}-{PYTHON}", [SUFFIX, ".abi3.so"], ["warning"]),
        ("cp38.cp39-cp38.cp39", [built_for(38), built_for(39)], []),
        ("cp310-abi3", [".abi3.so"], []),
    ],
)
def test_several_builds_of_one_extension(start, suffixes, severities):
    result = audit(make_wheel({f"demo/_c{suffix}": extension() for suffix in suffixes}, tag=tagged("linux", start)))
    assert [finding["severity"] for finding in result.report["findings"]] == severities
    if severities:
        assert f"demo/_c{suffixes[1]}" in result.says("elf-stale-extension")


def test_an_abi3_module_that_needs_no_libc():
    files = {"demo/_c.abi3.so": extension("-nostdlib")}
    assert audit(make_wheel(files, tag=tagged("manylinux_2_17", "cp310-abi3"))).report["findings"] == []
