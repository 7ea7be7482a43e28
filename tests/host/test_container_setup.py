"""What a container gets from the machine, and what stays outside."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import git, project, write

from wheel_check.host import container_setup, container_tools, image_pythons, snapshot
from wheel_check.host.build_source import TREE, BuildSource
from wheel_check.host.container_variables import local_files, passed_variables
from wheel_check.host.facts import Image
from wheel_check.util.errors import RunnerError
from wheel_check.util.secrets import without_upload_credentials

OWN = f"3.{sys.version_info.minor}"


@pytest.fixture(autouse=True)
def plain_account(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


def test_only_listed_variables_go_in(monkeypatch):
    outside = ["CC", "LD_LIBRARY_PATH", "TWINE_PASSWORD", "UV_PUBLISH_TOKEN", "AWS_SECRET_ACCESS_KEY", "PIP_TARGET"]
    inside = ["MAX_JOBS", "https_proxy", "UV_INDEX_OWN_PASSWORD", "PIP_RETRIES"]
    for name in outside + inside:
        monkeypatch.setenv(name, f"value of {name}")
    passed = passed_variables()
    assert set(inside) <= passed.keys()
    assert passed.keys().isdisjoint(outside)


def test_pips_files_become_variables_that_need_no_working_folder(monkeypatch, tmp_path):
    write({"pip.conf": "[global]\nno-index = yes\nfind-links =\n  wheels\n  https://links.test/", "wheels/a.whl": ""})
    write({"my pins.txt": ""})
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    monkeypatch.setenv("PIP_CONSTRAINT", "my pins.txt")
    passed = passed_variables()
    assert passed["PIP_NO_INDEX"] == "yes"
    assert passed["PIP_FIND_LINKS"] == f"{tmp_path}/wheels https://links.test/"
    assert {tmp_path / "wheels", tmp_path / "my pins.txt"} <= local_files(passed, [])


def test_netrc_gives_only_the_logins_of_indexes(monkeypatch):
    write({"home/.netrc": "machine index.test login me password a@b\nmachine upload.test login me password upload"})
    monkeypatch.setenv("PIP_INDEX_URL", "https://index.test/simple")
    assert passed_variables()["PIP_INDEX_URL"] == "https://me:a%40b@index.test/simple"


@pytest.mark.parametrize(
    ("user", "provider", "login"),
    [("me@", "auto", "me:of-me@"), ("", "subprocess", "found:its@"), ("", "auto", ""), ("me@", "disabled", "me@")],
)
def test_the_keyring_is_asked_outside_where_pip_would_ask(monkeypatch, user, provider, login):
    script = """#!/bin/sh
        if [ "$1" = get ]; then echo "of-$3"; else echo '{"username": "found", "password": "its"}'; fi
    """
    (write({"keyring": script}, "bin") / "keyring").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", provider)
    monkeypatch.setenv("PIP_INDEX_URL", f"https://{user}index.test/simple")
    assert passed_variables()["PIP_INDEX_URL"] == f"https://{login}index.test/simple"


def test_an_index_with_the_uploads_password_is_kept_from_the_build(monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", "one-for-both")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:one-for-both@index.test/simple")
    passed = passed_variables()
    assert "one-for-both" in passed["PIP_INDEX_URL"]
    assert "one-for-both" not in str(without_upload_credentials(passed))


def test_the_files_of_a_local_index_and_behind_links_are_found(tmp_path):
    page = f'<a href="../../packages/ab/cd/a.whl#sha256=0">a</a> <a href="{tmp_path.as_uri()}/far/b.whl">b</a>'
    write({"web/simple/a/index.html": page, "web/packages/ab/cd/a.whl": "", "web/private": "", "far/b.whl": ""})
    write({"real/c.whl": "", "wheels/d.whl": ""})
    Path("wheels/c.whl").symlink_to("../real/c.whl")
    found = local_files({"PIP_FIND_LINKS": f"{tmp_path}/wheels /no/such"}, [f"'{tmp_path.as_uri()}/web/simple'"])
    assert found == {tmp_path / name for name in ("web/simple", "web/packages", "far", "wheels", "real/c.whl")}


def test_only_the_run_folder_and_caches_are_writable_and_logins_are_hidden(tmp_path, cache, monkeypatch):
    logins = [".pypirc", ".netrc", ".aws/credentials", "token", ".git/config", ".git/modules/third/party/config"]
    home = write(dict.fromkeys([*logins, "config", "out/report.json"], ""), "home")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(home / "token"))
    image = Image("name", "sha256:1")
    mounts, _ = container_setup.prepare(image, tmp_path / "tools", "", readable=[home], writable=home / "out")
    uv_cache = home / ".cache/uv/wheel-check-images/1"
    assert {mount.source for mount in mounts if mount.is_writable} == {home / "out", cache, uv_cache}
    assert {mount.target for mount in mounts if mount.source == Path(os.devnull)} == {home / name for name in logins}


def test_the_tools_need_nothing_but_their_mounts(monkeypatch, tmp_path):
    """Links stand in for the mounts."""
    for name in ("TOOLS", "PYTHON", "FALLBACKS", "HOST"):
        monkeypatch.setattr(container_tools, name, Path(f"{tmp_path}{getattr(container_tools, name)}"))
    for mount in container_tools.write_tools(tmp_path / "written"):
        mount.target.parent.mkdir(parents=True, exist_ok=True)
        mount.target.symlink_to(mount.source)
    code = "import sys, ssl, msgspec, wheel_check; print(sys.executable, *(m.__file__ for m in (ssl, msgspec, wheel_check)))"
    paths = subprocess.check_output([container_tools.PYTHON, "-Pc", code], text=True, env={"PYTHONHOME": "/no"}).split()
    assert paths[0] == str(container_tools.PYTHON)
    assert all(path.startswith(str(container_tools.HOST)) for path in paths[1:])
    for program in (container_tools.TOOLS / "bin/uv", container_tools.FALLBACKS / "git"):
        assert subprocess.check_output([program, "--version"], text=True).startswith(program.name)


def test_a_snapshot_needs_gits_objects_and_the_users_linked_files_but_not_the_systems(tmp_path):
    write({"shared/a.h": ""})
    project(folder="origin")
    git("clone", "-q", "--shared", "origin", "clone")
    Path("clone/shared").symlink_to("../shared")
    Path("clone/system.h").symlink_to("/usr/include/stdio.h")
    source = BuildSource(tmp_path / "build", snapshot.take(tmp_path / "clone", tmp_path / "build" / TREE))
    assert source.outside_paths() == {
        tmp_path / name for name in ("shared", "clone/.git/objects", "origin/.git/objects")
    }
    assert source.seen_at(Path("/there")).snapshot.project == Path("/there", TREE)


@pytest.mark.parametrize(
    ("given", "version", "abi"),
    [("3.12", "3.12", "cp312"), ("cp313t", "3.13t", "cp313t"), ("python3.10.4", "3.10.4", "cp310")],
)
def test_a_python_is_asked_for_by_its_version(given, version, abi):
    assert image_pythons.portable_request(given) == version
    assert image_pythons.abi_of(version) == abi
    assert image_pythons.portable_request(sys.executable) == OWN


@pytest.mark.parametrize(
    ("offsets", "request_", "on_path", "expected"),
    [([-1, 0, 1], None, True, 0), ([-2, 1, 3], None, False, 1), ([1], None, True, "path"), ([-1, 1], -1, True, -1)],
)
def test_which_of_the_images_pythons_is_taken(monkeypatch, tmp_path, offsets, request_, on_path, expected):
    def executable(offset):
        return "{0}/cp3{1}-cp3{1}/bin/python".format(tmp_path, sys.version_info.minor + offset)

    def find_python(request):
        if "/" in request or (on_path and request == OWN):
            return request
        raise RunnerError("there is none")

    write(dict.fromkeys([*map(executable, offsets), "cp38-cp38/bin/python", "pp310-pypy310/bin/python"], ""))
    monkeypatch.setattr(image_pythons, "MANYLINUX_PYTHONS", tmp_path)
    monkeypatch.setattr(image_pythons, "find_python", find_python)
    version = request_ and f"3.{sys.version_info.minor + request_}"
    assert image_pythons.find_image_python(version, "x") == (OWN if expected == "path" else executable(expected))
    with pytest.raises(RunnerError, match=r"the image x has no Python 3\.99"):
        image_pythons.find_image_python("3.99", "x")
