"""The smoke stage against one plain process that imports the same modules. Setting up environments is left out.

python benchmarks/smoke.py WHEEL
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import WHEEL_CHECK, environment, medians, row, seconds

from wheel_check.config.schema import Smoke
from wheel_check.formats.wheel import read_wheel
from wheel_check.stages.smoke.plan import Plan
from wheel_check.stages.smoke.sources import Sources

IMPORT_ALL = """
import contextlib, sys
for name in sys.argv[1:]:
    with contextlib.suppress(Exception):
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
        for root in plan.roots:
            for file in (site / root).rglob("*.pyc"):
                file.unlink()
    return seconds([python, "-E", "-c", IMPORT_ALL, *sorted(plan.modules)])  # -E, so that it writes bytecode


wheel = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    python = environment("env", wheel)
    site = next(Path("env").absolute().glob("lib/*/site-packages"))
    plan = Plan(Sources(read_wheel(wheel), site), Smoke(), has_torch=False)
    row("modules", "check-bounds", "smoke (s)", "plain, fresh (s)", "ratio", "plain, with bytecode (s)", "ratio")
    for check_bounds in ("false", "true"):  # with it, smoke also runs with other versions of NumPy
        Path("wheel-check.toml").write_text(f"smoke.check-bounds = {check_bounds}")
        ours()
        smoke, fresh, warm = medians(
            ours, lambda: plain(has_bytecode=False), lambda: plain(has_bytecode=True), rounds=5
        )
        row(len(plan.modules), check_bounds, smoke, fresh, smoke / fresh, warm, smoke / warm)
