import pytest
from support import PYTHON, audit, extension, make_wheel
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
