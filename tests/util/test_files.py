"""Nothing outside wheel-check's own folders is ever removed or replaced."""

import ast
from pathlib import Path

import pytest
from support import C_PROJECT, ROOT, check, commit, make_wheel, project, write

from wheel_check.util import files
from wheel_check.util.errors import UsageError

NAMESPACE_PROJECT = {
    "pyproject.toml": C_PROJECT["pyproject.toml"],
    "setup.py": "from setuptools import setup\nsetup(packages=['acme.core'])",
    "tests/test_core.py": "from acme import core\ndef test_it(): assert core\n",
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def ours(tmp_path):
    """A folder of ours with a link to a folder of the user's."""
    write({"theirs/work/notes.txt": "uncommitted", "ours/file": "ours"})
    (tmp_path / "ours/link").symlink_to(tmp_path / "theirs")
    return tmp_path / "ours"


@pytest.mark.parametrize("name", ["link/work", "link/work/notes.txt", "../theirs", "link/work/..", ".."])
def test_a_path_that_leaves_our_folder_is_refused(ours, name):
    before = contents("theirs")
    with pytest.raises(UsageError, match="outside"):
        files.remove(ours / name, inside=ours)
    with pytest.raises(UsageError, match="outside"):
        files.replace(ours / "file", ours / name, inside=ours)
    assert contents("theirs") == before


def test_removing_a_folder_does_not_follow_its_links(ours):
    before = contents("theirs")
    ours.chmod(0o500)
    files.remove(ours, inside=ours)
    assert not ours.exists()
    assert contents("theirs") == before


def test_a_path_behind_a_link_can_be_made_ours(ours):
    write({"theirs/other.txt": "other"})
    before = contents("theirs")
    files.make_parents(ours / "link/work/notes.txt", inside=ours)
    files.remove(ours / "link/work/notes.txt", inside=ours)
    assert (ours / "link/other.txt").read_text() == "other"
    assert contents("theirs") == before


def test_a_package_behind_a_link_that_leaves_the_repository_is_not_changed(offline):
    write({"outside/acme/core/__init__.py": "", "outside/acme/core/notes.txt": "uncommitted"})
    before = contents("outside")
    project(NAMESPACE_PROJECT, folder="repo").joinpath("acme").symlink_to("../outside/acme")
    commit("repo")
    result = check("run", "-C", "repo")
    assert result.status == 0
    assert contents("outside") == before


def test_included_files_behind_such_a_link_are_copied_and_not_changed(offline):
    write({"outside/a.bin": "data"})
    before = contents("outside")
    config = 'build.include = ["data/*.bin"]\nbuild.before = "echo changed > data/a.bin"'
    project(config=config, folder="repo").joinpath("data").symlink_to("../outside")
    commit("repo")
    result = check("build", "-C", "repo")
    assert result.status == 0
    assert contents("outside") == before


def test_a_link_in_the_run_folder_is_not_followed():
    wheel = make_wheel()
    assert check("audit", wheel, "--out", "run").status == 0
    write({"outside/libmine.so": "mine"})
    Path("run/graft").symlink_to(Path("outside").absolute())
    result = check("audit", wheel, "--out", "run")
    assert result.status == 2
    assert Path("outside/libmine.so").exists()


def test_no_other_module_removes_or_renames_files():
    forbidden = {"unlink", "rmtree", "rmdir", "rename", "os.remove", "os.replace", "shutil.move", "TemporaryDirectory"}
    found = []
    for file in (ROOT / "wheel_check").rglob("*.py"):
        if file.name in ("files.py", "locks.py") or file.parent.name == "guest":  # guest code cannot import the rest
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call):
                name = ast.unparse(node.func)
                is_path_replace = name.endswith(".replace") and len(node.args) == 1 and not node.keywords
                if is_path_replace or {name, name.rpartition(".")[2]} & forbidden:
                    found.append(f"{file.name}: {name}")
    assert found == []
