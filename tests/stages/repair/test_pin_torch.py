"""The torch requirement, with a stand-in torch."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import C_PROJECT, CPU, PYTHON, SUFFIX, check, compile_c, extension, make_wheel, project
from support.binaries import extension_source

from wheel_check.formats.metadata import Metadata
from wheel_check.formats.sdist import read_sdist
from wheel_check.formats.wheel import read_wheel
from wheel_check.stages.repair.pin_torch import TorchPin

UNSTABLE = {"extra": "void _ZN3c104thatEv(void);", "init": "_ZN3c104thatEv()"}
STABLE = {"extra": "void aoti_torch_this(void);", "init": "aoti_torch_this()"}
RUN = Path(".wheel-check/default")


def requirements(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return Metadata(archive.read("demo-1.0.dist-info/METADATA")).raw["requires_dist"]


def torch_wheel(abi, metadata="Requires-Dist: torch>=2.0\n", **options):
    return make_wheel({f"demo/_c{SUFFIX}": extension(**abi)}, metadata=metadata, **options)


def pin_for(*wheels):
    pin = TorchPin("2.7.1")
    for wheel in wheels:
        pin.add(wheel.metadata, wheel.binaries)
    return pin


def test_a_host_torch_from_source_is_pinned_exactly_also_for_a_grafted_library(offline, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "host"], check=True)
    site = next(Path("host").glob("lib/*/site-packages"))
    zipfile.ZipFile(make_wheel(name="torch", version="2.11.0a0+git1a2b")).extractall(site)
    library = compile_c(f"{UNSTABLE['extra']} void f(void) {{ {UNSTABLE['init']}; }}", soname="libops.so")
    wheel = make_wheel({f"demo/_c{SUFFIX}": extension(against=[library])}, metadata="Requires-Dist: torch>=2\n")
    config = f'environment.host-packages = ["torch"]\nbuild.command = "cp {wheel} {{out}}"\nbuild.requires = ["torch"]'
    project(C_PROJECT | {"libops.so": library}, config, "p")
    options = ["-C", "p", "--out", "run", "--python", tmp_path / "host/bin/python"]
    assert check("build", *options).status == 0
    assert requirements(check("repair", *options).wheel("run")) == ["torch==2.11.0a0+git1a2b"]


def test_the_wheel_gets_the_minor_release_and_the_sdist_allows_that(local_wheels):
    make_wheel(name="torch", version="2.7.1+cpu", folder=local_wheels)
    pyproject = C_PROJECT["pyproject.toml"].replace('["setuptools"]', '["setuptools", "torch"]')
    pyproject += '    dependencies = ["torch>=2.0", "six"]'
    project(C_PROJECT | {"pyproject.toml": pyproject, "c.c": extension_source(**UNSTABLE)}, "build.sdist = true")
    built = check("build")
    assert requirements(built.wheel()) == ["torch>=2.0", "six"]
    off = check("repair", config='repair = { pin-torch = false, strategy = "retag" }')
    assert requirements(off.wheel()) == ["torch>=2.0", "six"]
    assert off.report["sdists"] == built.report["sdists"]

    pinned = check("repair", config="")  # the tag is right by now, so only the requirement changes
    assert "'torch>=2.0' is now 'torch==2.7.*'" in pinned.says("repair-pinned-torch")
    assert requirements(pinned.wheel()) == ["torch==2.7.*", "six"]
    sdist = Metadata(read_sdist(RUN / "dist/demo-1.0.tar.gz").pkg_info).raw
    assert sdist["requires_dist"] == ["torch>=2.0", "six"]
    assert sdist["dynamic"] == ["Requires-Dist"]
    again = check("repair")
    assert again.report["wheels"] == pinned.report["wheels"]
    assert again.report["sdists"] == pinned.report["sdists"]
    audited = check("audit")
    assert audited.errors == set()
    assert "metadata-loose-torch" not in audited.rules("warning")


def test_a_wheel_that_was_built_elsewhere_keeps_its_bytes():
    wheel = torch_wheel(UNSTABLE, tag=f"{PYTHON}-{PYTHON}-manylinux_2_28_{CPU}")
    result = check("repair", wheel)
    assert "unknown" in result.says("repair-torch-unknown")
    assert result.wheel().read_bytes() == wheel.read_bytes()


@pytest.mark.parametrize(("abi", "metadata"), [(STABLE, "Requires-Dist: torch\n"), (UNSTABLE, "Requires-Dist: six\n")])
def test_the_stable_abi_and_an_undeclared_torch_are_left_alone(abi, metadata):
    wheel = read_wheel(torch_wheel(abi, metadata))
    assert pin_for(wheel).for_wheel(wheel) is None


def test_every_line_that_can_apply_is_narrowed_in_every_wheel_of_the_release():
    lines = {
        'torch>=2.2; python_version >= "3.12"': 'torch==2.7.*; python_version >= "3.12"',
        'torch (>=2.0) ; python_version < "3.12"': 'torch==2.7.*; python_version < "3.12"',
        'torch[opt]; extra == "fast"': 'torch[opt]==2.7.*; extra == "fast"',
        'torch>=2.0; sys_platform == "darwin"': 'torch>=2.0; sys_platform == "darwin"',
        'torch<2; extra == "old"': 'torch<2; extra == "old"',
        "torchvision>=0.1": "torchvision>=0.1",
    }
    head = "Provides-Extra: fast\nProvides-Extra: old\n" + "".join(f"Requires-Dist: {line}\n" for line in lines)
    metadata = f"{head}\nRequires-Dist: torch>=2.2\n"
    files = [torch_wheel(UNSTABLE, metadata), make_wheel(metadata=metadata), make_wheel(name="more", metadata=metadata)]
    compiled, pure, unrelated = wheels = list(map(read_wheel, files))
    pin = pin_for(*wheels)
    for wheel in (compiled, pure):
        result = Metadata(pin.for_wheel(wheel).metadata).raw
        assert result["requires_dist"] == list(lines.values())
        assert result["description"] == "Requires-Dist: torch>=2.2\n"
    assert pin.for_wheel(unrelated) is None


@pytest.mark.parametrize(
    ("version", "tail"),
    [
        ("2.1", None),
        ("2.4", "Requires-Dist: torch>=2.0\nDynamic: Requires-Dist\n"),
        ("2.6", "Dynamic: Requires-Dist\n"),  # from 2.6 on, the wheel would have to keep the sdist's line
    ],
)
def test_the_sdist_follows_the_rules_of_its_metadata_version(version, tail):
    head = f"Metadata-Version: {version}\nName: demo\nVersion: 1.0\n"
    pin = pin_for(read_wheel(torch_wheel(UNSTABLE)))
    pinned = pin.for_sdist("demo-1.0.tar.gz", f"{head}Requires-Dist: torch>=2.0\n".encode())
    assert (pinned and pinned.metadata.decode()) == (tail and head + tail)
