"""Smoke at the lowest and the newest version of a dependency, with small stand-ins for NumPy and torch."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import SUFFIX, check, compile_c, extension, make_wheel, write

from wheel_check.formats.wheel import read_wheel
from wheel_check.host.installed_files import InstalledPackage
from wheel_check.stages.smoke.compiled_against import compiled_against

C = f"demo/_c{SUFFIX}"
IMPORT_ARRAY = (
    'PyObject* m = PyImport_ImportModule("numpy"); if (!m || !PyObject_GetAttrString(m, "_ARRAY_API")) return 0'
)


@pytest.fixture
def numpys(local_wheels):
    """Only versions 2 and 3 have the C API. Version 0.5 has no wheel for this Python."""
    make_wheel(name="numpy", version="0.5", tag="cp27-none-any", folder=local_wheels)
    for version, code in {"1.0": "", "2.0": "_ARRAY_API = 1", "3.0": "_ARRAY_API = 1", "4.0": ""}.items():
        make_wheel({"numpy/__init__.py": code}, name="numpy", version=version, folder=local_wheels)
    return local_wheels


def smoke(*requirements, config=""):
    metadata = "".join(f"Requires-Dist: {line}\n" for line in requirements)
    return check("smoke", make_wheel({C: extension(init=IMPORT_ARRAY)}, metadata=metadata), config=config)


def test_both_ends_of_a_range_that_is_too_wide_fail(numpys):
    result = smoke("numpy", config='environment.constraints = ["numpy==3.0"]')
    assert result.errors == {"smoke-dependency-bound"}
    assert "it fails with numpy 1.0, the lowest" in result.says("smoke-dependency-bound")
    assert "it fails with numpy 4.0, which a plain `pip install` picks" in result.says("smoke-dependency-bound")


def test_a_true_range_passes_and_is_recorded(numpys):
    make_wheel(name="other", metadata="Requires-Dist: numpy>=2\n", folder=numpys)  # it raises the real lower bound
    result = smoke("numpy<4", "other")
    assert result.report["findings"] == []
    assert result.report["environments"] == {
        "smoke": ["numpy==3.0", "other==1.0"],
        "smoke-lowest": ["numpy==2.0", "other==1.0"],
    }
    assert "also with numpy 2.0" in result.text
    make_wheel(name="numpy", version="3.5", folder=numpys)
    replay = check("smoke", next(Path().glob("demo-*.whl")), "--replay", ".wheel-check/default", "--out", "again")
    assert replay.report["environments"] == result.report["environments"]


@pytest.mark.parametrize(
    ("code", "severity"),
    [
        ("try: from . import _c\nexcept ImportError: pass", "error"),
        ("if NEW: from . import _c", "warning"),
        ("def f():\n    try: from . import _c\n    except ImportError: return None", "warning"),
    ],
)
def test_a_private_module_for_newer_versions_only_warns(numpys, code, severity):
    files = {
        "demo/__init__.py": "",
        "demo/api.py": f"NEW = False\n{code}",
        f"demo/_base{SUFFIX}": extension(name="_base"),
        C: extension(init=IMPORT_ARRAY),
    }
    result = check("smoke", make_wheel(files, metadata="Requires-Dist: numpy<4\n"))
    assert result.rules(severity) == {"smoke-dependency-bound"}


def test_a_host_package_is_not_varied(offline):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "host"], check=True)
    with zipfile.ZipFile(make_wheel({"numpy/__init__.py": "_ARRAY_API = 1"}, name="numpy")) as archive:
        archive.extractall(next(Path("host").glob("lib/*/site-packages")))
    wheel = make_wheel({C: extension(init=IMPORT_ARRAY)}, metadata="Requires-Dist: numpy\n")
    result = check("smoke", wheel, "--python", "host/bin/python", config='environment.host-packages = ["numpy"]')
    assert result.status == 0
    assert "only the host's numpy was tried" in result.says("smoke-bound-unchecked")


def test_the_check_can_be_turned_off(numpys):
    result = smoke("numpy<4", config="smoke.check-bounds = false")
    assert result.report["findings"] == []
    assert list(result.report["environments"]) == ["smoke"]


@pytest.mark.parametrize("files", [{"numpy/__init__.py": "raise OSError('old')"}, None], ids=["import", "install"])
def test_a_bound_that_cannot_be_had_is_a_note(numpys, files):
    make_wheel(
        files, name="numpy", version="0.9", folder=numpys, after={} if files else {"numpy-0.9.dist-info/WHEEL": None}
    )
    result = smoke("numpy<4")
    assert result.status == 0
    assert "not tried with the lowest numpy" in result.says("smoke-bound-unchecked")


def test_a_stable_abi_torch_is_tried_at_its_lowest_and_the_run_keeps_its_own(local_wheels):
    new = compile_c("int aoti_torch_new(void) { return 0; }", soname="libtorch_cpu.so")
    for version, library in {"2.9.0": compile_c(soname="libtorch_cpu.so"), "2.10.0": new}.items():
        files = {"torch/__init__.py": "", "torch/lib/libtorch_cpu.so": library}
        make_wheel(files, name="torch", version=version, folder=local_wheels)
    data = extension(
        "-Wl,-rpath,$ORIGIN/../torch/lib", extra="int aoti_torch_new(void);", init="aoti_torch_new()", against=[new]
    )
    result = check("smoke", make_wheel({C: data}, metadata="Requires-Dist: torch>=2.9\n"), "--out", "run")
    assert "torch 2.9.0" in result.says("smoke-dependency-bound")
    assert "aoti_torch_new" in result.says("smoke-dependency-bound")
    assert result.report["torch"] == "2.10.0"
    pins = [line for line in Path("run/constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert pins == ["torch==2.10.0"]


def test_which_dependencies_count_as_compiled_against():
    libraries = [compile_c(soname=name) for name in ("libarrow.so.19", "libcudart.so.13", "libtorch_cpu.so")]
    extra = 'void _ZN2at6Tensor4sizeEv(void); const char* names[] = {"__pyx_capi__", "scipy.cython_blas"};'
    data = extension(extra=extra, init="_ZN2at6Tensor4sizeEv()", against=libraries)
    Path("demo").mkdir()
    Path(C).write_bytes(data)
    files = {
        "pyarrow": ["pyarrow/libarrow.so.19"],
        "scipy": ["scipy/cython_blas.pxd", f"scipy/cython_blas{SUFFIX}"],
        "lxml": ["lxml/etree.pxd", f"lxml/etree{SUFFIX}"],
        "nvidia-cuda-runtime": ["nvidia/lib/libcudart.so.13"],
        "torch": ["torch/lib/libtorch_cpu.so"],
        "numpy": ["numpy/__init__.py"],
    }
    packages = [InstalledPackage(name, dict.fromkeys(paths, ""), False) for name, paths in files.items()]
    assert compiled_against(read_wheel(make_wheel({C: data})), Path(), packages) == ["pyarrow", "scipy"]


@pytest.mark.slow
def test_a_numpy_that_another_dependency_brings_is_tried_at_its_newest(numpys):
    make_wheel(name="other", metadata="Requires-Dist: numpy\n", folder=numpys)
    pinned = 'environment.constraints = ["numpy==3.0"]'
    result = smoke("other", config=pinned)
    assert "it fails with numpy 4.0" in result.says("smoke-dependency-bound")
    assert "smoke-lowest" not in result.report["environments"]
    assert smoke(config=f'{pinned}\nenvironment.user-supplied = ["numpy"]').status == 0


def test_what_works_in_the_main_environment_only_in_its_own_way_is_no_fault_of_a_bound(numpys):
    core, theirs = compile_c(soname="libcore.so"), compile_c(soname="libtheirs.so")
    make_wheel({"provider/libtheirs.so": theirs}, name="provider", folder=numpys)
    files = {
        "demo/__init__.py": "",
        "demo/backend.py": "import ctypes, demo\nctypes.CDLL(demo.__path__[0] + '/lib/libcore.so')\nfrom . import _c",
        "demo/lib/libcore.so": core,
        C: extension(init=IMPORT_ARRAY, against=[core]),
        f"demo/_viz{SUFFIX}": extension("-Wl,-rpath,$ORIGIN/../provider", name="_viz", against=[theirs]),
    }
    metadata = "Requires-Dist: numpy>=2,<4\nRequires-Dist: provider; extra == 'viz'\n"
    result = check("smoke", make_wheel(files, metadata=metadata))
    assert (result.status, result.rules("warning")) == (0, set())
    assert "also with numpy 2.0" in result.text


@pytest.mark.parametrize(
    ("member", "source", "expected"),
    [
        (C, 'char* t[] = {"numpy", "%s size changed, may indicate binary incompatibility"}; PyInit__c() {}', ["numpy"]),
        ("demo/libbind.so", 'char* name = "_ARRAY_API"; f() { PyImport_ImportModule("numpy"); }', ["numpy"]),
        ("demo/libplain.so", 'char* name = "GL_VERTEX_ARRAY_API";', []),
    ],
    ids=["cython-types", "shared-bindings", "no-python"],
)
def test_other_uses_of_numpy(member, source, expected):
    write({member: compile_c(source, "-w", "-std=gnu89")})
    wheel = read_wheel(make_wheel({member: Path(member).read_bytes()}))
    assert compiled_against(wheel, Path(), [InstalledPackage("numpy", {}, False)]) == expected


@pytest.mark.slow
def test_a_command_runs_in_the_environment_of_the_bound(numpys):
    write({"smoke.py": "import subprocess, sys; subprocess.run([sys.prefix + '/bin/demo'], check=True)"})
    files = {
        "demo/__init__.py": "import numpy\ndef main(): return not numpy.__doc__",
        "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main",
        C: extension(init=IMPORT_ARRAY),
    }
    make_wheel({"numpy/__init__.py": "'new'; _ARRAY_API = 1"}, name="numpy", version="3.5", folder=numpys)
    wheel = make_wheel(files, metadata="Requires-Dist: numpy>=3,<4\n")
    result = check("smoke", wheel, config='smoke.script = "smoke.py"')
    assert result.errors == {"smoke-dependency-bound"}
    assert "numpy 3.0" in result.says("smoke-dependency-bound")
