"""The tests use the wheel, and nothing of the project that it lacks."""

from pathlib import Path

import pytest
from support import write
from support.suites import HEAD, PACKAGE, suite

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.parametrize(
    "layout",
    [
        {"demo/__init__.py": None, "tests/test_a.py": None},
        {"demo/__init__.py": None, "tests/__init__.py": "", "tests/test_a.py": None, "conftest.py": ""},
        {"src/demo/__init__.py": None, "tests/test_a.py": None, "pytest.ini": "[pytest]\npythonpath = src"},
        {"demo/__init__.py": None, "demo/tests/__init__.py": "", "demo/tests/test_a.py": None},
        {
            "src/demo/__init__.py": None,
            "src/demo/test_a.py": None,
            "pytest.ini": "[pytest]\naddopts = --import-mode=importlib",
        },
        {
            "a/b/c/d/e/f/demo/__init__.py": None,
            "test_a.py": None,
            "conftest.py": "import sys; sys.path.insert(0, 'a/b/c/d/e/f')",
        },
    ],
)
@pytest.mark.parametrize("isolation", ["session", "file"])
def test_the_wheel_is_what_gets_imported(layout, isolation):
    test = f"""{HEAD}
def test_here(): assert demo.WHERE == "wheel" and "site-packages" in os.path.realpath(demo.__file__)
def test_child(): assert subprocess.check_output(["python", "-c", "import demo; print(demo.WHERE)"]) == b"wheel\\n"
"""
    fill = {"__init__.py": "WHERE = 'source'", "test_a.py": test}
    write({name: fill[Path(name).name] if text is None else text for name, text in layout.items()})
    result = suite({}, f'isolation = "{isolation}"')
    assert result.status == 0
    assert result.tests == dict.fromkeys(["test_here", "test_child"], "passed")
    assert result.rules("warning") == set()


@pytest.mark.parametrize(
    "config", ["", 'args = "--pyargs demo"', 'args = ["--pyargs", "demo.tests"]\nisolation = "file"']
)
def test_tests_that_ship_in_the_wheel(config):
    package = PACKAGE | {
        "demo/tests/__init__.py": "",
        "demo/tests/test_a.py": "from .. import WHERE\ndef test_a(): assert WHERE == 'wheel'",
    }
    write(package | {"demo/__init__.py": "WHERE = 'source'"})
    assert suite({}, config, package=package).tests == {"test_a": "passed"}


def test_a_module_from_elsewhere_is_caught():
    files = {
        "elsewhere/extra.py": "",
        "test_a.py": "demo.__path__.insert(0, 'elsewhere')\nimport demo.extra\ndef test_a(): pass",
    }
    assert "demo.extra" in suite(files, package=PACKAGE | {"demo/extra.py": ""}).says("test-source-imported")


@pytest.mark.parametrize("package", [{}, {"demo/__init__.py": "def f():\n    import core"}])
def test_the_source_tree_cannot_stand_in_for_a_package_that_the_wheel_lacks(package):
    write({"demo/__init__.py": "def f(): pass", "core/__init__.py": ""})
    assert "since the wheel lacks it" in suite("def test_a(): demo.f()", package=package).says("test-source-imported")


@pytest.mark.parametrize("config", ["", 'isolation = "file"', "jobs = 2"])
def test_pyargs_beside_a_source_package(config):
    package = PACKAGE | {"demo/test_in.py": "import os\ndef test_in(): os.abort()\ndef test_after(): pass"}
    write(package)
    result = suite("def test_a(): pass", f'args = "--pyargs demo test_a.py"\n{config}', package=package)
    assert result.tests == {"test_in": "crashed", "test_after": "passed", "test_a": "passed"}


def test_tests_inside_the_package_under_any_name():
    inner = {
        "demo/_tests/__init__.py": "",
        "demo/_tests/util.py": "",
        "demo/_tests/test_x.py": "from . import util\ndef test_x(): pass",
    }
    write(
        PACKAGE
        | inner
        | {"demo/check_y.py": "def test_y(): assert 0", "pytest.ini": "[pytest]\npython_files = test_* check_*"}
    )
    assert suite({}).tests == {"test_x": "passed", "test_y": "failed"}
