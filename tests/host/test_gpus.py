"""The check of the runner's GPUs, with a stand-in driver."""

import os
from pathlib import Path

import pytest
from support import check, compile_cuda, hip_library, make_wheel, needs_nvcc, project

from wheel_check.config import schema
from wheel_check.host.environments import Environments, Request
from wheel_check.host.gpus import Gpus
from wheel_check.host.pythons import find_python
from wheel_check.host.uv import Uv
from wheel_check.util.errors import RunnerError

pytestmark = pytest.mark.usefixtures("offline")
LIBRARY = "demo/libkernels.so"
CUDA = 'gpu = "cuda"\n'


def with_kernels(data, package=""):
    return make_wheel({"demo/__init__.py": package, LIBRARY: data})


@pytest.mark.parametrize(
    ("env", "config", "cause"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "", "CUDA_VISIBLE_DEVICES is ''"),
        ({"STAND_IN_DEVICES": "4", "CUDA_VISIBLE_DEVICES": "1,3"}, "min-gpus = 3", "2 GPUs, but min-gpus is 3"),
        ({"STAND_IN_INIT_ERROR": "803"}, "", "too old"),
        ({"STAND_IN_HANGS": "1"}, "smoke.timeout = 1", "hung for 1 s on a trivial operation"),
    ],
)
def test_an_unfit_runner_is_found_before_the_build(stand_in_cuda, env, config, cause):
    project(config=CUDA + config)
    result = check("run", env=env)
    assert result.status == 3
    assert result.report["wheels"] == []
    assert cause in result.says("run-runner-fault")


def test_building_alone_needs_no_gpu():
    project(config=CUDA)
    assert check("build", env={"CUDA_VISIBLE_DEVICES": ""}).status == 0


def smoke_with_torch(cuda, local_wheels):
    files = {"torch/__init__.py": "", "torch/version.py": f"cuda: 'str | None' = {cuda}\nhip = None"}
    make_wheel(files, name="torch", folder=local_wheels)
    return check("smoke", make_wheel(metadata="Requires-Dist: torch\n"), config=CUDA)


@pytest.mark.parametrize(("cuda", "cause"), [("None", "CPU-only"), ("'14.0'", "driver is too old")])
def test_a_torch_that_does_not_suit_the_gpu_is_the_runners_fault(stand_in_cuda, local_wheels, cuda, cause):
    result = smoke_with_torch(cuda, local_wheels)
    assert result.status == 3
    assert cause in result.says("run-runner-fault")


def test_a_torch_for_a_later_minor_version_of_cuda_suits_the_gpu(stand_in_cuda, local_wheels):
    result = smoke_with_torch("'13.2'", local_wheels)
    assert result.status == 0
    assert result.report["findings"] == []
    assert [gpu["driver"] for gpu in result.report["gpus"]] == ["CUDA 13.0"]


@needs_nvcc
def test_device_code_needs_a_gpu_unless_told_otherwise():
    wheel, hidden = with_kernels(compile_cuda("sm_90")), {"CUDA_VISIBLE_DEVICES": ""}
    assert check("smoke", wheel, env=hidden).status == 3
    without = check("smoke", wheel, "--no-gpu", env=hidden)
    assert without.status == 0
    assert "--no-gpu" in without.text
    assert check("smoke", wheel, config='gpu = "none"', env=hidden).status == 0


def test_no_gpu_is_never_a_full_pass():
    project()
    result = check("run", "--no-gpu")
    assert result.status == 0
    assert result.report["verdict"] == "incomplete"


def test_rocm_has_the_same_check_and_record(stand_in_rocm):
    result = check("smoke", with_kernels(hip_library("gfx90a gfx942")))
    (gpu,) = result.report["gpus"]
    assert result.status == 0
    assert gpu["architecture"] == "gfx942:sramecc+:xnack-"
    assert gpu["driver"] == "HIP 6.4"
    assert gpu["shared"] == ["virtual GPU"]
    assert "gfx942" in check("smoke", with_kernels(hip_library("gfx90a"))).says("gpu-arch-missing")
    hidden = check("smoke", with_kernels(hip_library("gfx942")), env={"HIP_VISIBLE_DEVICES": ""})
    assert hidden.status == 3
    assert "hipErrorNoDevice" in hidden.text


def test_the_hip_runtime_is_found_in_the_package_that_current_torch_requires(stand_in_rocm, local_wheels, monkeypatch):
    runtime = Path(os.environ["LD_LIBRARY_PATH"], "libamdhip64.so").read_bytes()
    make_wheel({"_rocm_sdk_core/lib/libamdhip64.so.7": runtime}, name="rocm_sdk_core", folder=local_wheels)
    monkeypatch.delenv("LD_LIBRARY_PATH")
    monkeypatch.setenv("ROCM_PATH", "absent")
    environments = Environments(schema.Environment(), {}, Path.cwd(), Path.cwd, Uv(Path.cwd(), Path("log")))
    gpus = Gpus(1, 60, Path.cwd(), Path("log"))
    with environments.open(Request("smoke", find_python(None), [])) as bare, pytest.raises(RunnerError):
        gpus.devices("rocm", bare)
    with environments.open(Request("smoke", find_python(None), ["rocm-sdk-core"])) as environment:
        assert [gpu.driver for gpu in gpus.devices("rocm", environment)] == ["HIP 6.4"]
