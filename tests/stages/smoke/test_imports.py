"""Importing top-level packages and extension modules."""

import pytest
from support import SUFFIX, check, compile_c, extension, make_wheel, write
from support.smoke import C, smoke, wheres

pytestmark = pytest.mark.usefixtures("offline")
LARGE = {"demo/__main__.py": "#" * (5 << 20)}  # with many subpackages, this much source makes a wheel large


def test_a_sound_wheel():
    inner = compile_c(soname="libinner.so")
    outer = compile_c(soname="libouter.so", against=[inner])  # reaches libinner only through the RPATH that it inherits
    files = {
        "demo/__init__.py": "__version__ = '1.0.0+local'\nprint('Traceback: Fatal Python error', '{\"done\": false}')",
        f"demo/sub/_c{SUFFIX}": extension("-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../demo.libs", against=[outer]),
        "demo/sub/__init__.py": "def main(): raise SystemExit(1)",
        "demo.libs/libouter.so": outer,
        "demo.libs/libinner.so": inner,
        "second.py": "import six",
        "space/part/__init__.py": "",
        "tests/test_shipped.py": "import pytest",
        "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo.sub:main [extra]",
    }
    result = smoke(files, metadata="Requires-Dist: six\n")
    assert result.status == 0
    assert result.report["findings"] == []
    assert "5 imports, 2 library loads, 1 entry point" in result.text


@pytest.mark.parametrize("module", ["pytest", "helper", "wheel_check"])
def test_only_declared_dependencies_are_there(tmp_path, module):
    write({"helper.py": ""})
    result = smoke({"demo/__init__.py": f"import {module}"}, env={"PYTHONPATH": str(tmp_path)})
    assert f"No module named '{module}'" in result.says("smoke-import")


@pytest.mark.parametrize(("name", "status"), [("__doc__", 0), ("absent", 1)])
def test_a_module_in_an_import_cycle_may_be_entered_through_its_partner(name, status):
    source = """#include <Python.h>
        static int run(PyObject* m) { return PyImport_ImportModule("demo.partner") ? PyModule_AddIntConstant(m, "x", 1) : -1; }
        static PyModuleDef_Slot slots[] = {{Py_mod_exec, run}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_c", .m_slots = slots};
        PyMODINIT_FUNC PyInit__c(void) { return PyModuleDef_Init(&module); }"""
    assert smoke({C: compile_c(source), "demo/partner.py": f"from ._c import x, {name}"}).status == status


@pytest.mark.slow
def test_configured_imports_and_script():
    write({"good.py": "import demo, sys; sys.exit(0)", "bad.py": "import demo; assert demo.X == 2, 'wrong X'"})
    files = {"demo/__init__.py": "X = 1", "demo/lazy.py": "1 / 0"}
    assert smoke(files, 'smoke.script = "good.py"').status == 0
    result = smoke(files, 'smoke = { script = "bad.py", imports = ["demo.lazy"] }')
    assert "wrong X" in result.says("smoke-script")
    assert "demo.lazy" in result.says("smoke-import")
    assert smoke(files, 'smoke.script = "absent.py"').status == 2


def test_an_empty_wheel():
    assert check("smoke", make_wheel({})).errors == {"smoke-empty"}


def test_a_wheel_that_could_escape_is_not_installed():
    assert "not safe to install" in smoke({"../outside.py": ""}).text


@pytest.mark.slow
def test_torch_is_imported_at_most_twice(tmp_path, local_wheels):
    c10 = compile_c(soname="libc10.so")
    counting = (
        f"import ctypes; ctypes.CDLL(__path__[0] + '/libc10.so'); open({str(tmp_path / 'count')!r}, 'a').write('x')"
    )
    make_wheel({"torch/__init__.py": counting, "torch/libc10.so": c10}, name="torch", folder=local_wheels)
    files = {f"demo/lib{n}.so": compile_c(against=[c10]) for n in range(5)} | {f"_c{SUFFIX}": extension(against=[c10])}
    files |= {f"{name}/__init__.py": "import torch" for name in ("demo", "second", "third")}
    assert smoke(files, metadata="Requires-Dist: torch\n").report["findings"] == []
    assert (tmp_path / "count").read_text() == "xx"
    forgetful = smoke(files | {"third/__init__.py": "import _c, torch"}, metadata="Requires-Dist: torch\n")
    assert "import it before" in forgetful.says("link-missing-library")


def test_the_probes_own_imports_hide_nothing():
    assert smoke({"demo/__init__.py": "import importlib; importlib.util.find_spec('x')"}).errors == {"smoke-import"}


def test_a_package_that_is_named_like_a_test_is_still_imported():
    assert check("smoke", make_wheel({"ab_test/__init__.py": "1 / 0"}, name="ab_test")).status == 1


def test_an_extension_that_its_package_loads_under_another_name():
    package = "import sys; sys.path.insert(0, __path__[0]); import _c"
    once = extension(extra="static int calls;", init="if (calls++) return NULL")
    assert smoke({"demo/__init__.py": package, C: once}).status == 0


@pytest.mark.slow
def test_subpackages_share_only_what_they_import_anyway(tmp_path):
    counting = f"open({str(tmp_path / 'count')!r}, 'a').write('x')\n"
    files = {f"demo/p{n}/__init__.py": "from demo import heavy\nfrom . import _c" for n in range(8)}
    files |= {
        "demo/heavy/__init__.py": counting + "import demo; demo.READY = True",
        "demo/forgetful/__init__.py": "import demo; demo.READY",
    }
    files |= {name.replace("__init__.py", f"_c{SUFFIX}"): extension() for name in files}
    files |= LARGE | {"demo/other.py": "1 / 0"}
    result = smoke(files)
    assert wheres(result) == {"demo.forgetful": "smoke-import"}
    assert (tmp_path / "count").read_text() == "x"
    assert "demo.other" in result.says("smoke-other-modules")
    assert "demo.other" in smoke(files | {"demo/heavy/__init__.py": "import six"}).says("smoke-other-modules")


@pytest.mark.parametrize(("marker", "status"), [("demo/vendor/README", 0), ("demo/vendor/__init__.py", 1)])
def test_a_vendored_extension_may_be_meant_for_another_search_path(marker, status):
    data = extension(init='if (!PyImport_ImportModule("theirs")) return NULL')
    assert (
        smoke({marker: "", "demo/vendor/theirs/__init__.py": "", f"demo/vendor/theirs/_c{SUFFIX}": data}).status
        == status
    )


@pytest.mark.slow
def test_a_large_wheel_at_another_version_of_a_dependency(local_wheels):
    """There its extension modules share a process. That must neither hide a failure nor cause one."""
    for version in ("1.0", "2.0", "3.0"):
        package = f"_ARRAY_API = None\nVERSION = {version}"
        make_wheel({"numpy/__init__.py": package}, name="numpy", version=version, folder=local_wheels)
    data = extension(init='Py_XDECREF(PyObject_GetAttrString(PyImport_ImportModule("numpy"), "_ARRAY_API"))')
    exclusive = "import demo\nassert not hasattr(demo, 'backend')\ndemo.backend = 1\n"
    files = {f"demo/p{n}/__init__.py": exclusive + "from . import _c" for n in range(9)}
    files |= {f"demo/p{n}/_c{SUFFIX}": data for n in range(9)} | LARGE
    files["demo/p5/__init__.py"] += "\nimport numpy; assert numpy.VERSION >= 2"
    assert "also with numpy 2.0" in smoke(files, metadata="Requires-Dist: numpy>=2\n").text
    assert "demo.p5" in smoke(files, metadata="Requires-Dist: numpy\n").says("smoke-dependency-bound")


@pytest.mark.parametrize(("name", "severity"), [("host_binary", "warning"), ("other", "error")])
def test_a_package_that_must_be_imported_after_another(local_wheels, name, severity):
    make_wheel(name="host", folder=local_wheels)
    code = "import sys\nif 'host' not in sys.modules:\n    raise ImportError('import host first')"
    wheel = make_wheel({f"{name}/__init__.py": code, f"{name}/_c{SUFFIX}": extension(init="abort()")}, name=name)
    assert wheres(check("smoke", wheel), severity) == {name: "smoke-import"}
    supplied = check("smoke", wheel, config='environment.user-supplied = ["host"]')
    assert wheres(supplied) == {f"{name}._c": "smoke-crash"}


def test_a_large_wheel_hides_no_fault_in_the_order_of_imports():
    sources = {
        "low": "import demo; demo.READY = True",
        "high": "import demo.low\nif True:\n    from demo.cyclic import X",
        "sound": "import demo.low\ndemo.READY, demo.low\nimport demo.high",
        "too_early": "import demo; demo.READY\nimport demo.high",
        "between": "import demo.low\ndemo.high\nimport demo.high",
        "cyclic": "import demo.high\nX = 1",
    } | {f"p{n}": "" for n in range(3)}
    files = {f"demo/{name}/__init__.py": source for name, source in sources.items()}
    files |= {f"demo/{name}/_c{SUFFIX}": extension() for name in sources}
    assert wheres(smoke(files | LARGE)).keys() == {"demo.too_early", "demo.between", "demo.cyclic"}


def test_a_large_wheel_is_imported_in_two_orders():
    files = {f"demo/p{n}/__init__.py": "" for n in range(9)} | {f"demo/p{n}/_c{SUFFIX}": extension() for n in range(9)}
    files |= LARGE | {"demo/a.py": "import xml.dom.minidom", "demo/b.py": "import xml; xml.dom.minidom"}
    assert "1 module cannot be imported: demo.b" in smoke(files).says("smoke-other-modules")


def test_a_data_file_that_an_import_lacks_is_named():
    files = {
        "demo/__init__.py": "open(__path__[0] + '/data/words.txt')",
        "other/__init__.py": "open('/absent/words.txt')",
    }
    hints = {finding["where"]: finding["hint"] for finding in smoke(files).report["findings"]}
    assert hints["demo"].startswith("The wheel lacks demo/data/words.txt. ")
    assert "lacks" not in hints["other"]


def test_a_second_try_in_a_new_process_also_imports_the_other_package_first(local_wheels):
    make_wheel(name="host", folder=local_wheels)
    code = "import sys, threading\nif 'host' not in sys.modules:\n    raise ImportError('import host first')\n"
    code += "threading.Thread(target=threading.Event().wait, daemon=True).start()"  # a fork may then be to blame
    wheel = make_wheel({"other/__init__.py": code, f"other/_c{SUFFIX}": extension(init="abort()")}, name="other")
    assert wheres(check("smoke", wheel, config='environment.user-supplied = ["host"]')) == {"other._c": "smoke-crash"}
