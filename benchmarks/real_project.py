"""Takes another project from `init` to a verified nightly, and compares its test outcomes with plain pytest's.

python benchmarks/real_project.py SOURCE LINES [OPTION...]      for example: torchfx-0.8.0 lines.toml --variant cuda

SOURCE is an unpacked sdist, named NAME-VERSION. The file LINES is appended to the configuration that `init` writes,
and must set `publish.static-index = "{env:INDEX}"`. The options go to each nox session. Plain pytest runs in this
Python, which needs the project's requirements, with the tested wheel and without the source of its packages.
`PLAIN_PYTEST` holds its arguments. `KEEP` names a folder that gets the logs.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import WHEEL_CHECK, report_of, row, seconds

PLUGIN = """
import os
def pytest_runtest_logreport(report):
    if (report.when == "call" or not report.passed) and "PYTEST_XDIST_WORKER" not in os.environ:
        outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
        with open(os.environ["OUTCOMES"], "a") as file:
            print(outcome, report.nodeid, file=file)
"""
source, lines, options = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).read_text(), sys.argv[3:]
scratch = Path(os.environ.get("KEEP") or tempfile.mkdtemp()).absolute()
project = scratch / "project"


def session(name):
    started = time.perf_counter()
    with (scratch / f"{name}.log").open("w") as log:
        command = [sys.executable, "-m", "nox", "-s", name, "--", *options]
        status = subprocess.run(command, cwd=project, stdout=log, stderr=log).returncode
    row(source.name, name, time.perf_counter() - started, f"exit {status}")
    return status == 0


def plain_outcomes(wheel):
    site, copy = scratch / "site", shutil.copytree(source, scratch / "plain")
    seconds([sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel])
    for package in site.iterdir():  # pytest then finds the installed files under the names of a checkout
        for folder in filter(Path.is_dir, (copy / package.name, copy / "src" / package.name)):
            shutil.rmtree(folder)
            shutil.copytree(package, folder)
    (site / "record_outcomes.py").write_text(PLUGIN)
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH")))),
        "OUTCOMES": str(scratch / "outcomes"),
    }
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "record_outcomes",
        *shlex.split(os.environ.get("PLAIN_PYTEST", "")),
    ]
    with (scratch / "plain.log").open("w") as log:
        subprocess.run(command, cwd=copy, env=variables, stdout=log, stderr=log)
    return {
        name: word for word, name in (line.split(" ", 1) for line in (scratch / "outcomes").read_text().splitlines())
    }


def compare(tests, wheel):
    ours = {test["id"]: test["outcome"] for test in tests if not test["id"].startswith("check::")}
    theirs = plain_outcomes(wheel)
    differing = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
    row(
        source.name,
        dict(Counter(ours.values())),
        f"pytest: {dict(Counter(theirs.values()))}",
        f"{len(differing)} differ",
    )
    for name in differing[:10]:
        print(f"  {name}: ours {ours.get(name)}, pytest {theirs.get(name)}")
    return not differing


shutil.copytree(source, project)
os.environ["INDEX"] = str(scratch / "index")
seconds([*WHEEL_CHECK, "init"], cwd=project)
with (project / "wheel-check.toml").open("a") as file:
    file.write(lines)
COMMIT = "-c user.name=test -c user.email=test@example.org commit -m Add"
for words in ("init", "add --all", COMMIT, f"tag v{source.name.rpartition('-')[2]}"):
    seconds(["git", *words.split()], cwd=project)
has_passed = session("test_wheel_nightly")
[folder] = (path.parent for path in project.glob(".wheel-check/*/report.json"))
report = report_of(folder)
if not report["tests"]:
    sys.exit(f"No test ran. The logs are in {scratch}")
tested = Path(shutil.copy(folder / report["wheels"][0]["path"], scratch))
with ThreadPoolExecutor() as pool:
    is_same = pool.submit(compare, report["tests"], tested)
    has_passed = has_passed and session("release_nightly") and session("wheel_verify")
sys.exit(0 if has_passed and is_same.result() else f"Failed. The logs are in {scratch}")
