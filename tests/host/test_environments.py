import subprocess
import sys
from pathlib import Path

import pytest
from support import PURE_PROJECT, SUFFIX, check, compile_c, extension, make_wheel, project, write
from support.index import LOGIN

from wheel_check.util.process import tool

pytestmark = pytest.mark.usefixtures("offline")


def torch(folder, version, more=None, metadata=""):
    files = {"torch/__init__.py": f"__version__ = {version!r}"} | (more or {})
    return make_wheel(files, name="torch", version=version, folder=folder, metadata=metadata)


def needing_torch(requirement, config="", folder="."):
    pyproject = (
        PURE_PROJECT["pyproject.toml"].replace('["flit-core"]', '["flit-core", "torch"]')
        + f'    dependencies = ["{requirement}"]\n'
    )
    return project(
        PURE_PROJECT | {"pyproject.toml": pyproject, "demo/__init__.py": "import torch\nANSWER = 42"}, config, folder
    )


def test_one_torch_throughout_even_when_a_newer_one_appears(local_wheels):
    torch(local_wheels, "2.1+cpu"), torch(local_wheels, "3.0")
    needing_torch("torch<3")
    assert check("build").report["torch"] == "2.1+cpu"
    torch(local_wheels, "2.2")
    check("smoke")
    assert all("torch==2.1+cpu" in pins for pins in check("test").report["environments"].values())


def test_pips_own_set_up_is_enough(index, tmp_path, monkeypatch, wheelhouse):
    for version in ("1", "2"):
        make_wheel(name="helper", version=version, folder=index.packages)
    url = index.url.replace("//", "//{TWINE_USERNAME}:{TWINE_PASSWORD}@".format(**LOGIN))
    conf = f"[global]\nindex_url = {url}simple/\nfind-links =\n  {wheelhouse}\n  /absent\n[install]\nconstraint = {tmp_path}/limits.txt"
    write({"pip.conf": conf, "limits.txt": "helper<2"})
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", "/absent")
    monkeypatch.delenv("PIP_NO_INDEX")
    result = check("smoke", make_wheel(metadata="Requires-Dist: helper\n"))
    assert result.status == 0
    assert result.report["environments"]["smoke"] == ["helper==1"]
    assert not any(b"correct-horse" in file.read_bytes() for file in Path(".wheel-check").rglob("*.*"))


def test_whose_fault_a_failed_installation_is(index, monkeypatch):
    wheel = make_wheel(metadata="Requires-Dist: absent-package\n")
    assert check("smoke", wheel).status == 3  # offline, and the folder lacks it
    monkeypatch.delenv("PIP_NO_INDEX")
    assert check("smoke", wheel, env={"PIP_INDEX_URL": "http://127.0.0.1:1/simple/", "PIP_RETRIES": "0"}).status == 3
    url = index.url.replace("//", "//{TWINE_USERNAME}:{TWINE_PASSWORD}@".format(**LOGIN))
    assert check("smoke", wheel, env={"PIP_INDEX_URL": f"{url}simple/"}).status == 1


def test_a_dependency_on_the_project_itself_never_comes_from_the_index(local_wheels):
    make_wheel({"demo/__init__.py": "raise SystemExit('the published one')"}, version="9", folder=local_wheels)
    make_wheel(name="plugin", metadata="Requires-Dist: demo\n", folder=local_wheels)
    result = check("smoke", make_wheel(metadata="Requires-Dist: plugin\n"))
    assert result.status == 0
    assert result.report["environments"]["smoke"] == ["plugin==1.0"]


@pytest.fixture
def image(tmp_path_factory):
    """A runner with its own torch in a virtual environment, as GPU images have."""
    folder = tmp_path_factory.mktemp("image")
    wheels = [
        torch(
            folder,
            "2.5.0a0+nv",
            {
                "torch/lib/libextra.so": compile_c(soname="libextra.so"),
                "torch-2.5.0a0+nv.dist-info/top_level.txt": "torch/lib",
            },
            "Requires-Dist: six\nRequires-Dist: nvidia-dropped\n",
        ),
        make_wheel({"six.py": "HOST = True"}, name="six", version="0.1", folder=folder),
        make_wheel(name="unrelated", folder=folder),
    ]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "venv/bin/python",
        "install",
        "-q",
        "--no-deps",
        "--no-compile",
    ]
    subprocess.run([*pip, *wheels], check=True)
    return folder / "venv"


HOSTED = 'environment.host-packages = ["torch"]\n'


@pytest.mark.slow
def test_host_packages_bring_torch_and_what_it_needs_and_nothing_else(image, wheelhouse):
    def state():
        return {file: file.read_bytes() for file in image.rglob("*") if file.is_file()}

    tests = f"""
        import importlib.metadata, importlib.util, subprocess, sys, demo, six
        def test_hosted():
            assert six.HOST and importlib.metadata.version("torch") == "2.5.0a0+nv"
            assert not importlib.util.find_spec("unrelated")
        def test_an_installer_cannot_reach_the_host():
            uv = [{tool("uv")!r}, "pip", "install", "--reinstall", "six", "--no-index", "-f", {str(wheelhouse)!r}]
            subprocess.run(uv, check=True)
    """
    write({"tests/test_host.py": tests})
    needing_torch("torch>=2.4", HOSTED + 'test.requires = ["six"]')
    before = state()
    result = check("run", "--python", image / "bin/python")
    assert result.report["verdict"] == "passed"
    assert result.report["torch"] == "2.5.0a0+nv"
    assert check("run", "--python", image / "bin/python", env={"WHEEL_CHECK_CACHE_SIZE": "1"}).status == 0
    assert state() == before


def test_an_rpath_reaches_a_host_package(image):
    data = extension("-Wl,-rpath,$ORIGIN/../torch/lib", against=[compile_c(soname="libextra.so")])
    wheel = make_wheel({"demo/__init__.py": "", f"demo/_c{SUFFIX}": data}, metadata="Requires-Dist: torch\n")
    assert check("smoke", wheel, "--python", image / "bin/python", config=HOSTED).report["findings"] == []


@pytest.mark.parametrize(("pin", "status"), [("torch>=2.6", 3), ("torch>=2.4", 0), ("torch>=2.6; os_name == 'nt'", 0)])
def test_a_host_package_must_satisfy_the_files_of_constraints(image, pin, status):
    write({"ci/all.txt": "--prefer-binary\n-c pins.txt", "ci/pins.txt": f"\\\n{pin}  # a comment"})
    config = HOSTED + 'environment.constraints = ["-c ci/all.txt"]'
    result = check("smoke", make_wheel(), "--python", image / "bin/python", config=config)
    assert (result.status, "the host has 2.5.0a0+nv" in result.text) == (status, status == 3)


def test_a_host_that_does_not_fit_is_the_runners_fault(image):
    too_old = check(
        "smoke", make_wheel(metadata="Requires-Dist: torch>=2.6\n"), "--python", image / "bin/python", config=HOSTED
    )
    assert too_old.status == 3
    assert "the host has 2.5.0a0+nv" in too_old.text
    absent = check("smoke", make_wheel(), config='environment.host-packages = ["absent"]')
    assert absent.status == 3
    assert "has no absent" in absent.text


def test_a_build_without_isolation_uses_the_python_as_it_is(image, wheelhouse):
    needing_torch("torch", "build.isolation = false")
    assert "flit-core" in check("build", "--python", image / "bin/python").says("run-usage")
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", image / "bin/python", "install", "-q", "flit-core"], check=True
    )
    assert check("build", "--python", image / "bin/python").report["torch"] == "2.5.0a0+nv"
