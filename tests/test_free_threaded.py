"""A wheel for a free-threaded Python, through all six stages."""

import pytest
from support import C_PROJECT, check, project

from wheel_check.host.pythons import find_executable

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("offline")]
TESTS = "import sys, demo\ndef test_without_the_gil(): assert not sys._is_gil_enabled()\n"
DECLARATION = "PyObject *m = PyModule_Create(&module); PyUnstable_Module_SetGIL(m, Py_MOD_GIL_NOT_USED); return m;"


@pytest.fixture
def python():
    return next(filter(find_executable, ("3.14t", "3.13t")), None) or pytest.skip("needs a free-threaded Python")


def test_an_extension_that_needs_no_gil_passes(python):
    source = C_PROJECT["c.c"].replace("return PyModule_Create(&module);", DECLARATION)
    project(C_PROJECT | {"c.c": source, "tests/test_demo.py": TESTS})
    result = check("run", "--python", python, "--out", ".wheel-check/first")
    assert result.report["verdict"] == "passed"
    assert not any(finding["stage"] in ("smoke", "test") for finding in result.report["findings"])
    abi = f"-cp{python.replace('.', '')}-"
    assert f"{abi}manylinux" in result.wheel().name
    # Without --python, the record leads to the same one.
    assert check("smoke", "--out", ".wheel-check/first").status == 0
    assert abi in check("build", "--replay", ".wheel-check/first").wheel().name


def test_an_extension_that_turns_the_gil_on_is_reported(python):
    project(C_PROJECT | {"tests/test_demo.py": TESTS})
    result = check("run", "--python", python, "--keep-going")
    assert "_c" in result.says("smoke-gil-enabled")
    assert result.tests == {"test_without_the_gil": "failed"}
