"""The smoke stage against one plain process that imports all of a wheel's extension modules. Set-up is left out.

python benchmarks/smoke.py WHEEL
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import WHEEL_CHECK, environment, medians, row, seconds

from wheel_check.formats.modules import module_path
from wheel_check.formats.wheel import read_wheel

# One of scipy's modules cannot be imported directly.
IMPORT_ALL = """
import contextlib, sys
for name in sys.argv[1:]:
    with contextlib.suppress(ImportError):
        __import__(name)
"""


def ours():
    """From the progress line that ends the set-up to the one that ends the stage."""
    command = [*WHEEL_CHECK, "smoke", wheel]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        heard = {line.split()[1]: time.perf_counter() for line in run.stderr}
    return heard["passed"] - heard["importing"]


def plain(*, has_bytecode):
    if not has_bytecode:  # of the wheel's own modules, as after a fresh installation
        for file in Path("env").glob(f"lib/*/site-packages/{modules[0].partition('.')[0]}/**/*.pyc"):
            file.unlink()
    return seconds([python, "-c", IMPORT_ALL, *modules])


wheel = Path(sys.argv[1]).resolve()
modules = [module_path(name).replace("/", ".") for name in read_wheel(wheel).extensions]
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    python = environment("env", wheel)
    ours()
    smoke, fresh, warm = medians(ours, lambda: plain(has_bytecode=False), lambda: plain(has_bytecode=True), rounds=5)
    row("smoke (s)", "plain, freshly installed (s)", "ratio", "plain, with bytecode (s)", "ratio")
    row(smoke, fresh, smoke / fresh, warm, smoke / warm)
