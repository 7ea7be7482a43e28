import pytest
from support import audit, compile_c, extension, make_wheel
from support.binaries import C, library


def test_a_library_that_only_this_machine_has(tmp_path):
    (tmp_path / "libfoo.so.1").write_bytes(library("libfoo.so.1"))
    result = audit(make_wheel({C: extension(f"-Wl,-rpath,{tmp_path}", against=[library("libfoo.so.1")])}))
    assert f"{C} it needs libfoo.so.1" in result.says("link-missing-library")
    assert str(tmp_path) in result.says("link-build-path")


@pytest.mark.parametrize(
    ("flags", "errors"),
    [
        (["-Wl,--disable-new-dtags,-rpath,$ORIGIN/../demo.libs"], set()),
        (["-Wl,--disable-new-dtags,-rpath,${ORIGIN}/../demo.libs"], set()),
        (["-Wl,--enable-new-dtags,-rpath,$ORIGIN/../demo.libs"], {"link-unreachable-library"}),  # not inherited
        (["-Wl,-rpath,$ORIGIN"], {"link-unreachable-library"}),
        ([], {"link-unreachable-library"}),
    ],
)
def test_the_loaders_search(flags, errors):
    inner = library("libinner.so")
    outer = library("libouter.so", against=[inner])
    files = {C: extension(*flags, against=[outer]), "demo.libs/libouter.so": outer, "demo.libs/libinner.so": inner}
    assert audit(make_wheel(files)).errors == errors


def test_a_library_that_python_code_preloads_is_a_warning():
    files = {C: extension(against=[library("libfoo.so")]), "demo/lib/libfoo.so": library("libfoo.so")}
    result = audit(make_wheel(files | {"demo/__init__.py": "import ctypes; ctypes.CDLL('lib/libfoo.so')"}))
    assert result.status == 0
    assert result.rules("warning") == {"link-load-order"}


@pytest.mark.parametrize(
    ("needed", "flags", "requires", "is_supplied"),
    [
        ("libcuda.so.1", [], "six", True),
        ("libtorch_cpu.so", [], "torch", True),
        ("libtorch_cpu.so", [], "numpy", False),
        ("libcudart.so.13", [], "nvidia-cuda-runtime", True),
        ("libcudart-0123abcd.so.13", [], "torch", False),
        ("libtbb.so.12", [], "tbb", True),
        ("libfoo.so", ["-Wl,-rpath,$ORIGIN/../provider/lib"], "provider", True),
        ("libfoo.so", ["-Wl,-rpath,$ORIGIN/../provider/lib"], "numpy", False),
        ("libfoo.so", ["-Wl,-rpath,$ORIGIN"], "demo-data", False),
    ],
)
def test_libraries_from_dependencies(needed, flags, requires, is_supplied):
    wheel = make_wheel(
        {"demo/__init__.py": "", C: extension(*flags, against=[library(needed)])},
        metadata=f"Requires-Dist: {requires}\n",
    )
    assert audit(wheel).errors == (set() if is_supplied else {"link-missing-library"})


@pytest.mark.parametrize(
    "name", ["libcuda-1a2b3c4d.so.580.1", "libtorch_cpu-1a2b3c4d.so", "libpython3.11.so.1.0", "libc10.1a2b3c4d.so"]
)
def test_bundled_runtimes(name):
    assert name in audit(make_wheel({f"demo.libs/{name}": library(name)})).says("link-bundled-runtime")
    assert audit(make_wheel({"demo.libs/libcudart.so.13": library("libcudart.so.13")})).status == 0


def test_a_need_for_libpython():
    assert audit(make_wheel({C: extension(against=[library("libpython3.11.so.1.0")])})).errors == {"link-libpython"}


def test_a_library_of_a_package_that_users_supply():
    wheel = make_wheel({C: extension(against=[library("libtorch_cpu.so")])})
    assert audit(wheel).errors == {"link-missing-library"}
    assert audit(wheel, config='environment.user-supplied = ["torch"]').errors == set()


def test_many_warnings_of_one_rule_are_one_finding():
    files = {f"demo/lib{number}.so": compile_c("int x;", "-Wl,-rpath,/build/lib:/usr/local/lib") for number in range(5)}
    (finding,) = audit(make_wheel(files)).report["findings"]
    assert finding["message"] == "its search path has /build/lib (and 4 more)"
    assert "demo/lib4.so" in finding["detail"]
