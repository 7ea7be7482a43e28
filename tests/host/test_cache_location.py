"""Each user gets a cache that they can write and that no other user can."""

import os
import tempfile
from pathlib import Path

import pytest
from support import check, project

from wheel_check.host import cache
from wheel_check.util.errors import RunnerError

OTHER = 20001
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def wanted(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEEL_CHECK_CACHE", str(tmp_path / "wanted"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "wanted").mkdir(0o755)
    return tmp_path / "wanted"


@pytest.mark.parametrize(("mode", "is_shared"), [(0o755, False), (0o1777, True), (0o2775, True)])
def test_a_shared_folder_has_a_private_part_for_each_user(wanted, mode, is_shared, capsys):
    wanted.chmod(mode)
    assert cache.root() == (wanted / f"user-{os.geteuid()}" if is_shared else wanted)
    assert cache.folder("environments").stat().st_mode & 0o077 == 0
    assert cache.uv_variables() == {}
    assert capsys.readouterr().err == ""


@needs_root
@pytest.mark.parametrize(
    ("mode", "of_other_user"), [(0o777, None), (0o755, "."), (0o1777, "."), (0o1777, f"user-{os.geteuid()}")]
)
def test_a_folder_that_another_user_could_change_is_not_used(wanted, tmp_path, mode, of_other_user, capsys):
    wanted.chmod(mode)
    if of_other_user:
        (wanted / of_other_user).mkdir(exist_ok=True)
        os.chown(wanted / of_other_user, OTHER, OTHER)
    assert cache.root() == cache.root() == tmp_path / "home/.cache/wheel-check"
    assert capsys.readouterr().err.count("another user") == 1


def test_without_a_usable_home_both_caches_are_in_the_temporary_folder(wanted, tmp_path, monkeypatch):
    monkeypatch.delenv("WHEEL_CHECK_CACHE")
    Path("home").touch()
    assert cache.root() == tmp_path / f"wheel-check-cache.{os.geteuid()}"
    assert cache.uv_variables() == {"UV_CACHE_DIR": str(cache.root() / "uv")}


def test_a_link_in_place_of_that_folder_is_refused(wanted, monkeypatch):
    monkeypatch.delenv("WHEEL_CHECK_CACHE")
    Path("home").touch()
    Path(f"wheel-check-cache.{os.geteuid()}").symlink_to(wanted)
    with pytest.raises(RunnerError, match="no place for the cache"):
        cache.root()


@pytest.mark.usefixtures("offline")
def test_caches_with_relative_paths_in_the_checkout_are_kept_and_are_no_part_of_the_source():
    project(config="""build.before = 'mkdir -p "$CCACHE_DIR" && touch "$CCACHE_DIR/object"'""")
    variables = {"WHEEL_CHECK_CACHE": "ours", "UV_CACHE_DIR": "uv", "CCACHE_DIR": "ccache"}
    assert check("build", env=variables).status == 0
    assert Path("ccache/object").exists() and Path("uv/CACHEDIR.TAG").exists()
    Path("stray.txt").touch()
    assert check("build", env=variables).report["source"]["dirty"] == ["stray.txt"]
