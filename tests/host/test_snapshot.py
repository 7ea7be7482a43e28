"""The copy of the source that a build works on."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import C_PROJECT, PURE_PROJECT, SUFFIX, check, commit, git, project, write

from wheel_check.host import snapshot

pytestmark = pytest.mark.usefixtures("offline")
SCM = """
    [build-system]
    requires = ["setuptools", "setuptools-scm"]
    build-backend = "setuptools.build_meta"
    [project]
    name = "demo"
    dynamic = ["version"]
    [tool.setuptools]
    packages = ["demo"]
    [tool.setuptools_scm]
    root = "%s"
"""


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("committed", [True, False])
def test_stale_output_stays_out(committed):
    setup = C_PROJECT["setup.py"].replace("packages=", 'package_data={"demo": ["*.so"]}, packages=')
    project(C_PROJECT | {"setup.py": setup}, committed=committed)
    platform = f"linux-{os.uname().machine}-{sys.implementation.cache_tag}"
    write(
        {
            f"build/lib.{platform}/demo/stale.py": "",
            f"demo/_old{SUFFIX}": "",
            "demo/_c.abi3.so": "",
            "demo/_c.cpython-39-x86_64-linux-gnu.so": "",
            "demo/__pycache__/x.pyc": "",
        }
    )
    result = check("build")
    assert {name for name in contents(result.wheel()) if "dist-info" not in name} == {
        "demo/__init__.py",
        f"demo/_c{SUFFIX}",
    }
    assert result.report["source"]["dirty"] == []


def test_uncommitted_edits_are_built_and_named():
    project(
        PURE_PROJECT | {"demo/gone.py": "", ".gitignore": "ignored.py\ngenerated.py"}, 'build.include = ["demo/gen*"]'
    )
    write({"demo/__init__.py": "EDITED = 1", "demo/new.py": "", "demo/ignored.py": "", "demo/generated.py": ""})
    Path("demo/gone.py").unlink()
    result = check("build")
    files = contents(result.wheel())
    assert files["demo/__init__.py"] == b"EDITED = 1"
    assert {name for name in files if name.startswith("demo/")} == {
        "demo/__init__.py",
        "demo/new.py",
        "demo/generated.py",
    }
    assert result.report["source"]["dirty"] == ["demo/__init__.py", "demo/gone.py", "demo/new.py"]
    assert "demo/new.py" in result.says("build-dirty")


def test_setuptools_scm_in_a_subfolder_with_a_submodule():
    project({"vendored.py": "V = 1"}, folder="library")
    project({"py/pyproject.toml": SCM % "..", "py/demo/__init__.py": "", "py/demo/data.txt": "d"}, folder="repo")
    git("submodule", "add", str(Path("library").absolute()), "py/demo/third", folder="repo")
    commit("repo")
    git("tag", "v2.5", folder="repo")
    result = check("build", "-C", "repo/py", "--out", "run")
    assert result.wheel("run").name == "demo-2.5-py3-none-any.whl"
    assert {"demo/data.txt", "demo/third/vendored.py"} <= contents(result.wheel("run")).keys()
    write({"repo/py/demo/third/vendored.py": "V = 2"})
    assert check("build", "-C", "repo/py").report["source"]["dirty"] == ["py/demo/third/vendored.py"]


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_edits_that_git_status_hides_are_still_dirty(mark):
    project()
    git("update-index", mark, "demo/__init__.py")
    assert check("build").report["source"]["dirty"] == []
    write({"demo/__init__.py": "EDITED = 1"})
    assert check("build").report["source"]["dirty"] == ["demo/__init__.py"]


def test_a_sparse_checkout_that_ignores_modes_is_clean():
    project({"pyproject.toml": SCM % ".", "demo/__init__.py": "", "docs/left_out.txt": ""})
    git("tag", "v2.5"), git("sparse-checkout", "set", "demo"), git("config", "core.fileMode", "false")
    Path("demo/__init__.py").chmod(0o755)
    assert check("build").wheel().name == "demo-2.5-py3-none-any.whl"


def test_links_lead_out_of_the_snapshot_but_never_back_into_the_source(tmp_path):
    folder = project(config='build.before = "echo changed > alias; cp link demo/data.txt"', folder="p", committed=False)
    write({"shared.txt": "shared", "p/original": "original"})
    (folder / "link").symlink_to("../shared.txt")
    (folder / "alias").symlink_to(folder / "original")
    assert contents(check("build", "-C", "p", "--out", "run").wheel("run"))["demo/data.txt"] == b"shared"
    assert (folder / "original").read_text() == "original"


def test_a_shallow_sparse_clone_without_blobs_keeps_its_history(tmp_path):
    project({"demo/__init__.py": "", "docs/left_out.txt": "text"}, folder="origin")
    commit("origin")
    git("tag", "-am", "release", "v2.5", folder="origin")
    git("config", "uploadpack.allowFilter", "true", folder="origin")
    git("clone", "-q", "--depth=1", "--filter=blob:none", "--sparse", f"file://{tmp_path}/origin", "clone")
    git("sparse-checkout", "set", "demo", folder="clone")
    copy = snapshot.take(tmp_path / "clone", tmp_path / "copy")
    assert copy.source.dirty == []
    assert git("describe", "--dirty", folder="copy") == "v2.5"
    assert git("branch", "--show-current", folder="copy") == git("branch", "--show-current", folder="clone")
    assert git("log", "--format=%H", folder="copy") == copy.source.commit


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give the checkout to another user")
def test_a_checkout_of_another_user_that_is_marked_safe(tmp_path, monkeypatch):
    folder = project(folder="p")
    subprocess.run(["chown", "-R", "12345", folder], check=True)
    write({"gitconfig": f"[safe]\ndirectory = {folder}\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    copy = snapshot.take(folder, tmp_path / "copy")
    assert git("rev-parse", "HEAD", folder="copy") == copy.source.commit


def test_a_worktree_with_a_detached_head(tmp_path):
    project(folder="p")
    git("worktree", "add", "--detach", "../tree", folder="p")
    copy = snapshot.take(tmp_path / "tree", tmp_path / "copy")
    assert git("rev-parse", "HEAD", folder="copy") == copy.source.commit
    assert git("status", "--porcelain", folder="copy") == ""


def test_files_of_a_submodule_without_its_repository_are_copied_and_dirty(tmp_path):
    project(folder="p")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor", folder="p")
    git("commit", "-qm", "submodule", folder="p")
    write({"p/vendor/code.c": ""})
    copy = snapshot.take(tmp_path / "p", tmp_path / "copy")
    assert (copy.project / "vendor/code.c").exists()
    assert copy.source.dirty == ["vendor/"]


def test_a_build_writes_nothing_through_a_link_that_leaves_the_source(tmp_path):
    write({"shared/src/demo/__init__.py": "", "shared/note.txt": "beside", "other/version.txt": "mine"})
    Path("shared/src/demo/version.txt").symlink_to("../../../other/version.txt")
    pyproject = (SCM % ".").replace('packages = ["demo"]', 'package-data = { demo = ["*.txt"] }')
    before = "echo built > src/demo/version.txt; cp src/../note.txt src/demo; echo built > new.txt"
    folder = project({"pyproject.toml": pyproject}, f'build.before = "{before}"', "p", committed=False)
    (folder / "src").symlink_to("../shared/src")
    (folder / "new.txt").symlink_to("../shared/not_there_yet.txt")
    commit("p")
    git("tag", "v2.5", folder="p")
    untouched = sorted(Path("shared").rglob("*"))
    files = contents(check("build", "-C", "p", "--out", "run").wheel("run"))
    assert (files["demo/version.txt"], files["demo/note.txt"]) == (b"built\n", b"beside")
    assert "demo-2.5.dist-info/METADATA" in files
    assert sorted(Path("shared").rglob("*")) == untouched
    assert Path("other/version.txt").read_text() == "mine"


def test_what_comes_from_behind_a_link_that_leaves_the_repository_is_dirty(tmp_path):
    write({"outside/a.bin": "data"})
    folder = project(PURE_PROJECT | {".gitignore": "ignored*", "ignored.bin": ""}, folder="p", committed=False)
    for name, target in {"inner": "demo", "dangling": "../absent", "null": os.devnull, "ignored": "../outside"}.items():
        (folder / name).symlink_to(target)
    commit("p")
    assert snapshot.take(folder, tmp_path / "1", include=["ignored.bin"]).source.dirty == []
    assert snapshot.take(folder, tmp_path / "2", include=["ignored/*.bin"]).source.dirty == ["ignored/a.bin"]
    (folder / "demo/data").symlink_to("../ignored")
    commit("p")
    assert snapshot.take(folder, tmp_path / "3").source.dirty == ["demo/data"]
