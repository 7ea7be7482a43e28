"""pytest-cov across several processes."""

from pathlib import Path

import pytest
from support import check, write
from support.suites import suite

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.parametrize("config", ["", 'isolation = "file"', 'isolation = "test"', "jobs = 2"])
@pytest.mark.parametrize(("threshold", "status"), [(75, 0), (95, 1)])
def test_coverage_is_judged_on_the_whole_run(config, threshold, status):
    package = {"demo/__init__.py": "def a():\n    return 1\ndef b():\n    return 2\ndef never():\n    return 3"}
    files = {f"test_{name}.py": f"def test_{name}(): demo.{name}()" for name in "ab"}
    files["pytest.ini"] = f"[pytest]\naddopts = --cov=demo --cov-fail-under={threshold} -n 2"
    result = suite(files, f'requires = ["pytest-cov", "pytest-xdist"]\n{config}', package=package)
    assert result.status == status
    assert set(result.tests.values()) == {"passed"}


def test_coverage_of_a_source_folder():
    write({"src/demo/__init__.py": ""})
    assert suite("def test_a(): pass", 'requires = ["pytest-cov"]\nargs = "--cov=src --cov-fail-under=90"').status == 0


@pytest.mark.parametrize(
    ("arguments", "settings", "errors"),
    [
        ("--cov=demo --cov-fail-under=88", "", set()),  # 7 of 8 statements, rounded up
        ("--cov=demo --cov-branch", "[report]\nfail_under = 91", {"test-coverage"}),  # and both branches
    ],
)
def test_the_threshold_is_applied_to_the_merged_shards(arguments, settings, errors):
    package = {
        "demo/__init__.py": "def a(x):\n  if x:\n    x += 1\n    return x\n  return 2\ndef never():\n  return 3\nX = 1"
    }
    files = {f"test_{x}.py": f"def test_{x}(): demo.a({x})" for x in (0, 1)} | {".coveragerc": settings}
    config = f'requires = ["pytest-cov"]\nargs = "{arguments}"'
    for n in (1, 2):
        shard = suite(files, config, "--shard", f"{n}/2", "--out", f"run{n}", package=package)
        assert (shard.status, len(shard.tests)) == (0, 1)
    merged = check("report", "run1", "run2")
    assert merged.errors == errors
    if errors:
        assert "cover 90.00%, but fail-under is 91" in merged.says("test-coverage")


def test_coverage_settings_for_the_source_apply_to_the_wheel():
    package = {"demo/__init__.py": "X = 1", "demo/vendor/big.py": "Y = 1", "demo/test_in.py": "def test_in(): pass"}
    write(package | {".coveragerc": "[run]\nsource = demo\nomit = demo/vendor/*"})
    assert suite({}, 'requires = ["pytest-cov"]\nargs = "--cov --cov-fail-under=100"', package=package).status == 0
    assert "site-packages/demo/__init__.py" in Path(".wheel-check/default/logs/test.log").read_text()
