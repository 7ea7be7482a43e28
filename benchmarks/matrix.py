"""Wheels for three Pythons from cold caches, against a loop of `uv build` with ccache.

python benchmarks/matrix.py setuptools|cmake PYTHON PYTHON PYTHON

The project has four heavy C++ files that include Eigen from a build dependency, and one that includes Python.h.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from eigen_project import EIGEN, pyproject, with_setuptools
from timing import BIN, WHEEL_CHECK, medians, row, seconds

from wheel_check.host.pythons import find_executable

backend, versions = sys.argv[1], sys.argv[2:]
HEAVY = """
#include <Eigen/Dense>
double solve_%d(int n) {
    Eigen::MatrixXd a = Eigen::MatrixXd::Random(n, n);
    return %s.sum();
}
"""
SOLVERS = [
    "a.bdcSvd().singularValues()",
    "a.eigenvalues().real()",
    "a.completeOrthogonalDecomposition().pseudoInverse()",
    "a.fullPivHouseholderQr().inverse()",
]
BINDING = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "solvers"};
PyMODINIT_FUNC PyInit_solvers() { return PyModule_Create(&module); }
"""
SETUPTOOLS = with_setuptools("solvers")
CMAKE = {
    "pyproject.toml": pyproject("solvers", "scikit-build-core", "scikit_build_core.build"),
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.18)
project(solvers CXX)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
file(GLOB sources *.cpp)
Python_add_library(solvers MODULE WITH_SOABI ${sources})
target_include_directories(solvers PRIVATE ${Python_SITELIB}/cmeel.prefix/include/eigen3)
install(TARGETS solvers DESTINATION .)
""",
}


def cold_start():
    """Write the project anew, empty the caches, and return the variables that name them."""
    shutil.rmtree("work", ignore_errors=True)
    Path("work/project").mkdir(parents=True)
    files = {f"heavy_{number}.cpp": HEAVY % (number, solver) for number, solver in enumerate(SOLVERS)}
    files |= {"binding.cpp": BINDING, "wheel-check.toml": f"matrix.python = {versions}"}
    for name, text in (files | {"setuptools": SETUPTOOLS, "cmake": CMAKE}[backend]).items():
        Path("work/project", name).write_text(text)
    return os.environ | {name: f"{scratch}/work/{name}" for name in ("CCACHE_DIR", "UV_CACHE_DIR", "WHEEL_CHECK_CACHE")}


def stock():
    env = cold_start() | ({"CMAKE_CXX_COMPILER_LAUNCHER": "ccache"} if backend == "cmake" else {"CXX": "ccache g++"})
    command = [BIN / "uv", "build", "--wheel", "--no-index", "--find-links", f"{scratch}/wheels", "--python"]
    return sum(seconds([*command, python], cwd="work/project", env=env) for python in pythons)


def ours():
    env = cold_start() | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{scratch}/wheels"}
    return seconds([*WHEEL_CHECK, "build"], cwd="work/project", env=env)


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    pythons = [find_executable(version) for version in versions]
    needs = ["setuptools", "scikit-build-core", EIGEN, "tomli", "exceptiongroup"]
    seconds([sys.executable, "-m", "pip", "download", "-d", "wheels", *needs])
    loop, own = medians(stock, ours, rounds=int(os.environ.get("ROUNDS", "3")))
    row("backend", "Pythons", "uv build loop (s)", "wheel-check build (s)", "ratio")
    row(backend, ", ".join(versions), loop, own, loop / own)
