"""The whole audit against `auditwheel show` and against bare_pass.py. With no wheel: a tiny one, and growth with size.

ROUNDS=3 python benchmarks/audit.py [WHEEL...]

No audit can be faster than the bare pass, so "show / bare" is the most that "show / audit" could be.
"""

import compileall
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
from timing import BIN, WHEEL_CHECK, medians, row, seconds

import wheel_check

from support.binaries import SUFFIX, extension  # isort: skip
from support.wheels import make_wheel  # isort: skip

ROUNDS = int(os.environ.get("ROUNDS", "3"))
BARE_PASS = Path(__file__).with_name("bare_pass.py").absolute()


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
    times = "auditwheel show (s)", "bare pass (s)", "audit (s)"
    row("wheel", "MB", *times, "show / audit", "show / bare", "audit / bare", "private MB")
    ratios = []
    for wheel in wheels:
        show = partial(seconds, [BIN / "auditwheel", "show", wheel], statuses=(0, 1))
        bare_pass = partial(seconds, [sys.executable, BARE_PASS, wheel])
        theirs, bare, ours = medians(show, bare_pass, partial(audit, wheel), rounds=ROUNDS)
        ratios.append((theirs / ours, theirs / bare, ours / bare))
        name = " ".join(wheel.name.split("-")[:2])
        row(name, round(wheel.stat().st_size / 1e6), theirs, bare, ours, *ratios[-1], private_megabytes(wheel))
    row("geometric mean", "", "", "", "", *map(statistics.geometric_mean, zip(*ratios, strict=True)), "")


def tiny():
    wheel = make_wheel({f"demo/_c{SUFFIX}": extension()})
    peers = ([BIN / "twine", "check", wheel], [BIN / "auditwheel", "show", wheel])
    row(
        "tiny wheel: twine check + auditwheel show, audit",
        *medians(lambda: sum(map(seconds, peers)), lambda: audit(wheel), rounds=ROUNDS),
    )


def growth():
    for members in (10_000, 100_000):
        wheel = make_wheel({f"demo/m{number}.py": f"x = {number}\n" * 20 for number in range(members)})
        row(f"{members} members", *medians(partial(audit, wheel), rounds=ROUNDS), f"{private_megabytes(wheel)} MB")
    block = random.Random(0).randbytes(1 << 18) * 1024  # does not compress
    for blocks in (4, 17):
        wheel = make_wheel({f"demo/{number}.bin": block for number in range(blocks)})
        row(
            f"{wheel.stat().st_size / 1e9:.1f} GB",
            *medians(partial(audit, wheel), rounds=ROUNDS),
            f"{private_megabytes(wheel)} MB",
        )


compileall.compile_dir(Path(wheel_check.__file__).parent, quiet=1)  # as an installer does, and did for the peers
given = [Path(name).resolve() for name in sys.argv[1:]]
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    if given:
        against_auditwheel(given)
    else:
        tiny()
        growth()
