"""A night's cold build with setuptools, which compiles one file at a time, against `uv build` with ccache.

python benchmarks/compile_ahead.py

The project has eight C++ files that include Eigen from a build dependency. The compiler cache is emptied before each
build, as a new torch would make it useless. wheel-check has built the project once before, and keeps those commands.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from eigen_project import EIGEN, with_setuptools
from timing import BIN, WHEEL_CHECK, medians, report_of, row, seconds

SOURCE = """
#include <Eigen/Dense>
double square_%d(int n) {
    Eigen::MatrixXd a = Eigen::MatrixXd::Random(n, n);
    return (a * a).sum();
}
"""
FILES = with_setuptools("squares") | {f"square_{number}.cpp": SOURCE % number for number in range(8)}


def cold(command, **variables):
    for folder in ("project", "ccache"):
        shutil.rmtree(folder, ignore_errors=True)
    Path("project").mkdir()
    for name, text in FILES.items():
        Path("project", name).write_text(text)
    caches = {"CCACHE_DIR": f"{scratch}/ccache", "WHEEL_CHECK_CACHE": f"{scratch}/cache"}
    return seconds(command, cwd="project", env=os.environ | caches | variables)


def stock():
    options = ["--wheel", "--no-index", "--find-links", f"{scratch}/wheels", "--python", sys.executable]
    return cold([BIN / "uv", "build", *options], CXX="ccache g++")


def ours():
    elapsed = cold([*WHEEL_CHECK, "build"], PIP_NO_INDEX="1", PIP_FIND_LINKS=f"{scratch}/wheels")
    hashes.add(report_of("project/.wheel-check/default")["wheels"][0]["sha256"])
    return elapsed


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    seconds([sys.executable, "-m", "pip", "download", "-d", "wheels", "setuptools", EIGEN])
    hashes = set()
    first = ours()
    plain, later = medians(stock, ours, rounds=int(os.environ.get("ROUNDS", "3")))
    row("cores", "uv build (s)", "first wheel-check build (s)", "later ones (s)", "ratio", "same bytes")
    row(len(os.sched_getaffinity(0)), plain, first, later, plain / later, len(hashes) == 1)
