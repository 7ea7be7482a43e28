import pytest
from support import SUFFIX, check, compile_c, extension, make_wheel, write

pytestmark = pytest.mark.usefixtures("offline")
C = f"demo/_c{SUFFIX}"
UNDEFINED = {"extra": "void _ZN3foo3barEi(int);", "init": 'if (getenv("NEVER")) _ZN3foo3barEi(1)'}


def smoke(files, config="", *flags, env=None, **options):
    return check("smoke", make_wheel({"demo/__init__.py": ""} | files, **options), *flags, config=config, env=env)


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


@pytest.mark.parametrize("module", ["pytest", "helper", "_wheel_check_absent"])
def test_only_declared_dependencies_are_there(tmp_path, module):
    write({"helper.py": ""})
    result = smoke({"demo/__init__.py": f"import {module}"}, env={"PYTHONPATH": str(tmp_path)})
    assert f"No module named '{module}'" in result.says("smoke-import")


@pytest.mark.parametrize(
    "package",
    [
        "",
        "from . import _c",
        "try:\n    from . import _c\nexcept ImportError as error:\n    import warnings; warnings.warn(str(error))",
        "import os, sys; sys.setdlopenflags(os.RTLD_LAZY); from . import _c",
    ],
)
def test_an_undefined_symbol_is_named_however_the_package_hides_it(package):
    result = smoke({"demo/__init__.py": package, C: extension("-Wl,-z,lazy", **UNDEFINED)})
    assert result.errors == {"smoke-undefined-symbol"}
    assert "foo::bar(int)" in result.says("smoke-undefined-symbol")
    assert C in result.says("smoke-undefined-symbol")


def test_a_plain_library_has_all_its_symbols_bound_even_if_the_package_opens_it_lazily():
    broken = compile_c("void absent(void); void f(void) { absent(); }", "-Wl,-z,lazy")
    lazily = "import ctypes; ctypes.CDLL(None).dlopen((__path__[0] + '/libx.so').encode(), 1)"
    for package in ("", lazily):
        assert "absent" in smoke({"demo/__init__.py": package, "demo/libx.so": broken}).says("smoke-undefined-symbol")


def test_a_library_may_need_its_package_first():
    plugin = compile_c("int answer(void); int f(void) { return answer(); }")
    package = "import ctypes; ctypes.CDLL(__path__[0] + '/libcore.so', ctypes.RTLD_GLOBAL)"
    assert smoke({"demo/__init__.py": package, "demo/libcore.so": compile_c(), "demo/plugin.so": plugin}).status == 0


def test_a_failure_that_only_the_packages_own_order_causes():
    package = """
        import ctypes
        try:
            from . import _c
        except ImportError:
            pass
        ctypes.CDLL(__path__[0] + "/lib/libcore.so")
    """
    core = compile_c(soname="libcore.so")
    result = smoke({"demo/__init__.py": package, C: extension(against=[core]), "demo/lib/libcore.so": core})
    assert result.errors == {"smoke-hidden-failure"}


def test_each_library_gets_a_process_of_its_own():
    source = '#include <stdlib.h>\n__attribute__((constructor)) static void f(void) { if (getenv("ONCE")) abort(); setenv("ONCE", "1", 1); }'
    assert (
        smoke(
            {"demo/liba.so": compile_c(source, soname="liba.so"), "demo/libb.so": compile_c(source, soname="libb.so")}
        ).status
        == 0
    )


@pytest.mark.parametrize(
    ("files", "rule", "words"),
    [
        ({C: ("*(volatile int*)0 = 1", "")}, "smoke-crash", ["demo._c", "SIGSEGV"]),
        ({"demo/__init__.py": "from . import _c", C: ("abort()", "")}, "smoke-crash", ["SIGABRT", C]),
        ({C: ("exit(0)", "")}, "smoke-exit", ["demo._c", "status 0"]),
        ({"demo/__init__.py": "import sys; sys.exit(0)"}, "smoke-exit", ["demo"]),
        ({"demo/__init__.py": "import os; os._exit(0)"}, "smoke-exit", ["demo"]),
        ({"demo/__init__.py": "import atexit, os; atexit.register(os.abort)"}, "smoke-crash", ["at exit"]),
        ({"demo/__init__.py": "import time\ndef stuck(): time.sleep(99)\nstuck()"}, "smoke-hang", ["in stuck"]),
        (
            {
                C: (
                    "sigset_t s; sigfillset(&s); sigprocmask(SIG_BLOCK, &s, 0); for (;;) sleep(1)",
                    "#include <signal.h>",
                )
            },
            "smoke-hang",
            [C],
        ),
        (
            {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nx = demo:main"},
            "smoke-entry-point",
            ["demo:main"],
        ),
        ({"demo/__init__.py": "import os; os.kill(os.getppid(), 9)"}, "smoke-crash", []),
    ],
)
def test_imports_that_end_badly(files, rule, words):
    files = {name: extension(init=data[0], extra=data[1]) if name == C else data for name, data in files.items()}
    result = smoke(files, "smoke.timeout = 2")
    assert result.status == 1
    assert all(word in result.says(rule) for word in words)


@pytest.mark.parametrize("way", ["needed", "ctypes", "dlopen"])
def test_a_library_from_the_host(tmp_path, way):
    write({"lib/libfoo.so.1": (foo := compile_c(soname="libfoo.so.1"))})
    files = {
        "needed": lambda: {C: extension(against=[foo])},
        "ctypes": lambda: {"demo/__init__.py": "import ctypes; ctypes.cdll.LoadLibrary('libfoo.so.1')"},
        "dlopen": lambda: {
            C: extension(extra="#include <dlfcn.h>", init='if (!dlopen("libfoo.so.1", RTLD_NOW)) return NULL')
        },
    }[way]()
    result = smoke(files, env={"LD_LIBRARY_PATH": str(tmp_path / "lib")})
    assert result.errors == {"smoke-host-library"}
    assert f"{tmp_path}/lib/libfoo.so.1" in result.says("smoke-host-library")


def test_a_host_library_that_the_import_can_do_without_is_a_warning(tmp_path):
    write({"lib/libfoo.so.1": compile_c(soname="libfoo.so.1")})
    files = {C: extension(extra="#include <dlfcn.h>", init='dlopen("libfoo.so.1", RTLD_NOW)')}
    result = smoke(files, env={"LD_LIBRARY_PATH": str(tmp_path / "lib")})
    assert result.status == 0
    assert result.rules("warning") == {"smoke-optional-library"}


@pytest.mark.parametrize(("name", "status"), [("__doc__", 0), ("absent", 1)])
def test_a_module_in_an_import_cycle_may_be_entered_through_its_partner(name, status):
    source = """#include <Python.h>
        static int run(PyObject* m) { return PyImport_ImportModule("demo.partner") ? PyModule_AddIntConstant(m, "x", 1) : -1; }
        static PyModuleDef_Slot slots[] = {{Py_mod_exec, run}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_c", .m_slots = slots};
        PyMODINIT_FUNC PyInit__c(void) { return PyModuleDef_Init(&module); }"""
    assert smoke({C: compile_c(source), "demo/partner.py": f"from ._c import x, {name}"}).status == status


def test_libraries_of_dependencies_and_of_python_are_not_the_wheels(tmp_path, local_wheels):
    write({"lib/libtheirs.so": compile_c(soname="libtheirs.so")})
    shared = compile_c(soname="libshared.so")
    package = "import ctypes; ctypes.CDLL('libtheirs.so')"
    make_wheel({"provider/__init__.py": package, "provider/libshared.so": shared}, name="provider", folder=local_wheels)
    data = extension("-Wl,-rpath,$ORIGIN/../provider", against=[shared], init='PyImport_ImportModule("ssl")')
    files = {"demo/__init__.py": "import provider, sqlite3", C: data}
    result = smoke(files, metadata="Requires-Dist: provider\n", env={"LD_LIBRARY_PATH": str(tmp_path / "lib")})
    assert result.report["findings"] == []


def test_the_audits_waiver_for_an_optional_backend_holds():
    files = {"demo/librocm.so": compile_c(against=[compile_c(soname="libabsent.so")])}
    assert smoke(files).errors == {"link-missing-library"}
    assert (
        smoke(files, '[[allow]]\nrule = "link-missing-library"\nwhere = "demo/librocm.so"\nreason = "AMD"').status == 0
    )


def test_harms_are_warnings_that_name_the_module():
    flushing = extension("-ffast-math", "-Wl,--whole-archive", "-l:crtfastmath.o", "-Wl,--no-whole-archive")
    result = smoke({"demo/__init__.py": "from . import _c\n__version__ = '0.9'", C: flushing})
    assert result.status == 0
    assert result.rules("warning") == {"smoke-flush-to-zero", "smoke-version"}
    assert "demo._c" in result.says("smoke-flush-to-zero")


def test_an_inner_module_may_need_an_extra():
    files = {"demo/plot/__init__.py": "import six", f"demo/plot/_c{SUFFIX}": extension()}
    assert smoke(files).status == 1
    assert smoke(files, metadata="Provides-Extra: plot\nRequires-Dist: six; extra == 'plot'\n").status == 0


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


@pytest.mark.parametrize(
    ("files", "config", "extra"),
    [
        ({"demo/inner/__init__.py": "import six", f"demo/inner/_c{SUFFIX}": None}, "", "test"),
        ({"demo/cli.py": "import six"}, 'smoke.imports = ["demo.cli"]', "plot"),
        (
            {"demo/cli.py": "import six", "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nx = demo.cli:f"},
            "",
            "plot",
        ),
    ],
)
def test_an_extra_excuses_neither_what_was_asked_for_nor_a_test_dependency(files, config, extra):
    files = {name: data or extension() for name, data in files.items()}
    assert smoke(files, config, metadata=f"Requires-Dist: six; extra == '{extra}'\n").status == 1


@pytest.mark.parametrize(("places", "errors"), [(["/lib"], {"smoke-hidden-failure"}), (["/lib", ""], set())])
def test_a_package_that_looks_for_its_library_in_the_wrong_place(places, errors):
    package = f"import contextlib, ctypes\nfor place in {places}:\n    with contextlib.suppress(OSError): ctypes.CDLL(__path__[0] + place + '/libcore.so')"
    assert smoke({"demo/__init__.py": package, "demo/libcore.so": compile_c()}).errors == errors


def test_the_probes_own_imports_hide_nothing():
    assert smoke({"demo/__init__.py": "import importlib; importlib.util.find_spec('x')"}).errors == {"smoke-import"}


def test_a_package_that_is_named_like_a_test_is_still_imported():
    assert check("smoke", make_wheel({"ab_test/__init__.py": "1 / 0"}, name="ab_test")).status == 1


def test_a_destructor_that_aborts():
    data = extension(extra="__attribute__((destructor)) static void f(void) { abort(); }")
    assert "at exit" in smoke({C: data}).says("smoke-crash")


def test_an_extension_that_its_package_loads_under_another_name():
    package = "import sys; sys.path.insert(0, __path__[0]); import _c"
    once = extension(extra="static int calls;", init="if (calls++) return NULL")
    assert smoke({"demo/__init__.py": package, C: once}).status == 0


def test_only_a_second_package_may_need_an_extra():
    extra = "Requires-Dist: six; extra == 'all'\n"
    assert smoke({"adapter/__init__.py": "import six"}, metadata=extra).status == 0
    assert smoke({"demo/__init__.py": "import six"}, metadata=extra).status == 1
