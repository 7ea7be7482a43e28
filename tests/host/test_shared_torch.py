import os
import shutil
import sys
from pathlib import Path

import pytest
from support import make_wheel

from wheel_check.config import schema
from wheel_check.formats.wheel import read_wheel
from wheel_check.host.environments import Environments, Request
from wheel_check.host.pythons import find_python
from wheel_check.host.uv import Uv


@pytest.fixture
def new_run(offline, local_wheels, tmp_path, monkeypatch):
    monkeypatch.setenv("WHEEL_CHECK_CACHE", str(tmp_path / "cache"))
    make_wheel({"torch/__init__.py": "sound"}, name="torch", version="2.1", folder=local_wheels)
    make_wheel({"helper.py": ""}, name="helper", folder=local_wheels)
    return lambda: Environments(schema.Environment(), {}, tmp_path, Path.cwd, Uv(tmp_path, tmp_path / "log"))


def request(purpose, *requirements, constraints=()):
    return Request(purpose, find_python(sys.executable), requirements, constraints)


def torch_file(environment):
    return environment.site_packages / "torch/__init__.py"


def test_environments_have_links_to_one_torch_that_is_not_uvs(new_run):
    run = new_run()
    with run.open(request("build", "torch")) as build, run.open(request("test", "torch", "helper")) as test:
        assert torch_file(build).samefile(torch_file(test))
        assert torch_file(build).stat().st_nlink == 3
        assert (test.site_packages / "helper.py").exists()
        assert not (build.site_packages / "helper.py").exists()


def test_a_write_into_torch_reaches_no_later_use_and_no_other_run(new_run):
    run, build, test = new_run(), request("build", "torch"), request("test", "torch", "helper")
    with run.open(test):
        pass
    with run.open(build) as writer, new_run().open(test) as meanwhile:
        torch_file(writer).write_text("patched")
        assert torch_file(meanwhile).read_text() == "sound"
    for each in (test, build):
        with run.open(each) as later:
            assert torch_file(later).read_text() == "sound"


def test_a_file_system_without_hard_links_gets_copies(new_run, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    with new_run().open(request("build", "torch")) as build:
        assert torch_file(build).read_text() == "sound"


def test_a_narrower_range_is_resolved_again_only_if_it_excludes_the_runs_torch(new_run, tmp_path):
    run = new_run()
    for line in ("torch>=2", "torch==2.1.*"):
        assert run.resolve(request("smoke", line, constraints=["torch===2.1"])) == ["torch==2.1"]
    assert (tmp_path / "log").read_text().count("pip compile") == 1
    with pytest.raises(Exception, match="cannot resolve"):
        run.resolve(request("smoke", "torch>=3", constraints=["torch===2.1"]))


def test_a_write_into_torch_while_another_environment_is_made_does_not_stay_there(new_run, monkeypatch):
    run, test, real = new_run(), request("test", "torch", "helper"), os.link
    with run.open(request("build", "torch")) as build, monkeypatch.context() as patch:
        patch.setattr(
            os, "link", lambda *paths, **more: (torch_file(build).write_text("patched"), real(*paths, **more))
        )
        with run.open(test):  # as the prefetch does during the build
            pass
    with run.open(test) as later:
        assert torch_file(later).read_text() == "sound"


def test_an_environment_that_has_lost_its_links_counts_with_its_whole_size(new_run, tmp_path):
    sizes = []
    for is_moved in (False, True):
        with new_run().open(request("build", "torch")) as build:
            if is_moved:  # as to a build folder on another file system, and back
                shutil.copytree(build.path, tmp_path / "moved", symlinks=True)
                shutil.rmtree(build.path)
                shutil.copytree(tmp_path / "moved", build.path, symlinks=True)
        sizes.append(int((build.path.parent / "size").read_text()))
    assert sizes[1] >= sizes[0] + len("sound")


def test_links_from_another_environment_do_not_make_uv_unpack_a_wheel_again(new_run):
    run, wheel = new_run(), read_wheel(make_wheel({"demo/__init__.py": ""}))
    with run.open(request("smoke")) as smoke, run.open(request("lowest", "helper")) as lowest:
        run.install_wheel(lowest, wheel, run.install_wheel(smoke, wheel))
        with run.open(request("test", "torch")) as test:
            run.install_wheel(test, wheel)
            assert (test.site_packages / "demo/__init__.py").samefile(smoke.site_packages / "demo/__init__.py")
