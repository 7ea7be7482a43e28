"""torch is imported ahead of the backend's hooks and of smoke, but only where that can change nothing."""

from pathlib import Path

import pytest
from support import check, make_wheel, project

from wheel_check.formats.python_source import starts_with_torch

pytestmark = pytest.mark.usefixtures("offline")

TORCH = """
import os, sys
from importlib.util import find_spec
__version__ = "2.1"
if os.environ.get("NATIVE_THREAD"):
    import ctypes
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
MODE = os.environ.get("MODE")
HAS_OPTIONAL = bool(find_spec("optional"))
with open(os.environ["IMPORTS"], "a") as file:
    file.write(os.path.basename(sys.argv[0]) + "\\n")
"""
SETUP = "setuptools.setup(name='demo', version='1.0', packages=['demo'], install_requires=['torch'], {more})\n"


@pytest.fixture
def run(local_wheels, tmp_path):
    make_wheel({"torch/__init__.py": TORCH}, name="torch", version="2.1", folder=local_wheels)

    def run(*, setup="import torch\n", package="import torch\n", more="", files=None, env=None):
        sources = {
            "pyproject.toml": '[build-system]\nrequires = ["setuptools", "torch"]\n',
            "setup.py": f"import os, setuptools\n{setup}{SETUP.format(more=more)}",
            "demo/__init__.py": package,
            "tests/test_it.py": "def test_it(): __import__('demo')",
        }
        project(sources | (files or {}))
        result = check("run", env={"IMPORTS": str(tmp_path / "imports"), **(env or {})})
        assert result.status == 0, result.text
        return Path(tmp_path, "imports").read_text().split()

    return run


def test_torch_is_imported_once_for_all_hooks_and_once_for_smoke(run):
    importers = run()
    assert importers.count("probe_server.py") == 1
    assert not {"_in_process.py", "setup.py", "probe.py"} & set(importers)


def test_code_that_comes_before_the_import_still_has_its_effect(run):
    code = "import os\nos.environ['MODE'] = 'set'\nimport torch\nassert torch.MODE == 'set'\n"
    run(setup=code, package=code)


def test_a_package_that_does_not_import_torch_first_does_not_find_it_loaded(run):
    run(package="import sys\nassert 'torch' not in sys.modules\nimport torch\n")


def test_torch_sees_the_projects_module_that_it_looks_for(run):
    code = "import torch\nassert torch.HAS_OPTIONAL\n"
    run(setup=code, package=code, more="py_modules=['optional']", files={"optional.py": ""})


def test_a_torch_that_starts_a_native_thread_is_not_used_without_it(run):
    code = "import os, torch\nassert len(os.listdir('/proc/self/task')) > 1\n"
    run(setup=code, package=code, env={"NATIVE_THREAD": "1"})


def test_a_hook_sees_an_earlier_hooks_patch_to_torch_and_smoke_does_not(run):
    setup = """import sys, torch
assert "bdist_wheel" not in sys.argv or torch.PATCHED
open(torch.__file__, "a").write("\\nPATCHED = True")
"""
    run(setup=setup, package="import torch\nassert 'PATCHED' not in open(torch.__file__).read()\n")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('"""Text."""\n__version__ = "1"\nimport os.path\nfrom torch.nn import Module', True),
        ("import os, torch, numpy", True),
        ("import numpy, torch", False),
        ("import json, torch", False),  # the project has its own json
        ("from . import _C\nimport torch", False),
        ("from .torch import a", False),
        ("import sys\nsys.path[0] = 'a'\nimport torch", False),
        ("try:\n    import torch\nexcept ImportError:\n    pass", False),
        ("import torchvision", False),
        ("import torch\n(", False),
    ],
)
def test_which_modules_start_with_torch(source, expected):
    assert starts_with_torch(source.encode(), own={"json"}) == expected


@pytest.mark.parametrize("changed", ["setup.py", "needs.py"])
@pytest.mark.slow
def test_the_last_builds_requirements_are_only_a_guess(run, changed):
    setup = "exec(open('needs.py').read())\n" + SETUP.format(more="").replace("['torch']", "NEEDS")
    sources = {"setup.py": f"import setuptools\n{setup}", "needs.py": "NEEDS = ['torch']"}
    run(files=sources)
    project({changed: sources[changed].replace("['torch']", "[]").replace("=NEEDS", "=[]")})
    result = check("run", env={"IMPORTS": "/dev/null"})
    assert result.stages["smoke"] == "failed"
    assert result.report["environments"]["smoke"] == []
    if changed == "setup.py":  # what it no longer asks for is not even installed ahead
        assert "probe_server" not in next(Path().glob(".wheel-check/*/logs/install.log")).read_text()
