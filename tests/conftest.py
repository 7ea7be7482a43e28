import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings
from support import MACHINE, SUPPORT, compile_c
from support.index import Index, serving

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# What the test projects build and test with. With these in a folder, they need no network.
WHEELHOUSE = ["setuptools", "setuptools-scm", "flit-core", "pytest", "pytest-cov", "pytest-xdist", "six"]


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
    for name in list(os.environ):
        if name.startswith(("TWINE_", "GITHUB_", "SOURCE_DATE_EPOCH", "NOXSESSION", "COLUMNS", "LINES")):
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
