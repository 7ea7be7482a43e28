"""The whole pipeline against stock.sh, on pip and on uv. The project's own test time is left out on both sides.

python benchmarks/pipeline.py UNPACKED_SDIST PACKAGE cold|edit

`edit` changes a Python file before each run, with every cache warm. `cold` empties the caches of wheel-check, uv,
pip and ccache before each run. The uv script always has a warm cache, and neither script uses a compiler cache.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pypiserver
from timing import BIN, WHEEL_CHECK, medians, report_of, row

from wheel_check.host.pip_settings import for_uv

from support.index import serving  # isort: skip

SCRIPT = Path(__file__).with_name("stock.sh").absolute()
source, package, mode = Path(sys.argv[1]).resolve(), sys.argv[2], sys.argv[3]


def prepare(*caches):
    with next(Path("project").glob(f"**/{package}/__init__.py")).open("a") as file:
        file.write("# edited\n")
    for cache in caches if mode == "cold" else ():
        shutil.rmtree(cache, ignore_errors=True)


def stock(installer):
    prepare("pip-cache")
    env = os.environ | for_uv().variables | {"PACKAGE": package, "TORCH_NO_COMPILER_WRAPPER": "1"}
    started = time.perf_counter()
    command = ["sh", SCRIPT, installer, Path("project").absolute(), Path("work").absolute(), index]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    tests_began, tests_ended = map(float, result.stdout.split())
    return time.perf_counter() - started - (tests_ended - tests_began)


def ours():
    prepare("own-cache")
    own = {"WHEEL_CHECK_CACHE": f"{scratch}/own-cache", "UV_CACHE_DIR": f"{scratch}/own-cache/uv"}
    command = [*WHEEL_CHECK, "run", "-C", "project", "--out", "run"]
    with subprocess.Popen(
        command, env=os.environ | own, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        started = time.perf_counter()
        heard = {" ".join(line.split()[:2]): time.perf_counter() for line in run.stderr}
    elapsed = time.perf_counter() - started
    assert report_of("run")["verdict"] == "passed"
    return elapsed - (heard["[test] passed"] - heard["[test] running"])


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    shutil.copytree(source, "project", ignore=shutil.ignore_patterns(".wheel-check", "wheel-check.toml"))
    Path("pins.txt").write_text("torch==2.13.0\n")
    Path("packages").mkdir()
    pins = dict.fromkeys(("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_CONSTRAINT"), f"{scratch}/pins.txt")
    os.environ.update(pins, PATH=f"{BIN}:{os.environ['PATH']}", PIP_CACHE_DIR=f"{scratch}/pip-cache")
    with serving(pypiserver.app(roots=["packages"], overwrite=True, authenticate=[], password_file=".")) as index:
        contenders = (lambda: stock("pip"), lambda: stock("uv"), ours)
        for contender in contenders[1:] if mode == "cold" or "torch" in package else contenders:
            contender()
        pip, uv, own = medians(*contenders, rounds=int(os.environ.get("ROUNDS", "3")))
    row("project", "pip script (s)", "uv script (s)", "wheel-check (s)", "against pip", "against uv")
    row(f"{source.name}, {mode}", pip, uv, own, pip / own, uv / own)
