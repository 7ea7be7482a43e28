"""Binaries whose symbols come from a package that only an extra brings."""

import pytest
from support import SUFFIX, compile_c, extension, make_wheel
from support.smoke import C, smoke, wheres

EXTRA = "Requires-Dist: provider; extra == 'viz'\n"
SOUND, GLOBAL, FAULTY = (f"demo/viz/{name}{SUFFIX}" for name in ("_sound", "_global", "_faulty"))


def calling(symbol, name, *flags, **options):
    return extension(*flags, name=name, extra=f"void {symbol}(void); void use(void) {{ {symbol}(); }}", **options)


@pytest.fixture
def files(local_wheels):
    theirs = compile_c(soname="libtheirs.so")
    loader = "import ctypes; ctypes.CDLL(__path__[0] + '/libtheirs.so', ctypes.RTLD_GLOBAL)"
    make_wheel({"provider/__init__.py": loader, "provider/libtheirs.so": theirs}, name="provider", folder=local_wheels)
    return {
        "demo/viz/__init__.py": "import provider, ctypes; ctypes.CDLL(__path__[0] + '/libplugin.so')",
        "demo/viz/libplugin.so": compile_c("", against=[theirs]),
        SOUND: calling("answer", "_sound", against=[theirs]),
        GLOBAL: calling("answer", "_global"),
        FAULTY: calling("nowhere", "_faulty", against=[theirs]),
    }


def test_the_extra_is_installed_to_check_the_binaries_behind_it(files):
    result = smoke(files, metadata=EXTRA)
    assert wheres(result) == {FAULTY: "smoke-undefined-symbol"}
    assert "nowhere" in result.says("smoke-undefined-symbol")
    del files[FAULTY]
    sound = smoke(files, metadata=EXTRA)
    assert (wheres(sound), wheres(sound, "warning")) == ({}, {})
    assert sound.report["environments"]["smoke-extras"] == ["provider==1.0"]


def test_an_extra_that_cannot_be_installed_is_a_warning(files):
    result = smoke({name: files[name] for name in ("demo/viz/__init__.py", FAULTY)}, metadata=EXTRA.replace(";", ">9;"))
    assert wheres(result, "warning") == {FAULTY: "smoke-extra-unchecked"}


def test_a_binary_outside_the_package_that_needs_the_extra(files):
    theirs = compile_c(soname="libtheirs.so")
    by_path, by_import = f"demo/_by_path{SUFFIX}", f"demo/_by_import{SUFFIX}"
    faulty = calling("nowhere", "_by_path", "-Wl,-rpath,$ORIGIN/../provider", against=[theirs])
    result = smoke({by_path: faulty}, metadata=EXTRA)
    assert wheres(result) == {by_path: "smoke-undefined-symbol"}
    sound = {
        "demo/plot.py": "import provider\nfrom . import _by_import",
        by_import: calling("answer", "_by_import", against=[theirs]),
    }
    assert smoke(sound, metadata=EXTRA).status == 0


def test_no_extra_excuses_a_binary_of_the_main_import(files):
    data = calling("answer", "_c", "-Wl,-rpath,$ORIGIN/../provider", against=[compile_c(soname="libtheirs.so")])
    result = smoke({"demo/__init__.py": "from . import _c", C: data}, metadata=EXTRA)
    assert wheres(result) == {C: "link-missing-library"}
