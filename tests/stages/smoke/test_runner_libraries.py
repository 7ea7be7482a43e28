"""What the runner's LD_LIBRARY_PATH and LD_PRELOAD supply to the smoke and test stages."""

import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import SUFFIX, check, compile_c, extension, make_wheel, project, write
from support.wheels import tagged

from wheel_check.config.schema import Allow
from wheel_check.formats.wheel import read_wheel
from wheel_check.host.pythons import find_python
from wheel_check.host.system_libraries import system_copies
from wheel_check.host.venv import Environment
from wheel_check.stages.common.runner_libraries import RunnerLibraries

pytestmark = pytest.mark.usefixtures("offline")
RULE = "link-runner-library"
LAZY = "import ctypes\ndef answer(): return ctypes.CDLL('libhelp.so.1').answer()\n"


@pytest.fixture
def runner_folder(tmp_path_factory, monkeypatch):
    """A folder on LD_LIBRARY_PATH that has libhelp.so.1."""
    folder = tmp_path_factory.mktemp("prefix") / "lib"
    write({folder / "libhelp.so.1": compile_c(soname="libhelp.so.1")})
    (folder / "libloop.so").symlink_to("libloop.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/absent::{folder}/libloop.so:{folder}")
    return folder


class Installed:
    """A wheel's files in an environment, with the variables that it would get."""

    def __init__(self, files=None, *, host=None, excluded=(), waivers=(), python=None):
        files = files or {"demo/__init__.py": LAZY}
        environment = Environment(Path("env").absolute(), python or find_python(None), [])
        write({environment.site_packages / name: data for name, data in files.items()})
        write({environment.host_packages / name: data for name, data in (host or {}).items()})
        self.libraries = RunnerLibraries(read_wheel(make_wheel(files)), environment, excluded, waivers)
        self.variables = self.libraries.variables(Path("links").absolute())

    def can_load(self, name):
        command = [sys.executable, "-S", "-c", f"import ctypes; ctypes.CDLL({name!r})"]
        return subprocess.run(command, env=self.variables, capture_output=True).returncode == 0

    def findings(self, output="", has_failed=False):
        return [(each.severity, each.where) for each in self.libraries.findings(output, has_failed=has_failed)]


def test_a_library_that_only_the_tests_open_is_withheld_and_named(runner_folder):
    project({"tests/test_a.py": "import demo\ndef test_answer(): assert demo.answer() == 42"})
    wheel = make_wheel({"demo/__init__.py": LAZY}, folder=runner_folder.parent)
    result = check("test", wheel)
    assert result.tests["test_answer"] == "failed"
    assert f"libhelp.so.1 comes from the runner's LD_LIBRARY_PATH ({runner_folder}/libhelp.so.1)" in result.says(RULE)
    assert 'match = "libhelp.so.1"' in result.says(RULE)
    waiver = '[[allow]]\nrule = "smoke-host-library"\nmatch = "libhelp.so.1"\nreason = "users install it"'
    allowed = check("test", wheel, config=waiver)
    assert allowed.status == 0
    assert "was let through because of the waiver of smoke-host-library" in allowed.says(RULE)


def test_a_preloaded_library_does_not_supply_a_symbol():
    write({"libshim.so": compile_c(soname="libshim.so")})
    wheel = make_wheel({f"demo/_c{SUFFIX}": extension(extra="int answer(void);", init="answer()")})
    result = check("smoke", wheel, env={"LD_PRELOAD": str(Path("libshim.so").absolute())})
    assert result.errors == {"smoke-undefined-symbol"}
    assert "libshim.so comes from the runner's LD_PRELOAD" in result.says(RULE)


def test_the_driver_and_what_it_needs_stay_but_its_neighbours_go(runner_folder):
    part = compile_c(soname="libpart.so")
    driver = compile_c('const char* plugin = "libplugin.so.2";', soname="libcuda.so.1", against=[part])
    write({runner_folder / "libcuda.so.1": driver, runner_folder / "libpart.so": part})
    write({runner_folder / "libplugin.so.2": compile_c(), runner_folder.parent / "share/data": "x"})
    installed = Installed()
    assert installed.can_load("libcuda.so.1")
    assert installed.can_load("libplugin.so.2")
    assert not installed.can_load("libhelp.so.1")
    assert Path(installed.variables["LD_LIBRARY_PATH"], "../share/data").read_text() == "x"


def test_a_folder_with_only_the_driver_is_kept_as_it_is(stand_in_cuda, stand_in_runtimes):
    installed = Installed()
    assert installed.variables["LD_LIBRARY_PATH"] == str(stand_in_runtimes["cuda"])
    assert installed.findings(has_failed=True) == []


def test_host_packages_keep_what_they_link_to_or_name(runner_folder):
    names = ["liblinked.so", "libopened.so.3", "libfound.so", "libcudart.so.99", "libnvrtc.so.99"]
    write({runner_folder / name: compile_c(soname=name) for name in names})
    host = {
        "base/__init__.py": "CDLL(f'libopened.so.{major}'); find_library('found')",
        "base/_c.so": compile_c(against=[compile_c(soname="liblinked.so"), compile_c(soname="libcudart.so.99")]),
    }
    installed = Installed(host=host)
    assert [name for name in [*names, "libhelp.so.1"] if not installed.can_load(name)] == ["libhelp.so.1"]


def test_without_a_host_package_the_cuda_toolkit_is_withheld(runner_folder):
    driver = compile_c('const char* name = "libcudart.so.99";')
    write({runner_folder / "libcudart.so.99": compile_c(), runner_folder / "libcuda.so.1": driver})
    assert not Installed().can_load("libcudart.so.99")


def test_python_keeps_the_libraries_of_its_standard_modules(runner_folder):
    ssl = compile_c(soname="libownssl.so.3")
    write({runner_folder / "libownssl.so.3": ssl, "lib-dynload/_ssl.so": compile_c(against=[ssl])})
    python = replace(find_python(None), path=[str(Path("lib-dynload").absolute())])
    installed = Installed({"demo/__init__.py": "CDLL('libownssl.so.3')"}, python=python)
    assert installed.can_load("libownssl.so.3")
    assert not installed.can_load("libhelp.so.1")
    assert installed.findings() == [("warning", "libownssl.so.3")]


def test_the_folder_of_a_shared_python_is_kept_as_it_is(monkeypatch):
    folder = write({"libpython3.so": compile_c(), "libpython3.99.so.1.0": compile_c()}, "python/lib")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    assert Installed().variables["LD_LIBRARY_PATH"] == str(folder)


def test_only_a_preload_that_intercepts_the_driver_stays(monkeypatch, tmp_path):
    write({"libvgpu.so": compile_c("int cuInit(unsigned f) { return 0; }"), "liballocator.so": compile_c()})
    monkeypatch.setenv("LD_PRELOAD", f"{tmp_path}/liballocator.so {tmp_path}/libvgpu.so")
    installed = Installed({"demo/__init__.py": ""})
    assert installed.variables["LD_PRELOAD"] == f"{tmp_path}/libvgpu.so"
    assert installed.findings() == []
    assert installed.findings("AssertionError", has_failed=True) == [("note", "LD_PRELOAD")]


@pytest.mark.parametrize(
    ("settings", "is_allowed"),
    [
        ({}, False),
        ({"excluded": ["libhelp.so*"]}, True),
        ({"excluded": ["libother.so*"]}, False),
        ({"waivers": [Allow("smoke-host-library", "why", where="demo")]}, True),
        ({"waivers": [Allow("smoke-host-library", "why", where="other")]}, False),
        ({"waivers": [Allow("smoke-host-library", "why", match="libother")]}, False),
        ({"waivers": [Allow("link-missing-library", "why")]}, False),  # no binary links to it
    ],
)
def test_a_library_that_the_wheel_names_is_reported_whether_or_not_it_is_allowed(runner_folder, settings, is_allowed):
    installed = Installed(**settings)
    assert installed.can_load("libhelp.so.1") == is_allowed
    assert installed.findings() == [("note" if is_allowed else "warning", "libhelp.so.1")]


def test_a_library_that_the_environment_has_too_is_not_reported(runner_folder):
    installed = Installed({"demo/__init__.py": LAZY, "demo/libhelp.so.1": compile_c()}, excluded=["libhelp*"])
    assert not installed.can_load("libhelp.so.1")
    assert installed.findings() == []


@pytest.mark.skipif(not system_copies("libgmp.so.10"), reason="needs the system's libgmp, which gcc brings")
@pytest.mark.parametrize(
    ("caller", "config", "severity"),
    [
        ("", "", "error"),
        ("import demo\ntry: demo.used()\nexcept OSError: pass", "", "warning"),
        ("", 'repair.exclude = ["libgmp.so*"]', "warning"),
    ],
)
def test_a_system_library_that_the_wheel_opens_only_in_the_tests_is_named(caller, config, severity):
    code = "import ctypes\n" + "".join(
        f"def {name}(): return ctypes.CDLL('{library}')\n"
        for name, library in {"used": "libgmp.so.10", "on_the_list": "libm.so.6", "unused": "libmpfr.so.6"}.items()
    )
    project({"tests/test_a.py": "import demo\ndef test_a(): assert demo.used() and demo.on_the_list()"})
    files = {"demo/__init__.py": code, "demo/caller.py": caller}
    result = check("test", make_wheel(files, tag=tagged("manylinux_2_17", "py3-none"), folder="d"), config=config)
    assert [(each["rule"], each["where"], each["severity"]) for each in result.report["findings"]] == [
        ("test-host-library", "demo/__init__.py", severity)
    ]
    assert "libgmp.so.10" in result.says("test-host-library")
