"""The copy of the source that a build works on."""

import os
import sys
import zipfile
from pathlib import Path

import pytest
from support import C_PROJECT, PURE_PROJECT, SUFFIX, check, commit, git, project, write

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
    write({f"build/lib.{platform}/demo/stale.py": "", f"demo/_old{SUFFIX}": "", "demo/__pycache__/x.pyc": ""})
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
