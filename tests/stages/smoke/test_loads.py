"""Loading the libraries that are not extension modules."""

import pytest
from support import SUFFIX, compile_c, extension, make_wheel
from support.smoke import C, smoke, wheres

pytestmark = pytest.mark.usefixtures("offline")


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


def test_the_audits_waiver_for_an_optional_backend_holds():
    files = {"demo/librocm.so": compile_c(against=[compile_c(soname="libabsent.so")])}
    assert smoke(files).errors == {"link-missing-library"}
    assert (
        smoke(files, '[[allow]]\nrule = "link-missing-library"\nwhere = "demo/librocm.so"\nreason = "AMD"').status == 0
    )


@pytest.mark.parametrize(("places", "errors"), [(["/lib"], {"smoke-hidden-failure"}), (["/lib", ""], set())])
def test_a_package_that_looks_for_its_library_in_the_wrong_place(places, errors):
    package = f"import contextlib, ctypes\nfor place in {places}:\n    with contextlib.suppress(OSError): ctypes.CDLL(__path__[0] + place + '/libcore.so')"
    assert smoke({"demo/__init__.py": package, "demo/libcore.so": compile_c()}).errors == errors


def test_a_destructor_that_aborts():
    data = extension(extra="__attribute__((destructor)) static void f(void) { abort(); }")
    assert "at exit" in smoke({C: data}).says("smoke-crash")


def test_a_library_that_the_loader_refuses():
    result = smoke({"demo/libno.so": compile_c("", "-Wl,-z,nodlopen"), "demo/libyes.so": compile_c()})
    assert wheres(result) == {"demo/libno.so": "smoke-load"}


def test_a_library_that_is_loaded_on_demand_after_its_dependencies(local_wheels):
    base = compile_c(soname="libbase.so")
    middle = compile_c(soname="libmiddle.so", against=[base])
    files = {"provider/__init__.py": "", "provider/a/libbase.so": base, "provider/b/libmiddle.so": middle}
    make_wheel(files, name="provider", folder=local_wheels)
    files = {"demo/libtop.so": compile_c(against=[middle])}
    loader = {"demo/load.py": "def load():\n    import provider\n    provider.load()"}
    sound = smoke(files | loader, metadata="Requires-Dist: provider\n")
    assert sound.status == 0
    assert wheres(sound, "note") == {"demo/libtop.so": "smoke-load-order"}
    nobody_loads_them = smoke(files, metadata="Requires-Dist: provider\n")
    assert wheres(nobody_loads_them) == {"demo/libtop.so": "link-missing-library"}


def test_a_broken_package_does_not_fail_the_checks_of_another(local_wheels):
    torch = """
        from types import SimpleNamespace as Names
        ops = Names(demo=Names())
        _C = Names(_dispatch_has_kernel_for_dispatch_key=lambda name, key: True)
    """
    make_wheel({"torch/__init__.py": torch}, name="torch", folder=local_wheels)
    package = """
        import ctypes, torch
        ctypes.CDLL(__path__[0] + "/libcore.so", 256)
        torch.ops.demo.add = torch.Names(overloads=lambda: ["default"])
    """
    files = {
        "demo/__init__.py": "1 / 0",
        "crashing/__init__.py": "import os; os.abort()",
        "sound/__init__.py": package,
        "sound/libcore.so": compile_c(),
        "sound/plugin.so": compile_c("int answer(void); int f(void) { return answer(); }"),
    }
    result = smoke(files, 'smoke.ops = ["demo::add", "demo::absent"]', metadata="Requires-Dist: torch\n")
    assert wheres(result) == {"demo": "smoke-import", "crashing": "smoke-crash", "demo::absent": "smoke-operator"}


def test_only_code_that_loads_a_library_excuses_a_missing_search_path(local_wheels):
    base, own = compile_c(soname="libbase.so"), compile_c(soname="libown.so")
    make_wheel({"provider/__init__.py": "", "provider/libbase.so": base}, name="provider", folder=local_wheels)
    files = {
        "demo/api.py": "import provider  # it has libbase.so\ndef f(): return CDLL('libfaulty.so')",
        "demo/libfaulty.so": compile_c("", against=[base]),
        "demo/load.py": "def f(): return [CDLL(f'lib{name}.so') for name in ('own', 'sound')]",
        "demo/libown.so": own,
        "demo/libsound.so": compile_c("", against=[own]),
    }
    assert wheres(smoke(files, metadata="Requires-Dist: provider\n")) == {"demo/libfaulty.so": "link-missing-library"}


def test_a_private_extension_may_need_the_module_that_imports_it():
    core = compile_c(soname="libcore.so")
    files = {
        "demo/backend.py": "import ctypes, demo\nctypes.CDLL(demo.__path__[0] + '/lib/libcore.so')\nfrom . import _c",
        "demo/lib/libcore.so": core,
        C: extension(against=[core]),
    }
    sound = smoke(files)
    assert (sound.status, wheres(sound, "warning")) == (0, {})
    assert wheres(smoke(files | {"demo/forgetful.py": "from . import _c"})) == {C: "link-missing-library"}


def test_what_is_named_like_a_library_or_a_module_must_be_one():
    files = {
        "demo/api.py": "def f():\n    from . import _hidden",
        f"demo/_hidden{SUFFIX}": compile_c(),
        f"demo/_renamed{SUFFIX}": extension(),
        f"demo/_operators{SUFFIX}": compile_c(),
        "demo/libtext.so": "libtext.so.1",
    }
    errors = {"demo._hidden": "smoke-import", "demo._renamed": "smoke-import", "demo/libtext.so": "elf-damaged"}
    assert wheres(smoke(files)) == errors


def test_a_module_for_newer_processors_may_not_load_here():
    names = ("_c_avx512", "_plain")
    illegal = "int raise(int); raise(4)"
    result = smoke({f"demo/{name}{SUFFIX}": extension(name=name, init=illegal) for name in names})
    assert (list(wheres(result)), list(wheres(result, "warning"))) == (["demo._plain"], ["demo._c_avx512"])
