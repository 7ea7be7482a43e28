"""`test.jobs = 8` against `pytest -n 8`, on one wheel of philtorch 0.7.0. It needs a GPU and many cores.

python benchmarks/jobs.py PROJECT WHEEL [PATTERN...]    with this Python's torch, pytest, pytest-cov and pytest-xdist

PROJECT is the unpacked sdist, and the patterns name its test files. Each run starts with empty caches of compiled
kernels. pytest-xdist is stopped after `LIMIT` seconds, 300 by default, and the ratio is then a lower bound.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from timing import WHEEL_CHECK, report_of, row, seconds

JOBS, XDIST_LIMIT = 8, float(os.environ.get("LIMIT", "300"))
PATTERNS = sys.argv[3:] or ["tests/test_l*.py", "tests/test_recur*.py", "tests/test_mat.py", "tests/test_interp.py"]
CONFIG = """
environment.host-packages = ["torch", "numpy", "scipy"]
[test]
requires = ["pytest-cov"]
jobs = {jobs}
paths = {paths}
session-timeout = 170
"""
OUTCOMES = {"XFAIL": "xfailed", "XPASS": "passed"}
source, wheel = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()


def with_empty_caches():
    names = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
    return os.environ | {name: tempfile.mkdtemp(dir=scratch) for name in names}


def ours(label, *arguments):
    """The whole command counts, with the making of its environment."""
    elapsed = seconds([*WHEEL_CHECK, "test", "-C", "project", *arguments], statuses=(0, 1), env=with_empty_caches())
    report = report_of(arguments[-1])
    outcomes = {test["id"]: test["outcome"] for test in report["tests"]}
    slowest = sorted((round(test.get("seconds", 0), 1) for test in report["tests"]), reverse=True)
    rules = Counter(finding["rule"] for finding in report["findings"])
    row(label, elapsed, dict(Counter(outcomes.values())))
    print(f"  the tests took {sum(slowest):.0f} s together, the slowest {slowest[:3]}; findings: {dict(rules)}")
    return elapsed, outcomes


def xdist(wheel, paths, limit):
    """Return the seconds, the outcomes, and whether it finished. It runs beside the tests, without the source."""
    seconds([sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", wheel])
    installed = [path.name for path in Path("site").iterdir()]
    shutil.copytree(source, "stock", ignore=lambda folder, _: installed if Path(folder) == source else [])
    variables = with_empty_caches() | {
        "PYTHONPATH": os.pathsep.join(filter(None, (f"{scratch}/site", os.environ.get("PYTHONPATH")))),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # an image's many plugins would slow only this side
    }
    command = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-p", "pytest_cov.plugin", "-v", f"-n{JOBS}"]
    with Path("xdist.log").open("w") as log:
        started = time.perf_counter()
        pytest = subprocess.Popen(
            [*command, *paths], cwd="stock", env=variables, stdout=log, stderr=log, start_new_session=True
        )
        try:
            pytest.wait(limit)
        except subprocess.TimeoutExpired:
            os.killpg(pytest.pid, signal.SIGKILL)
        elapsed = time.perf_counter() - started
    output = Path("xdist.log").read_text()
    lines = re.findall(r"(?m)^\[gw\d+\] \[ *\d+%\] ([A-Z]+) (.*?) *$", output)
    if not lines:
        sys.exit(f"pytest ran no test:\n{output[-3000:]}")
    return elapsed, {name: OUTCOMES.get(word, word.lower()) for word, name in lines}, pytest.wait() >= 0


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    shutil.copytree(source, "project")
    paths = [str(path.relative_to(source)) for pattern in PATTERNS for path in sorted(source.glob(pattern))]
    Path("project/wheel-check.toml").write_text(CONFIG.format(jobs=JOBS, paths=json.dumps(paths)))
    out = Path("run").absolute()
    row("command", "seconds", "outcomes")
    own, own_outcomes = ours(f"wheel-check test, jobs = {JOBS}", wheel, "--out", out)
    stock, outcomes, has_finished = xdist(wheel, paths, XDIST_LIMIT)
    row(f"pytest -n {JOBS}" + ("" if has_finished else ", stopped"), stock, dict(Counter(outcomes.values())))
    compared = outcomes.keys() | own_outcomes.keys() if has_finished else outcomes.keys()
    differing = sorted(name for name in compared if outcomes.get(name) != own_outcomes.get(name))
    is_whole = "not-run" not in own_outcomes.values()
    ratio = f"{'' if has_finished else 'more than '}{stock / own:.2f}" if is_whole else "none: ours did not finish"
    print(f"{os.cpu_count()} cores; ratio {ratio}; {len(differing)} of {len(compared)} outcomes differ", flush=True)
    for name in differing[:20]:
        print(f"  {name}: ours {own_outcomes.get(name)}, pytest {outcomes.get(name)}")
