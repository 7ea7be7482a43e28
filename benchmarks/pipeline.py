"""The whole pipeline against stock.sh. The project's own test time is left out on both sides.

[ROUNDS=3] [WITH_PIP=1] python benchmarks/pipeline.py UNPACKED_SDIST PACKAGE cold|edit|both

`edit` changes a Python file before each run, with every cache warm. `cold` empties the caches of wheel-check, uv,
pip and ccache before each run. The uv script always has a warm cache, and neither script uses a compiler cache.
`both` does one after the other, which saves the run that warms the caches. WITH_PIP adds the script on pip.

Since the tests' time does not count, both sides run only one added test, which imports the package.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pypiserver
from timing import BIN, WHEEL_CHECK, medians, report_of, row, seconds

from wheel_check.host.pip_settings import for_uv

from support.index import serving  # isort: skip

SCRIPT = Path(__file__).with_name("stock.sh").absolute()
TEST = "test_benchmark_import"
source, package, mode = Path(sys.argv[1]).resolve(), sys.argv[2], sys.argv[3]


def prepare(cache, state):
    with next(Path("project").glob(f"**/{package}/__init__.py")).open("a") as file:
        file.write("# edited\n")
    if state == "cold":
        shutil.rmtree(cache, ignore_errors=True)


def stock(installer, state):
    prepare("pip-cache", state)
    env = os.environ | for_uv().variables | {"PACKAGE": package, "TESTS": TEST, "TORCH_NO_COMPILER_WRAPPER": "1"}
    shutil.rmtree("work", ignore_errors=True)
    started = time.perf_counter()
    command = ["sh", SCRIPT, installer, Path("project").absolute(), Path("work").absolute(), index]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    tests_began, tests_ended = map(float, result.stdout.split())
    return time.perf_counter() - started - (tests_ended - tests_began)


def ours(state):
    prepare("own-cache", state)
    own = {"WHEEL_CHECK_CACHE": f"{scratch}/own-cache", "UV_CACHE_DIR": f"{scratch}/own-cache/uv"}
    command = [*WHEEL_CHECK, "run", "-C", "project", "--out", "run", "--", "-k", TEST]
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=os.environ | own, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        heard = {" ".join(line.split()[:2]): time.perf_counter() for line in run.stderr}
    elapsed = time.perf_counter() - started
    stages = report_of("run")["stages"]
    assert [stage["status"] for stage in stages] == ["passed"] * 6, stages
    print(state, *(f"{stage['name']} {stage['seconds']:.2f}" for stage in stages), sep=", ", file=sys.stderr)
    return elapsed - (heard["[test] passed"] - heard["[test] running"])


def warm_uv():
    """Put into uv's cache what the script installs, without compiling: what wheel-check's last run has installed."""
    for pins in report_of("run")["environments"].values():
        command = ["uv", "pip", "install", "--no-deps", "--target=warm", *(pin.partition("+")[0] for pin in pins)]
        if pins:
            seconds(command, env=os.environ | for_uv().variables)
        shutil.rmtree("warm", ignore_errors=True)


def uv_script(state):
    if not Path("work").exists():
        warm_uv()
    return stock("uv", state)


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    shutil.copytree(source, "project", ignore=shutil.ignore_patterns(".wheel-check", "wheel-check.toml"))
    Path(f"project/tests/{TEST}.py").write_text(f"def test():\n    import {package}\n")
    Path("pins.txt").write_text("torch==2.13.0\n")
    Path("packages").mkdir()
    pins = dict.fromkeys(("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_CONSTRAINT"), f"{scratch}/pins.txt")
    os.environ.update(pins, PATH=f"{BIN}:{os.environ['PATH']}", PIP_CACHE_DIR=f"{scratch}/pip-cache")
    scripts = {"uv": uv_script} | ({"pip": partial(stock, "pip")} if os.environ.get("WITH_PIP") else {})
    row("project", "wheel-check (s)", *(cell for name in scripts for cell in (f"{name} script (s)", f"against {name}")))
    with serving(pypiserver.app(roots=["packages"], overwrite=True, authenticate=[], password_file=".")) as index:
        if mode == "edit":
            ours("cold")
        for state in ("cold", "edit") if mode == "both" else (mode,):
            if state == "edit" and "pip" in scripts and not Path("pip-cache").exists():
                stock("pip", state)
            contenders = (partial(contender, state) for contender in (ours, *scripts.values()))
            own, *others = medians(*contenders, rounds=int(os.environ.get("ROUNDS", "3")))
            row(f"{source.name}, {state}", own, *(cell for other in others for cell in (other, other / own)))
    print(subprocess.check_output(["du", "-shc", *sorted(Path("own-cache").iterdir())], text=True), end="")
