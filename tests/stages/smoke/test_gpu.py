"""Smoke on a GPU, with a stand-in driver."""

import pytest
from support import check, compile_cuda, hip_library, make_wheel, needs_nvcc

pytestmark = pytest.mark.usefixtures("offline")
LIBRARY = "demo/libkernels.so"
CUDA = 'gpu = "cuda"\n'
DRIVER = "import ctypes, demo, os\ndriver = ctypes.CDLL('%s')\n"


def with_kernels(data, package=""):
    return make_wheel({"demo/__init__.py": package, LIBRARY: data})


@needs_nvcc
def test_the_driver_loads_each_fatbin(stand_in_cuda):
    sound = check("smoke", with_kernels(compile_cuda("sm_90")), env={"STAND_IN_DEVICES": "2", "STAND_IN_MIG": "1"})
    assert sound.status == 0
    assert [(gpu["architecture"], gpu["shared"]) for gpu in sound.report["gpus"]] == [("sm_90", ["MIG"])] * 2
    damaged = check("smoke", with_kernels(compile_cuda("sm_90")), env={"STAND_IN_LOAD_ERROR": "200"})
    assert damaged.errors == {"gpu-damaged"}
    assert check("smoke", with_kernels(compile_cuda("compute_80")), env={"STAND_IN_LOAD_ERROR": "222"}).status == 3


@needs_nvcc
@pytest.mark.parametrize(("architecture", "status"), [("sm_90", 0), ("sm_100", 1)])
def test_a_waiver_holds_for_its_architecture_only(stand_in_cuda, architecture, status):
    waiver = f'[[allow]]\nrule = "gpu-arch-missing"\nwhere = "{LIBRARY}"\nmatch = "{architecture}"\nreason = "unused"'
    result = check("smoke", with_kernels(compile_cuda("sm_80 sm_90", "sm_80")), config=waiver)
    assert result.status == status
    assert "no kernel image for sm_90 in 1 of 2" in result.says("gpu-arch-missing")


def test_an_import_that_initialises_or_needs_the_gpu(stand_in_cuda):
    files = {
        "demo/__init__.py": "from . import eager",
        "demo/eager.py": DRIVER % "libcuda.so.1" + "assert not driver.cuInit(0)",
    }
    result = check("smoke", make_wheel(files), config=CUDA)
    assert result.status == 0
    assert result.rules("warning") == {"smoke-gpu-initialised", "smoke-needs-gpu"}
    assert "demo.eager" in result.says("smoke-gpu-initialised")


def test_a_rocm_bundle_must_match_the_features_of_the_card(stand_in_rocm):
    files = {"demo/libon.so": hip_library("gfx942:xnack+"), "demo/liboff.so": hip_library("gfx942:sramecc+:xnack-")}
    result = check("smoke", make_wheel(files))
    assert [(each["rule"], each["where"]) for each in result.report["findings"]] == [
        ("gpu-arch-missing", "demo/libon.so")
    ]
    assert "gfx942:sramecc+:xnack-" in result.says("gpu-arch-missing")
