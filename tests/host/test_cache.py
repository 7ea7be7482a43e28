"""The cache of environments."""

import os
import subprocess
import sys
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import PURE_PROJECT, check, command, make_wheel, project, write

from wheel_check.host import cache as environment_cache
from wheel_check.util.process import GUEST, clean_env

pytestmark = pytest.mark.usefixtures("offline")


def with_dependency(test):
    pyproject = PURE_PROJECT["pyproject.toml"] + '    dependencies = ["helper"]\n'
    return project(
        PURE_PROJECT | {"pyproject.toml": pyproject, "tests/test_demo.py": f"import demo, helper, os\n{test}"}
    )


def helper(folder, version, text):
    return make_wheel({"helper/__init__.py": text}, name="helper", version=version, folder=folder)


@pytest.mark.slow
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


@pytest.mark.slow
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
@pytest.mark.slow
def test_what_a_test_does_to_its_environment_is_gone_by_the_next_run(local_wheels, vandalism):
    helper(local_wheels, "1", "OK = True")
    with_dependency(f"def test_it():\n    assert helper.OK\n    if 'FIRST' in os.environ: {vandalism}")
    assert command("run", env={"FIRST": "1"}).status in (0, -9)
    assert check("run").report["verdict"] == "passed"


@pytest.mark.slow
def test_environments_are_kept_with_their_bytecode_and_the_cache_is_bounded(tmp_path):
    project(folder="p")
    own = {"WHEEL_CHECK_CACHE": str(tmp_path / "cache")}
    for _ in range(2):
        assert check("run", "-C", "p", env=own).status == 0
    assert " venv " not in Path("p/.wheel-check/default/logs/install.log").read_text()
    assert any((tmp_path / "cache").rglob("_pytest/__pycache__/*.pyc"))
    assert check("run", "-C", "p", env=own | {"WHEEL_CHECK_CACHE_SIZE": "1 KB"}).status == 0
    assert list((tmp_path / "cache/environments").iterdir()) == []


DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: data[:16] + bytes(len(data) - 16),
    "changed": lambda data: data.replace(b"sound", b"wrong"),
}


def make_environment(path):
    venv.create(path, symlinks=True)
    write({"helper.py": "print('sound')"}, path / "lib")


def import_helper(environment):
    command = [environment / "bin/python", "-c", "import helper"]
    return subprocess.run(command, cwd=environment / "lib", env=clean_env(), capture_output=True, text=True).stdout


@pytest.mark.parametrize(("damage", "while_in_use"), [*((name, False) for name in DAMAGE), ("cut", True)])
def test_damaged_bytecode_is_dropped_and_sound_bytecode_is_kept(tmp_path, damage, while_in_use):
    @contextmanager
    def use():
        with environment_cache.environment([str(tmp_path)], make_environment) as slot:
            yield slot.path

    def do_damage():
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
        assert import_helper(path) != "sound\n"

    with use() as path:
        assert import_helper(path) == "sound\n"
        (file,) = path.glob("lib/__pycache__/*.pyc")
        if while_in_use:
            do_damage()
    if not while_in_use:
        do_damage()
    with use() as path:
        assert import_helper(path) == "sound\n"
    with use():
        assert file.exists()


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_bytecode_of_a_host_package_is_dropped(tmp_path, damage):
    write({"host-packages/helper.py": "print('sound')"})
    code = "import sys, host_packages_hook as hook; sys.prefix = sys.argv[1]; hook.start('kept'); import helper"
    variables = clean_env() | {"PYTHONPATH": str(GUEST)}
    command = [sys.executable, "-c", code, tmp_path]
    assert subprocess.check_output(command, env=variables) == b"sound\n"
    (file,) = Path("kept").rglob("*.pyc")
    sound = file.read_bytes()
    os.utime(file, (1, 1))
    assert subprocess.check_output(command, env=variables) == b"sound\n"
    assert file.stat().st_mtime == 1
    file.write_bytes(DAMAGE[damage](sound))
    assert subprocess.check_output(command, env=variables) == b"sound\n"
