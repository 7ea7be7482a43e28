"""What an import does to the rest of the process."""

import pytest
from support import SUFFIX, compile_c, extension, make_wheel
from support.smoke import C, smoke, wheres

pytestmark = pytest.mark.usefixtures("offline")


def test_side_effects_are_warnings_that_name_the_module():
    flushing = extension("-ffast-math", "-Wl,--whole-archive", "-l:crtfastmath.o", "-Wl,--no-whole-archive")
    result = smoke({"demo/__init__.py": "from . import _c\n__version__ = '0.9'", C: flushing})
    assert result.status == 0
    assert result.rules("warning") == {"smoke-flush-to-zero", "smoke-version"}
    assert "demo._c" in result.says("smoke-flush-to-zero")


def test_a_side_effect_is_not_put_on_the_module_that_is_imported_next():
    flushing = extension("-ffast-math", "-Wl,--whole-archive", "-l:crtfastmath.o", "-Wl,--no-whole-archive")
    package = "import ctypes; ctypes.CDLL(__path__[0] + '/fast.bin')\nfrom . import later"
    result = smoke({"demo/__init__.py": package, "demo/later.py": "", "demo/fast.bin": flushing})
    assert "demo.later" not in wheres(result, "warning")
    assert wheres(result, "warning")["demo"] == "smoke-flush-to-zero"


def test_an_import_that_turns_the_gil_back_on():
    """The package imitates a free-threaded Python, whose GIL an extension module turns on while it is created."""
    package = "import sys; gil = False; sys._is_gil_enabled = lambda: gil\nfrom . import _safe, _c, _later"
    files = {
        "demo/__init__.py": package,
        C: extension(init='PyRun_SimpleString("import demo; demo.gil = True")'),
        f"demo/_safe{SUFFIX}": extension(name="_safe"),
        f"demo/_later{SUFFIX}": extension(name="_later"),
    }
    assert wheres(smoke(files), "warning") == {"demo._c": "smoke-gil-enabled"}


@pytest.mark.parametrize(("other", "warnings"), [("libomp.so", {"smoke-mixed-openmp"}), ("libgomp.so.1", set())])
def test_two_openmp_runtimes(local_wheels, other, warnings):
    package = f"import ctypes; ctypes.CDLL(__path__[0] + '/{other}')"
    make_wheel(
        {"provider/__init__.py": package, f"provider/{other}": compile_c()}, name="provider", folder=local_wheels
    )
    own = compile_c(soname="libgomp-0123abcd.so.1")
    files = {
        "demo/__init__.py": "import provider",
        C: extension("-Wl,-rpath,$ORIGIN", against=[own]),
        "demo/libgomp-0123abcd.so.1": own,
    }
    assert smoke(files, metadata="Requires-Dist: provider\n").rules("warning") == warnings
