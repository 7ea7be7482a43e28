"""The logic around the GPU, against a stand-in runtime. test_gpu_real.py has the same on a real card."""

from pathlib import Path

import pytest
from support import check, compile_cuda, hip_library, make_wheel, needs_nvcc, project, write

pytestmark = pytest.mark.usefixtures("offline")
LIBRARY = "demo/libkernels.so"
CUDA = 'gpu = "cuda"\n'
DRIVER = "import ctypes, demo, os\ndriver = ctypes.CDLL('%s')\n"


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
    assert (result.status, result.report["wheels"]) == (3, [])
    assert cause in result.says("run-runner-fault")


def test_building_alone_needs_no_gpu():
    project(config=CUDA)
    assert check("build", env={"CUDA_VISIBLE_DEVICES": ""}).status == 0


@pytest.mark.parametrize(("cuda", "cause"), [("None", "CPU-only"), ("'14.0'", "driver is too old"), ("'13.2'", "")])
def test_torch_must_suit_the_gpu(stand_in_cuda, local_wheels, cuda, cause):
    files = {"torch/__init__.py": "", "torch/version.py": f"cuda: 'str | None' = {cuda}\nhip = None"}
    make_wheel(files, name="torch", folder=local_wheels)
    result = check("smoke", make_wheel(metadata="Requires-Dist: torch\n"), config=CUDA)
    assert (result.status, cause in result.text) == (3 if cause else 0, True)


@needs_nvcc
def test_device_code_needs_a_gpu_unless_told_otherwise():
    wheel, hidden = with_kernels(compile_cuda("sm_90")), {"CUDA_VISIBLE_DEVICES": ""}
    assert check("smoke", wheel, env=hidden).status == 3
    without = check("smoke", wheel, "--no-gpu", env=hidden)
    assert (without.status, "--no-gpu" in without.text) == (0, True)
    assert check("smoke", wheel, config='gpu = "none"', env=hidden).status == 0


def test_no_gpu_is_never_a_full_pass():
    project()
    result = check("run", "--no-gpu")
    assert (result.status, result.report["verdict"]) == (0, "incomplete")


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
    assert (result.status, result.rules("warning")) == (0, {"smoke-gpu-initialised", "smoke-needs-gpu"})
    assert "demo.eager" in result.says("smoke-gpu-initialised")


def test_rocm_has_the_same_check_and_record(stand_in_rocm):
    result = check("smoke", with_kernels(hip_library("gfx90a gfx942")))
    (gpu,) = result.report["gpus"]
    assert (result.status, gpu["architecture"], gpu["driver"], gpu["shared"]) == (
        0,
        "gfx942",
        "HIP 6.4",
        ["virtual GPU"],
    )
    assert "gfx942" in check("smoke", with_kernels(hip_library("gfx90a"))).says("gpu-arch-missing")
    hidden = check("smoke", with_kernels(hip_library("gfx942")), env={"HIP_VISIBLE_DEVICES": ""})
    assert (hidden.status, "hipErrorNoDevice" in hidden.text) == (3, True)


@pytest.mark.parametrize(
    ("body", "errors"),
    [
        ("driver.cuInit(0)", {"test-gpu-unused"}),
        ("driver.stand_in_kernel()", set()),
        ("os.system('python -c \"import ctypes; ctypes.CDLL(\\'libcuda.so.1\\').stand_in_kernel()\"')", set()),
    ],
)
def test_some_test_must_make_a_gpu_context(stand_in_cuda, body, errors):
    write({"test_a.py": DRIVER % "libcuda.so.1" + f"def test_a(): {body}"})
    assert check("test", make_wheel(), config=CUDA).errors == errors


@pytest.mark.parametrize(("vendor", "library"), [("cuda", "libcuda.so.1"), ("rocm", "libamdhip64.so")])
@pytest.mark.parametrize("notices", [True, False])
def test_a_poisoned_context_fails_one_test(request, vendor, library, notices):
    request.getfixturevalue(f"stand_in_{vendor}")
    tests = f"""
def setup_function(): driver.hipInit(0) if {vendor == "rocm"} else None
def test_before(): assert not driver.stand_in_kernel()
def test_culprit(): driver.stand_in_assert(); assert not {notices}
def test_after(): assert not driver.stand_in_kernel()
"""
    write({"test_a.py": DRIVER % library + tests})
    result = check("test", make_wheel(), config=f'gpu = "{vendor}"')
    assert result.tests == {"test_before": "passed", "test_culprit": "failed", "test_after": "passed"}


def test_each_job_gets_a_gpu_of_its_own(stand_in_cuda, tmp_path):
    test = f"""
def test_it():
    driver.stand_in_kernel()
    open({str(tmp_path)!r} + "/saw-" + os.environ["CUDA_VISIBLE_DEVICES"], "w")
    while len([name for name in os.listdir({str(tmp_path)!r}) if name.startswith("saw-")]) < 2: pass
"""
    write({f"test_{name}.py": DRIVER % "libcuda.so.1" + test for name in "ab"})
    result = check(
        "test", make_wheel(), config=CUDA + "test = { jobs = 2, timeout = 20 }", env={"CUDA_VISIBLE_DEVICES": "5,7"}
    )
    assert result.status == 0
    assert sorted(path.name for path in Path().glob("saw-*")) == ["saw-5", "saw-7"]


def test_a_context_from_collection_is_reported_and_a_poisoned_one_blames_its_file(stand_in_cuda):
    start = DRIVER % "libcuda.so.1"
    write(
        {"test_a.py": start + "driver.stand_in_assert()", "test_b.py": start + "def test_b(): driver.stand_in_kernel()"}
    )
    result = check("test", make_wheel(), config=CUDA)
    assert result.tests == {"test_a.py": "crashed", "test_b": "passed"}
    assert "test_a.py" in result.says("test-gpu-at-import")
