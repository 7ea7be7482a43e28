"""Undefined symbols, however they are hidden."""

import pytest
from support import SUFFIX, compile_c, extension, make_wheel, write
from support.smoke import C, smoke, wheres

pytestmark = pytest.mark.usefixtures("offline")
UNDEFINED = {"extra": "void _ZN3foo3barEi(int);", "init": 'if (getenv("NEVER")) _ZN3foo3barEi(1)'}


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


def calling(*symbols, name="_c", flags=(), **options):
    """An extension module that calls these functions, but not during its import."""
    source = "".join(f"void {symbol}(void); void use_{symbol}(void) {{ {symbol}(); }}\n" for symbol in symbols)
    return extension("-Wl,-z,lazy", *flags, name=name, extra=source, **options)


def test_what_is_loaded_before_the_package_does_not_count(tmp_path):
    """LD_PRELOAD stands in for an interpreter that links a library, as Debian's does libz."""
    write({"libextra.so": compile_c()})
    library = compile_c(soname="libown.so")
    files = {
        C: calling("answer"),
        f"demo/_named{SUFFIX}": calling("answer", name="_named", flags=["-Wl,-rpath,$ORIGIN"], against=[library]),
        f"demo/_libm{SUFFIX}": extension(name="_libm", extra="double f(double x) { return cbrt(x); }"),
        "demo/libown.so": library,
    }
    config, env = 'repair.exclude = ["libextra*"]', {"LD_PRELOAD": str(tmp_path / "libextra.so")}
    result = smoke(files, config, env=env)
    assert wheres(result) == {C: "smoke-undefined-symbol"}
    assert "happens to come from libextra.so" in result.says("smoke-undefined-symbol")
    files["demo/__init__.py"] = "import ctypes; ctypes.CDLL(__path__[0] + '/libown.so', 256)"
    assert smoke(files, config, env=env).status == 0


def test_each_symbol_of_a_lazily_opened_plugin_is_checked():
    source = "void answer(void), second(void), third(void); void f(void) { answer(); second(); third(); }"
    package = """
        import ctypes
        ctypes.CDLL(__path__[0] + "/libcore.so", ctypes.RTLD_GLOBAL)
        ctypes.CDLL(None).dlopen((__path__[0] + "/plugin.so").encode(), 1)
    """
    plugin = compile_c(source, "-Wl,-z,lazy")
    result = smoke({"demo/__init__.py": package, "demo/libcore.so": compile_c(), "demo/plugin.so": plugin})
    assert [f["message"] for f in result.report["findings"]] == ["it has undefined symbols: second, third"]


def test_a_missing_extra_hides_no_symbol():
    loader = "import ctypes, six\nctypes.CDLL(__path__[0] + '/libcore.so', ctypes.RTLD_GLOBAL)"
    files = {
        "demo/viz/__init__.py": loader,
        "demo/viz/libcore.so": compile_c(),
        f"demo/viz/_c{SUFFIX}": calling("nowhere", "PyNo_SuchFunction"),
        f"demo/viz/_sound{SUFFIX}": calling("answer", name="_sound"),
    }
    result = smoke(files, metadata="Requires-Dist: six; extra == 'viz'\n")
    assert wheres(result) == {f"demo/viz/_c{SUFFIX}": "smoke-undefined-symbol"}
    assert "PyNo_SuchFunction, nowhere" in result.says("smoke-undefined-symbol")


def test_symbols_that_users_will_have(local_wheels):
    opening = "import ctypes; ctypes.CDLL(None).dlopen((__path__[0] + '/libdeps.so').encode(), 258)"
    theirs = compile_c("void theirs(void) {}")
    make_wheel({"provider/__init__.py": opening, "provider/libdeps.so": theirs}, name="provider", folder=local_wheels)
    core = compile_c(soname="libcore.so")
    helper = compile_c("int answer(void); int help(void) { return answer(); }", soname="libhelper.so")
    files = {
        "demo/__init__.py": "import provider",
        C: calling("theirs"),
        f"demo/_both{SUFFIX}": extension("-Wl,-rpath,$ORIGIN", name="_both", against=[helper, core]),
        "demo/libhelper.so": helper,  # does not name libcore, but is always loaded with it
        "demo/libcore.so": core,
        "demo/libunused.so": compile_c("", "-Wl,-u,never_used"),
        "demo/libweak.so": compile_c("__attribute__((weak)) void maybe(void); void f(void) { maybe(); }"),
    }
    assert smoke(files, metadata="Requires-Dist: provider\n").report["findings"] == []
    forgetful = smoke(files | {"demo/__init__.py": ""}, metadata="Requires-Dist: provider\n")
    assert wheres(forgetful) == {C: "smoke-undefined-symbol"}


def test_only_what_the_package_loads_globally_counts(local_wheels):
    opening = "import ctypes; ctypes.CDLL(__path__[0] + '/libdeps.so', ctypes.RTLD_GLOBAL)\n"
    files = {"torch/__init__.py": opening, "torch/libdeps.so": compile_c("void theirs(void) {}")}
    make_wheel(files, name="torch", folder=local_wheels)
    files = {
        "demo/__init__.py": opening + "ctypes.CDLL(__path__[0] + '/libcore.so')",
        "demo/libdeps.so": compile_c(""),
        "demo/libcore.so": compile_c(),
        "demo/needs_core.so": compile_c("int answer(void); int f(void) { return answer(); }"),
        "demo/needs_torch.so": compile_c("void theirs(void); void f(void) { theirs(); }"),
    }
    config, metadata = 'smoke.script = "empty.py"', "Requires-Dist: torch\n"  # the script runs after torch's import
    write({"empty.py": ""})
    assert set(wheres(smoke(files, config, metadata=metadata))) == {"demo/needs_core.so", "demo/needs_torch.so"}
    files["demo/__init__.py"] += "; import torch"
    assert set(wheres(smoke(files, config, metadata=metadata))) == {"demo/needs_core.so"}


def test_a_plugin_gets_the_symbols_of_its_interface_from_another_program():
    plugin = compile_c("void vpi_printf(void); void start(void) { vpi_printf(); }")
    files = {
        "demo/config.py": "PLUGIN = 'libsound.so'",
        "demo/libsound.so": plugin,
        "demo/libfaulty.so": compile_c("void vpi_printf(void), gone(void); void start(void) { vpi_printf(); gone(); }"),
        "demo/api.py": "import ctypes\ndef f(): return ctypes.CDLL('libopened.so')",
        "demo/libopened.so": plugin,
    }
    result = smoke(files)
    assert wheres(result) == dict.fromkeys(["demo/libfaulty.so", "demo/libopened.so"], "smoke-undefined-symbol")
    assert "demo/libsound.so" in result.says("smoke-plugin")
