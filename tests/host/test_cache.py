"""The cache of environments."""

from pathlib import Path

import pytest
from support import PURE_PROJECT, check, command, make_wheel, project

pytestmark = pytest.mark.usefixtures("offline")


def with_dependency(test):
    pyproject = PURE_PROJECT["pyproject.toml"] + '    dependencies = ["helper"]\n'
    return project(
        PURE_PROJECT | {"pyproject.toml": pyproject, "tests/test_demo.py": f"import demo, helper, os\n{test}"}
    )


def helper(folder, version, text):
    return make_wheel({"helper/__init__.py": text}, name="helper", version=version, folder=folder)


def test_a_new_release_is_noticed_and_a_replay_goes_back(local_wheels):
    helper(local_wheels, "1", "OK = False")
    with_dependency("def test_it(): assert helper.OK, os.environ['PYTHONHASHSEED']")
    failed = check("run", "--out", ".wheel-check/night", env={"PYTHONHASHSEED": "1234"})
    assert failed.status == 1
    assert "helper==1" in failed.report["environments"]["test"]
    assert {"cc", "uv", "auditwheel", "wheel-check"} <= failed.report["tools"].keys()
    helper(local_wheels, "2", "OK = True")
    assert check("run").status == 0
    replayed = check("run", "--replay", ".wheel-check/night")
    assert "1234" in replayed.says("test-failed")
    assert [replayed.report[key] for key in ("wheels", "environments")] == [
        failed.report[key] for key in ("wheels", "environments")
    ]


def test_a_dependency_that_is_rebuilt_under_the_same_version_is_noticed(local_wheels):
    with_dependency("def test_it(): assert helper.OK")
    for is_ok in (True, False):
        helper(local_wheels, "1", f"OK = {is_ok}")
        assert check("run").status == (0 if is_ok else 1)


@pytest.mark.parametrize(
    "vandalism",
    [
        "open(helper.__file__, 'a').write('; OK = False')",
        "os.remove(helper.__file__)",
        "open(helper.__path__[0] + '/../sitecustomize.py', 'w').write('import helper; helper.OK = False')",
        "open(helper.__file__, 'w').write('OK = None'); os.kill(int(open('/proc/%d/stat' % os.getppid()).read().split()[3]), 9)",
    ],
)
def test_what_a_test_does_to_its_environment_is_gone_by_the_next_run(local_wheels, vandalism):
    helper(local_wheels, "1", "OK = True")
    with_dependency(f"def test_it():\n    assert helper.OK\n    if 'FIRST' in os.environ: {vandalism}")
    assert command("run", env={"FIRST": "1"}).status in (0, -9)
    assert check("run").report["verdict"] == "passed"


def test_environments_are_kept_with_their_bytecode_and_the_cache_is_bounded(tmp_path):
    project(folder="p")
    own = {"WHEEL_CHECK_CACHE": str(tmp_path / "cache")}
    for _ in range(2):
        assert check("run", "-C", "p", env=own).status == 0
    assert " venv " not in Path("p/.wheel-check/default/logs/install.log").read_text()
    assert any((tmp_path / "cache").rglob("_pytest/__pycache__/*.pyc"))
    assert check("run", "-C", "p", env=own | {"WHEEL_CHECK_CACHE_SIZE": "1 KB"}).status == 0
    assert list((tmp_path / "cache/environments").iterdir()) == []
