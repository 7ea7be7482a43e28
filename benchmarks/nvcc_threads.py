"""A cold build of a CUDA extension for six architectures, against `python -m build`. It needs many cores.

python benchmarks/nvcc_threads.py PROJECT      with this Python's torch, build and ninja

Beside the stock build it runs ours with one thread, to show that the threads change no byte.
"""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import WHEEL_CHECK, report_of, row, seconds

source = Path(sys.argv[1]).resolve()
os.environ |= {"TORCH_CUDA_ARCH_LIST": "7.5;8.0;8.6;9.0;10.0;12.0", "WHEEL_CHECK_COMPILER_CACHE": "off"}


def ours(out, **variables):
    return seconds([*WHEEL_CHECK, "build", "-C", "ours", "--out", out], env=os.environ | variables)


with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
    os.chdir(scratch)
    for name in ("stock", "ours"):
        shutil.copytree(source, name)
    Path("ours/wheel-check.toml").write_text("build.isolation = false")
    own = ours("threads")
    one_thread = threads.submit(ours, "one-thread", NVCC_APPEND_FLAGS="--threads=1")
    stock = seconds([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", "stock"])
    one_thread.result()
    is_same = report_of("threads")["wheels"][0]["sha256"] == report_of("one-thread")["wheels"][0]["sha256"]
    row("cores", "stock (s)", "one thread (s)", "wheel-check build (s)", "ratio", "same bytes")
    row(os.cpu_count(), stock, one_thread.result(), own, stock / own, is_same)
