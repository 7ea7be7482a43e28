"""With the real torch, as pip's settings on this machine supply it."""

import shutil
from pathlib import Path

import pytest
from support import ROOT, SUFFIX, check, command, extension, make_wheel, write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("torch")]
TORCH = 'environment.constraints = ["torch==2.13.0"]\n'
NEEDS_TORCH = "Requires-Dist: torch\nRequires-Dist: numpy\n"


def test_the_main_job_on_the_example():
    result = command(
        "-f",
        ROOT / "noxfile.py",
        "-s",
        "test_wheel_nightly",
        "--",
        "--out",
        Path("run").absolute(),
        "--json",
        program=("-m", "nox"),
    )
    assert result.status == 0
    assert result.report["verdict"] == "passed"
    assert list(result.tests.values()).count("passed") >= 6
    assert ".libs/" not in str(result.report["wheels"])
    wheel = shutil.copy(result.wheel("run"), ".")
    absent = check("smoke", wheel, config=TORCH + 'smoke.ops = ["scaled_add::absent", "scaled_add.scaled_add"]')
    errors = [finding["where"] for finding in absent.report["findings"] if finding["severity"] == "error"]
    assert errors == ["scaled_add::absent"]
    assert absent.rules("warning") <= {"smoke-glibc-above-torch"}  # on a machine with a newer glibc
    on_gpu = check("smoke", wheel, "--no-gpu", config=TORCH + 'gpu = "cuda"\nsmoke.ops = ["scaled_add::scaled_add"]')
    assert "no CUDA kernel" in on_gpu.says("smoke-operator")


def test_a_torch_symbol_names_the_installed_torch():
    data = extension(extra="void _ZN3c104goneEv(void);", init="_ZN3c104goneEv()")
    wheel = make_wheel({"demo/__init__.py": "import torch", f"demo/_c{SUFFIX}": data}, metadata=NEEDS_TORCH)
    said = check("smoke", wheel, config=TORCH).says("smoke-undefined-symbol")
    assert "c10::gone()" in said
    assert "installed torch is 2.13.0" in said


def in_forks(files, metadata=NEEDS_TORCH):
    write(files)
    return check("test", make_wheel(metadata=metadata), config=TORCH + 'test.isolation = "file"')


def test_forks_behave_like_new_processes(tmp_path):
    draw = f"""
        import sys
        assert "torch" not in sys.modules and "numpy" not in sys.modules
        import demo, importlib.util, random
        assert importlib.util.find_spec("torch").origin.endswith("torch/__init__.py")
        import numpy.random, torch.nn.functional
        def test_%s():
            assert torch.from_numpy(numpy.ones(3)).sum() == 3 and torch.ones(500, 500).mm(torch.ones(500, 500))[0, 0] == 500
            with open("{tmp_path}/drawn", "a") as file:
                print(torch.rand(1).item(), numpy.random.rand(), random.random(), file=file)
    """
    result = in_forks({f"test_{name}.py": draw % name for name in "abc"})
    assert result.status == 0
    assert result.report["findings"] == []
    assert len(set(Path("drawn").read_text().split())) == 9
    assert Path(".wheel-check/default/logs/test.log").read_text().count("$ ") == 1  # the one process that was forked


@pytest.mark.parametrize("place", ["conftest.py", "test_a.py"])
def test_a_variable_set_before_torchs_import_means_new_processes(place):
    files = {"conftest.py": "", "test_a.py": "import demo, torch\ndef test_a(): assert torch.get_num_threads() == 1"}
    files[place] = "import os; os.environ['OMP_NUM_THREADS'] = '1'\n" + files[place]
    result = in_forks(files)
    assert result.status == 0
    assert result.tests == {"test_a": "passed"}
    assert "OMP_NUM_THREADS changed before torch" in result.says("test-no-fork")


def test_a_warning_at_torchs_import_still_fails_a_strict_suite():
    files = {"pytest.ini": "[pytest]\nfilterwarnings = error", "test_a.py": "import demo, torch\ndef test_a(): pass"}
    assert "NumPy" in in_forks(files, "Requires-Dist: torch\n").says("test-failed")
