"""The repair stage against `auditwheel repair`, on a published CUDA wheel that is put back to a plain linux tag.

python benchmarks/repair.py WHEEL
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from timing import BIN, WHEEL_CHECK, medians, row, seconds

EXCLUDED = ["libtorch*", "libc10*", "libcud*", "libcublas*", "libnccl*", "libnvidia*"]


def theirs():
    return seconds([BIN / "auditwheel", "repair", "-w", "theirs", *(f"--exclude={name}" for name in EXCLUDED), wheel])


def ours(strategy):
    shutil.rmtree(strategy, ignore_errors=True)
    Path("wheel-check.toml").write_text(f'repair.strategy = "{strategy}"')
    return seconds([*WHEEL_CHECK, "repair", wheel, "--out", strategy])


given = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"
    seconds([BIN / "wheel", "tags", "--remove", f"--platform-tag=linux_{os.uname().machine}", shutil.copy(given, ".")])
    (wheel,) = Path().glob("*.whl")
    times = medians(theirs, lambda: ours("auditwheel"), lambda: ours("retag"), rounds=5)
    sizes = [next(Path(folder).glob("*.whl")).stat().st_size for folder in ("theirs", "auditwheel/dist", "retag/dist")]
    row("command", "seconds", "ratio", "size")
    for name, elapsed, size in zip(("auditwheel repair", "repair", "repair, retag"), times, sizes, strict=True):
        row(name, elapsed, times[0] / elapsed, f"{size / sizes[0] - 1:+.2%}")
