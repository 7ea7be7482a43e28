"""The whole audit against `auditwheel show`, then a tiny wheel, memory, and growth with size.

python benchmarks/audit.py WHEEL...
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from timing import BIN, WHEEL_CHECK, medians, row, seconds

from support.binaries import SUFFIX, extension  # isort: skip
from support.wheels import make_wheel  # isort: skip


def audit(wheel):
    shutil.rmtree(".wheel-check", ignore_errors=True)
    return seconds([*WHEEL_CHECK, "audit", wheel], statuses=(0, 1))


def private_megabytes(wheel):
    peak = 0
    with subprocess.Popen([*WHEEL_CHECK, "audit", wheel], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            memory = psutil.Process(run.pid).memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.002)
    return round(peak / 1e6)


def against_auditwheel(wheels):
    row("wheel", "MB", "auditwheel show (s)", "audit (s)", "ratio", "private MB")
    ratios = []
    for wheel in wheels:
        show = [BIN / "auditwheel", "show", wheel]
        theirs, ours = medians(lambda s=show: seconds(s, statuses=(0, 1)), lambda w=wheel: audit(w))
        ratios.append(theirs / ours)
        name = " ".join(wheel.name.split("-")[:2])
        row(name, round(wheel.stat().st_size / 1e6), theirs, ours, ratios[-1], private_megabytes(wheel))
    row("geometric mean", "", "", "", statistics.geometric_mean(ratios), "")


def tiny():
    wheel = make_wheel({f"demo/_c{SUFFIX}": extension()})
    peers = ([BIN / "twine", "check", wheel], [BIN / "auditwheel", "show", wheel])
    row(
        "tiny wheel: twine check + auditwheel show, audit",
        *medians(lambda: sum(map(seconds, peers)), lambda: audit(wheel)),
    )


def growth():
    for members in (10_000, 100_000):
        wheel = make_wheel({f"demo/m{number}.py": f"x = {number}\n" * 20 for number in range(members)})
        row(f"{members} members", *medians(lambda w=wheel: audit(w)), f"{private_megabytes(wheel)} MB")
    block = random.Random(0).randbytes(1 << 18) * 1024  # does not compress
    for blocks in (4, 17):
        wheel = make_wheel({f"demo/{number}.bin": block for number in range(blocks)})
        row(
            f"{wheel.stat().st_size / 1e9:.1f} GB", *medians(lambda w=wheel: audit(w)), f"{private_megabytes(wheel)} MB"
        )


given = [Path(name).resolve() for name in sys.argv[1:]]
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    if given:
        against_auditwheel(given)
    else:
        tiny()
        growth()
