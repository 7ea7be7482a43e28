"""On a real NVIDIA GPU, with the torch of the Python that runs these tests."""

import ctypes
import importlib.util
import shutil

import pytest
from support import ROOT, check, compile_cuda, make_wheel, write

from wheel_check.formats.elf import read_elf


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1") and importlib.util.find_spec("torch") and shutil.which("nvcc")
    except OSError:
        return False


pytestmark = [pytest.mark.slow, pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU, nvcc and a CUDA torch")]
HOSTED = 'gpu = "cuda"\nenvironment.host-packages = ["torch"]\n'
EXAMPLE = ("-C", ROOT / "examples/scaled_add", "--variant", "cuda", "--out", "run")


def test_the_example_passes_and_a_hidden_device_is_the_runners_fault():
    result = check("run", *EXAMPLE)
    assert result.report["verdict"] == "passed"
    assert set(result.tests.values()) == {"passed"}
    assert result.report["gpus"][0]["free_memory"] > 0
    hidden = check("smoke", *EXAMPLE, env={"CUDA_VISIBLE_DEVICES": ""})
    assert hidden.status == 3
    assert "CUDA_ERROR_NO_DEVICE" in hidden.text


def test_the_driver_refuses_another_architecture_and_damaged_code():
    architecture = check("smoke", make_wheel(), config='gpu = "cuda"').report["gpus"][0]["architecture"]
    other = "sm_90" if architecture.startswith("sm_8") else "sm_80"
    assert check("smoke", make_wheel({"demo/libk.so": compile_cuda(other)})).errors == {"gpu-arch-missing"}
    data = bytearray(compile_cuda(architecture))
    assert check("smoke", make_wheel({"demo/libk.so": bytes(data)})).status == 0
    fatbin = next(fatbin for fatbin in read_elf(bytes(data)).fatbins if fatbin.has_kernels)
    header = data.index(b"\x7fELF", fatbin.offset)
    data[header : header + 64] = bytes(64)
    assert check("smoke", make_wheel({"demo/libk.so": bytes(data)})).errors & {"gpu-damaged", "gpu-arch-missing"}


def test_an_import_that_initialises_cuda():
    wheel = make_wheel({"demo/__init__.py": "import torch; torch.zeros(1).cuda()"}, metadata="Requires-Dist: torch\n")
    assert check("smoke", wheel, config=HOSTED).rules("warning") == {"smoke-gpu-initialised", "smoke-needs-gpu"}


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_a_device_side_assert_fails_one_test(isolation):
    tests = """
        import demo, torch
        assert torch.cuda.is_available()
        def test_before(): assert torch.ones(1, device="cuda").item() == 1
        def test_seen(): torch.ones(1, device="cuda")[torch.tensor([9], device="cuda")].item()
        def test_between(): test_before()
        def test_unseen(): torch.ones(1, device="cuda")[torch.tensor([9], device="cuda")]
        def test_after(): test_before()
    """
    write({"test_a.py": tests})
    result = check("test", make_wheel(), config=HOSTED + f'test.isolation = "{isolation}"')
    assert list(result.tests.values()) == ["passed", "failed", "passed", "failed", "passed"]
    assert "test-no-fork" not in result.rules("note")


def test_asking_whether_there_is_a_gpu_is_not_using_it():
    write({"test_a.py": "import demo, torch\ndef test_a(): assert torch.cuda.is_available()"})
    assert check("test", make_wheel(), config=HOSTED).errors == {"test-gpu-unused"}


@pytest.mark.parametrize(("device", "errors"), [("cpu", {"test-gpu-unused"}), ("cuda", set())])
def test_a_context_from_the_conftest_counts_only_if_a_test_uses_the_gpu(device, errors):
    test = f"import demo, torch\ndef test_a(): assert torch.ones(1, device='{device}').item() == 1"
    write({"conftest.py": "import torch; torch.zeros(1, device='cuda')", "test_a.py": test})
    assert check("test", make_wheel(), config=HOSTED).errors == errors
