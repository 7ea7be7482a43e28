"""A snapshot that takes over an earlier one's files is the same as a new one, whatever has happened since."""

import os
import shutil
import time
from pathlib import Path

import pytest
from support import commit, git, project, write

from wheel_check.host import snapshot
from wheel_check.host.spare_copy import SpareCopy

FILES = {"same/a": "a", "pkg/b": "b", "pkg/deep/c": "c", "d": "d", ".gitignore": "ignored*"}


def contents(tree):
    found = {}
    for path in tree.rglob("*"):
        if ".git" not in path.parts:
            status, is_file = path.lstat(), path.is_file() and not path.is_symlink()
            content = (path.read_bytes(), status.st_mtime, status.st_nlink) if is_file else path.is_symlink()
            found[str(path.relative_to(tree))] = status.st_mode, content
    return found


def edit_and_hide(tree):
    before = (tree / "pkg/b").stat()
    (tree / "pkg/b").write_text("B")
    os.utime(tree / "pkg/b", ns=(before.st_atime_ns, before.st_mtime_ns))


def folder_to_link(tree):
    (tree / "pkg").rename(tree / "moved")
    (tree / "pkg").symlink_to("moved")


def file_to_folder(tree):
    (tree / "d").unlink()
    write({"d/inner/e": "e"}, tree)


def folder_to_file(tree):
    shutil.rmtree(tree / "pkg")
    write({"pkg": "now a file"}, tree)


CHANGES = [
    edit_and_hide,
    folder_to_link,
    file_to_folder,
    folder_to_file,
    lambda tree: write({"pkg/new.py": "", "ignored.txt": "", "build/empty/none": None}, tree),
    lambda tree: (tree / "pkg/deep/c").unlink(),
    lambda tree: ((tree / "d").chmod(0o755), (tree / "pkg").chmod(0o700)),
    lambda tree: (tree.parent / "link").hardlink_to(tree / "d"),
    lambda tree: (write({"d": "committed"}, tree), commit(tree), git("tag", "v2", folder=tree)),
]


@pytest.mark.parametrize("is_in_checkout", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_the_next_copy_is_clean(tmp_path, change, is_in_checkout):
    checkout, spare = project(FILES, folder="checkout"), SpareCopy()
    built = snapshot.take(checkout, tmp_path / "build/src", spare=spare).project
    before = (built / "same/a").stat()
    time.sleep(0.02)  # a tick of the file system's clock
    change(checkout if is_in_checkout else built)
    original = contents(checkout)
    spare.keep_in_scratch(built, tmp_path)
    second = snapshot.take(checkout, tmp_path / "second", spare=spare)
    fresh = snapshot.take(checkout, tmp_path / "fresh")
    assert (contents(second.project), second.source) == (contents(fresh.project), fresh.source)
    for words in (("status", "--porcelain"), ("log", "--decorate")):
        assert git(*words, folder=second.project) == git(*words, folder=fresh.project)
    assert contents(checkout) == original
    if not is_in_checkout:
        assert (second.project / "same/a").stat().st_ctime_ns == before.st_ctime_ns


def test_a_tree_that_the_build_replaced_with_a_link_to_the_checkout_is_left_alone(tmp_path):
    checkout, spare = project(FILES, folder="checkout"), SpareCopy()
    built = snapshot.take(checkout, tmp_path / "build/src", spare=spare).project
    shutil.rmtree(built)
    built.symlink_to(checkout)
    original = contents(checkout)
    spare.keep_in_scratch(built, tmp_path)
    assert contents(snapshot.take(checkout, tmp_path / "second", spare=spare).project).keys() == original.keys()
    assert (contents(checkout), Path(checkout, ".git").is_dir()) == (original, True)
