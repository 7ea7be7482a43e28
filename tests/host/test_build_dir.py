import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import check, project, wait_for, write

from wheel_check.config.project import Project
from wheel_check.host.build_dir import is_substitute, lock_build_dir, project_label


def label(folder, setup):
    return project_label(Project(write({"setup.py": setup}, folder)))


def test_a_name_in_setup_py_is_found_whatever_else_changes():
    assert label("a", "import setuptools\nsetuptools.setup(name='ibex', version='1')") == "ibex"
    assert label("b", "NAME = 'ibex'\nExtension(name='other')\nsetup(name=NAME, version='2')") == "ibex"


def test_computed_names_differ_between_projects_but_not_between_checkouts():
    ibex, kudu = "setup(name='IBEX'.lower())", "setup(name='KUDU'.lower())"
    assert label("a", ibex) == label("b", ibex)
    assert len({label("a", ibex), label("c", kudu), label("d", "not Python (")}) == 3


def test_projects_from_one_template_differ_by_their_packages():
    setup = "setup(**read_about_file())"
    write({"a/src/ibex/__init__.py": "", "b/src/ibex/__init__.py": "", "b/tests/__init__.py": ""})
    write({"c/src/kudu/__init__.py": ""})
    assert label("a", setup) == label("b", setup) != label("c", setup)


def test_a_build_waits_only_for_its_own_name_and_says_for_what(tmp_path):
    said = []

    def build(name):
        with lock_build_dir(tmp_path, name, said.append) as folder:
            return folder

    with ThreadPoolExecutor() as threads, lock_build_dir(tmp_path, "ibex", said.append) as first:
        assert build("kudu") != first
        assert said == []
        second = threads.submit(build, "ibex")
        wait_for(lambda: said)
        assert not second.done()
    assert second.result() == first
    assert not is_substitute(first)
    assert f"another build of ibex (process {os.getpid()} " in said[0]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", ["link", "folder"])
def test_a_build_folder_that_is_not_ours_is_left_alone(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("wheel_check.host.build_dir._TIME_TO_LOCK", 0)
    theirs = write({"w/notes.txt": "theirs"}, tmp_path / ("elsewhere" if kind == "link" else "wheel-check-ibex"))
    if kind == "link":
        (tmp_path / "wheel-check-ibex").symlink_to(theirs)
    elif os.geteuid() == 0:
        os.chown(theirs, 20001, 20001)
    else:
        pytest.skip("needs root")
    with lock_build_dir(tmp_path, "ibex", pytest.fail) as folder:
        assert is_substitute(folder)
    assert [path.name for path in theirs.rglob("*")] == ["w", "notes.txt"]


def test_a_build_in_a_substitute_folder_passes_with_a_warning(tmp_path, offline):
    (tmp_path / "wheel-check-demo-default").symlink_to("elsewhere")
    project(config=f'build.root = "{tmp_path}"', folder="p")
    result = check("build", "-C", "p")
    assert result.status == 0
    assert "wheel-check-demo-default+2" in result.says("build-other-folder")
