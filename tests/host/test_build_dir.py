from support import write

from wheel_check.config.project import Project
from wheel_check.host.build_dir import project_label


def label(folder, setup):
    return project_label(Project(write({"setup.py": setup}, folder)))


def test_a_name_in_setup_py_is_found_whatever_else_changes():
    assert label("a", "import setuptools\nsetuptools.setup(name='ibex', version='1')") == "ibex"
    assert label("b", "NAME = 'ibex'\nExtension(name='other')\nsetup(name=NAME, version='2')") == "ibex"


def test_computed_names_differ_between_projects_but_not_between_checkouts():
    ibex, kudu = "setup(name='IBEX'.lower())", "setup(name='KUDU'.lower())"
    assert label("a", ibex) == label("b", ibex)
    assert len({label("a", ibex), label("c", kudu), label("d", "not Python (")}) == 3
