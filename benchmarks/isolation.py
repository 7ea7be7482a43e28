"""`isolation = "file"` on 40 files that import torch, against one pytest call for each file.

python benchmarks/isolation.py          with CPU torch, in environments of its own
python benchmarks/isolation.py cuda     with this Python's torch and pytest, on the GPU

ROUNDS sets the number of rounds.
"""

import os
import sys
import tempfile
from pathlib import Path

from timing import WHEEL_CHECK, environment, medians, report_of, row, seconds

from support.wheels import make_wheel  # isort: skip

DEVICE = sys.argv[1] if sys.argv[1:] else "cpu"
TEST = f"""
import demo, torch

def test_sum():
    assert torch.ones(8, device="{DEVICE}").sum().item() == 8
"""

with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    wheel = make_wheel(metadata="Requires-Dist: torch\nRequires-Dist: numpy\n")
    files = [Path("project", f"test_{number}.py").absolute() for number in range(40)]
    files[0].parent.mkdir()
    for file in files:
        file.write_text(TEST)
    if DEVICE == "cpu":
        python, config = (
            environment("env", "pytest", "torch==2.13.0", "numpy", wheel),
            'environment.constraints = ["torch==2.13.0"]',
        )
    else:
        python, config = sys.executable, 'gpu = "cuda"\nenvironment.host-packages = ["torch", "numpy"]'
        Path("project/demo.py").touch()  # for the other side; ours imports the wheel's
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # an image's many plugins would slow only the other side
    os.chdir("project")
    Path("wheel-check.toml").write_text(f'{config}\ntest.isolation = "file"')
    ours = [*WHEEL_CHECK, "test", wheel]
    seconds(ours)
    each, forked = medians(
        lambda: sum(seconds([python, "-m", "pytest", file]) for file in files),
        lambda: seconds(ours),
        rounds=int(os.environ.get("ROUNDS", 3 if DEVICE == "cpu" else 1)),
    )
    assert [test["outcome"] for test in report_of(".wheel-check/default")["tests"]] == ["passed"] * 40
    row("device", "one pytest for each file (s)", "wheel-check test (s)", "ratio")
    row(DEVICE, each, forked, each / forked)
