"""Packages that only an extra brings."""

import pytest
from support import SUFFIX, check, extension, make_wheel
from support.smoke import smoke

from wheel_check.stages.smoke.extras import project_for

pytestmark = pytest.mark.usefixtures("offline")


def test_an_inner_module_may_need_an_extra():
    files = {"demo/plot/__init__.py": "import six", f"demo/plot/_c{SUFFIX}": extension()}
    assert smoke(files).status == 1
    assert smoke(files, metadata="Provides-Extra: plot\nRequires-Dist: six; extra == 'plot'\n").status == 0
    on_windows = "Requires-Dist: six; sys_platform == 'win32'\n"
    assert smoke(files, metadata=on_windows).status == 1
    assert smoke(files, metadata=on_windows + "Requires-Dist: six; extra == 'plot'\n").status == 0


@pytest.mark.parametrize(
    ("files", "config", "extra"),
    [
        ({"demo/inner/__init__.py": "import six", f"demo/inner/_c{SUFFIX}": None}, "", "test"),
        ({"demo/cli.py": "import six"}, 'smoke.imports = ["demo.cli"]', "plot"),
        (
            {"demo/cli.py": "import six", "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nx = demo.cli:f"},
            "",
            "plot",
        ),
    ],
)
def test_an_extra_excuses_neither_what_was_asked_for_nor_a_test_dependency(files, config, extra):
    files = {name: data or extension() for name, data in files.items()}
    assert smoke(files, config, metadata=f"Requires-Dist: six; extra == '{extra}'\n").status == 1


def test_only_a_second_package_may_need_an_extra():
    extra = "Requires-Dist: six; extra == 'all'\n"
    assert smoke({"adapter/__init__.py": "import six"}, metadata=extra).status == 0
    assert smoke({"demo/__init__.py": "import six"}, metadata=extra).status == 1


@pytest.mark.parametrize(
    ("module", "project"),
    [
        ("yaml.loader", "pyyaml"),
        ("PIL", "pillow"),
        ("cupy", "cupy-cuda12x"),
        ("cv2", "opencv-python-headless"),
        ("typing_extensions", "typing-extensions"),
        ("yam", ""),
        ("torch", ""),
        ("arrow", ""),
        ("", ""),
    ],
)
def test_a_module_is_matched_with_its_project(module, project):
    projects = ["pyyaml", "pillow", "cupy-cuda12x", "opencv-python-headless", "typing-extensions", "numpy"]
    projects += ["torch-tb-profiler", "pyarrow"]
    assert project_for(module, projects) == project


def test_a_namespace_package_has_no_main_module():
    files = {"demo/adapter.py": "import six", "demo/core.py": ""}
    assert check("smoke", make_wheel(files, metadata="Requires-Dist: six; extra == 'all'\n")).status == 0


@pytest.mark.parametrize(
    ("project", "module", "requires", "status"),
    [
        ("engine_profiler", "engine_profiler", "", 1),
        ("engine_profiler", "engine_profiler", "Requires-Dist: engine\n", 0),
        ("pyengine", "engine", "", 0),
    ],
)
def test_an_extra_with_a_similar_name_must_bring_the_module(local_wheels, project, module, requires, status):
    make_wheel(name="engine", folder=local_wheels)
    make_wheel({f"{module}/__init__.py": ""}, name=project, metadata=requires, folder=local_wheels)
    files = {"demo/inner/__init__.py": "import engine", f"demo/inner/_c{SUFFIX}": extension()}
    assert smoke(files, metadata=f"Requires-Dist: {project}; extra == 'more'\n").status == status
