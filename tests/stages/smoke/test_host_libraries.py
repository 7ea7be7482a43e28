"""Libraries that come from this machine."""

import pytest
from support import compile_c, extension, make_wheel, write
from support.smoke import C, smoke

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.parametrize("way", ["needed", "ctypes", "dlopen"])
def test_a_library_from_the_host(tmp_path, way):
    write({"lib/libfoo.so.1": (foo := compile_c(soname="libfoo.so.1"))})
    files = {
        "needed": lambda: {C: extension(f"-Wl,-rpath,{tmp_path}/lib", against=[foo])},
        "ctypes": lambda: {"demo/__init__.py": f"import ctypes; ctypes.cdll.LoadLibrary('{tmp_path}/lib/libfoo.so.1')"},
        "dlopen": lambda: {
            C: extension(
                f"-Wl,--enable-new-dtags,-rpath,{tmp_path}/lib",
                extra="#include <dlfcn.h>",
                init='if (!dlopen("libfoo.so.1", RTLD_NOW)) return NULL',
            )
        },
    }[way]()
    result = smoke(files)
    assert result.errors == {"smoke-host-library"}
    assert f"{tmp_path}/lib/libfoo.so.1" in result.says("smoke-host-library")


def test_a_host_library_that_the_import_can_do_without_is_a_warning(tmp_path):
    write({"lib/libfoo.so.1": compile_c(soname="libfoo.so.1")})
    files = {
        C: extension(
            f"-Wl,--enable-new-dtags,-rpath,{tmp_path}/lib",
            extra="#include <dlfcn.h>",
            init='dlopen("libfoo.so.1", RTLD_NOW)',
        )
    }
    result = smoke(files)
    assert result.status == 0
    assert result.rules("warning") == {"smoke-optional-library"}


def test_libraries_of_dependencies_and_of_python_are_not_the_wheels(tmp_path, local_wheels):
    write({"lib/libtheirs.so": compile_c(soname="libtheirs.so")})
    shared = compile_c(soname="libshared.so")
    package = f"import ctypes; ctypes.CDLL('{tmp_path}/lib/libtheirs.so')"
    make_wheel({"provider/__init__.py": package, "provider/libshared.so": shared}, name="provider", folder=local_wheels)
    data = extension("-Wl,-rpath,$ORIGIN/../provider", against=[shared], init='PyImport_ImportModule("ssl")')
    files = {"demo/__init__.py": "import provider, sqlite3", C: data}
    result = smoke(files, metadata="Requires-Dist: provider\n")
    assert result.report["findings"] == []


def test_a_host_library_of_a_module_that_the_main_import_does_not_reach_is_a_warning(tmp_path):
    write({"lib/libfoo.so.1": compile_c(soname="libfoo.so.1")})
    result = smoke({"demo/backend.py": f"import ctypes; ctypes.CDLL('{tmp_path}/lib/libfoo.so.1')"})
    assert result.status == 0
    assert result.rules("warning") == {"smoke-optional-library"}
