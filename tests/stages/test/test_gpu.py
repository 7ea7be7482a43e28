"""The test stage on a GPU, with a stand-in driver."""

from pathlib import Path

import pytest
from support import check, hip_library, make_wheel, write

pytestmark = pytest.mark.usefixtures("offline")
CUDA = 'gpu = "cuda"\n'
DRIVER = "import ctypes, demo, os\ndriver = ctypes.CDLL('%s')\n"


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


TORCH = """
import ctypes, sys, types, pytest, demo
allocations = []
def zeros(): ctypes.CDLL("libcuda.so.1").stand_in_kernel(); allocations.append(1)
cuda = types.SimpleNamespace(
    is_initialized=lambda: bool(allocations),
    get_allocator_backend=lambda: "native",
    memory_stats=lambda device: {"allocation.all.allocated": len(allocations)},
)
sys.modules["torch"] = types.SimpleNamespace(zeros=zeros, cuda=cuda)
"""


@pytest.mark.parametrize(
    ("conftest", "first_test", "second_test", "errors"),
    [
        ("zeros()", "pytest.skip()", "pass", {"test-gpu-unused"}),
        ("def pytest_collection_modifyitems(): zeros()", "pytest.skip()", "pass", {"test-gpu-unused"}),
        ("", "torch.zeros(); pytest.skip()", "pass", {"test-gpu-unused"}),
        ("zeros()", "pytest.skip()", "torch.zeros()", set()),
    ],
)
def test_a_context_that_only_decided_on_skips_is_no_gpu_use(stand_in_cuda, conftest, first_test, second_test, errors):
    tests = f"import pytest, torch\ndef test_a(): {first_test}\ndef test_b(): {second_test}"
    write({"conftest.py": TORCH + conftest, "test_a.py": tests})
    result = check("test", make_wheel(), config=CUDA)
    assert (result.errors, result.rules("warning")) == (errors, set())


@pytest.mark.parametrize("allocator", ["cupy", "own"])
def test_memory_that_torch_does_not_count_is_no_error(stand_in_cuda, allocator):
    test = "def test_a(): import cupy" if allocator == "cupy" else "def test_a(): pass"
    write({"conftest.py": TORCH + "zeros()", "test_a.py": test, "cupy.py": ""})
    files = {"demo/__init__.py": ""} | ({"demo/libk.so": hip_library("gfx942")} if allocator == "own" else {})
    result = check("test", make_wheel(files), config=CUDA)
    assert (result.errors, result.rules("warning")) == (set(), {"test-gpu-at-import"})


@pytest.mark.parametrize(("end", "errors"), [("pytest.skip()", {"test-gpu-unused"}), ("pass", set())])
def test_without_torch_a_context_counts_only_in_a_process_that_executes_a_test(stand_in_cuda, end, errors):
    with_context = DRIVER % "libcuda.so.1" + f"import pytest\ndriver.stand_in_kernel()\ndef test_b(): {end}"
    write({"test_a.py": "import demo\ndef test_a(): pass", "test_b.py": with_context})
    assert check("test", make_wheel(), config=CUDA + 'test.isolation = "file"').errors == errors


def test_other_commands_do_not_count_as_gpu_use(stand_in_cuda):
    write(
        {"test_a.py": "import demo\ndef test_a(): pass", "gpu.py": DRIVER % "libcuda.so.1" + "driver.stand_in_kernel()"}
    )
    config = CUDA + 'test.before = "python gpu.py"\ncheck = [{ name = "gpu", command = "python gpu.py" }]'
    assert check("test", make_wheel(), config=config).errors == {"test-gpu-unused"}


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
