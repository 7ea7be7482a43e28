import compileall
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import MACHINE, SUPPORT, compile_c, make_wheel, project
from support.index import Index, download_index, serving
from support.matrix import MATRIX_CONFIG, MATRIX_PROJECT, PYTHONS

import wheel_check
from wheel_check.host.pythons import find_python
from wheel_check.util.errors import RunnerError

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# What the test projects build and test with. With these in a folder, they need no network.
WHEELHOUSE = ["setuptools", "setuptools-scm", "flit-core", "pytest", "pytest-cov", "pytest-xdist", "six"]


def pytest_configure():
    """Write our bytecode even under PYTHONDONTWRITEBYTECODE, since the tests start wheel-check a thousand times."""
    compileall.compile_dir(Path(wheel_check.__file__).parent, quiet=1)


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheelhouse")
    subprocess.run([sys.executable, "-m", "pip", "download", "-qq", "-d", folder, *WHEELHOUSE], check=True, env=MACHINE)
    return folder


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, cache):
    """Each test works in its own folder, with none of the developer's credentials or CI's variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WHEEL_CHECK_CACHE", str(cache))
    monkeypatch.delenv("WHEEL_CHECK_RUN_TIME", raising=False)
    for name in list(os.environ):
        if name.startswith(("TWINE_", "GITHUB_", "CI_COMMIT_", "SOURCE_DATE_EPOCH", "NOXSESSION", "COLUMNS", "LINES")):
            monkeypatch.delenv(name)


@pytest.fixture
def offline(wheelhouse, monkeypatch):
    for name in list(os.environ):
        if name.startswith("PIP_") or (name.startswith("UV_") and name != "UV_CACHE_DIR"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheelhouse))


@pytest.fixture
def local_wheels(offline, wheelhouse, tmp_path_factory, monkeypatch):
    """A folder from which dependencies of the test's own making are installed."""
    folder = tmp_path_factory.mktemp("local")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{wheelhouse} {folder}")
    return folder


@pytest.fixture(scope="session")
def stand_in_runtimes(tmp_path_factory):
    source, folders = (SUPPORT / "stand_in_gpu.c").read_text(), {}
    for vendor, name in (("cuda", "libcuda.so.1"), ("rocm", "libamdhip64.so")):
        folders[vendor] = tmp_path_factory.mktemp(vendor)
        (folders[vendor] / name).write_bytes(compile_c(source, soname=name))
    (folders["rocm"] / "kfd").touch()
    return folders


@pytest.fixture
def stand_in_cuda(stand_in_runtimes, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_runtimes["cuda"]))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def stand_in_rocm(stand_in_runtimes, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_runtimes["rocm"]))
    monkeypatch.setenv("STAND_IN_KFD", str(stand_in_runtimes["rocm"] / "kfd"))


@pytest.fixture
def index(tmp_path_factory):
    index = Index(tmp_path_factory.mktemp("index"))
    with serving(index) as index.url:
        yield index
        index.released.set()


@pytest.fixture
def matrix_project(local_wheels, index, tmp_path_factory):
    """A project with two variants, two Pythons and two torch versions, and a torch index for each variant."""
    try:
        pythons = [find_python(version) for version in PYTHONS]
    except RunnerError:
        pytest.skip(f"needs Python {' and '.join(PYTHONS)}")
    assert pythons[0].version != pythons[1].version
    with ExitStack() as stack:
        urls = {}
        for variant in ("cpu", "cu130"):
            folder = tmp_path_factory.mktemp(variant)
            for version in (f"2.12.0+{variant}", f"2.13.0+{variant}"):
                make_wheel({"torch.py": f"__version__ = '{version}'"}, name="torch", version=version, folder=folder)
            urls[variant] = stack.enter_context(download_index(folder))
        yield project(MATRIX_PROJECT, MATRIX_CONFIG % (urls | {"upload": index.url}), folder="project")
