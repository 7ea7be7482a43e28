"""The configuration that `init` makes from what a project says."""

import fnmatch
import platform
import shlex
import tomllib
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

from wheel_check.cli.first_config import shell
from wheel_check.cli.first_config.cibuildwheel import selects
from wheel_check.cli.first_config.draft import Draft
from wheel_check.cli.first_config.proposal import propose
from wheel_check.config.loading import Configuration
from wheel_check.config.project import Project

CPU = platform.machine()
PROJECT = '[project]\nname = "demo"\nrequires-python = ">=3.11,<3.14"\n'
GROUPS = '[dependency-groups]\ntest = ["pytest"]\nmore = ["scipy", { include-group = "test" }]\n'
TORCH_INDEX = "https://wheels.example.org/whl/cu130"


def proposed(files):
    """Return the settings as the file has them, which must load, and its comments."""
    write(files)
    text = propose(Project(Path()), Path()).as_toml()
    Path("wheel-check.toml").write_text(text)
    Configuration(Path())
    return tomllib.loads(text), "\n".join(line for line in text.splitlines() if line.startswith("#"))


def translated(settings):
    pyproject = f"{PROJECT}{GROUPS}[tool.cibuildwheel]\n{dedent(settings)}"
    return proposed({"pyproject.toml": pyproject, "tests/slow/test_a.py": ""})


@pytest.mark.parametrize(
    ("settings", "pythons"),
    [
        ("", "3.11 3.12 3.13"),
        ('build = "cp3{10..12}-* pp*"\nskip = ["cp311-manylinux*", "*-win32"]', "3.12"),
        ('build = ["cp31[!2]-*"]\nlinux.skip = "*-musllinux_*"', "3.11 3.13"),
        ('enable = ["cpython-freethreading"]\nskip = "cp3{11,12}-*"', "3.13 3.13t"),
    ],
)
def test_pythons(settings, pythons):
    assert translated(settings)[0]["matrix"]["python"] == pythons.split()


@pytest.mark.parametrize(
    ("settings", "key", "value"),
    [
        (f"manylinux-{CPU}-image = 'manylinux2014'", "build.image", f"quay.io/pypa/manylinux2014_{CPU}"),
        (f"linux.manylinux-{CPU}-image = 'example.org/a:1'", "build.image", "example.org/a:1"),
        ("environment.A = '1'\nlinux.environment.B = 2\nmacos.environment.C = '3'", "build.env", {"B": "2"}),
        (r'''environment = "A='$ORIGIN x' B=\"$A/y\" PATH=$PATH:/z"''', "build.env", {"A": "$ORIGIN x", "B": "$ORIGIN x/y"}),
        (r"environment.LDFLAGS = '$LDFLAGS -rpath=\$ORIGIN'", "build.env", {"LDFLAGS": " -rpath=$ORIGIN"}),
        ("environment = { CC = 'cc', A = '1' }\ntest-environment = 'B=2'", "test.env", {"A": "1", "B": "2"}),
        (f"environment.PIP_EXTRA_INDEX_URL = '{TORCH_INDEX}'", "environment.torch-index", TORCH_INDEX),
        ("""config-settings = "a.b=1 c='x y' c=z" """, "build.config-settings", {"a.b": "1", "c": ["x y", "z"]}),
        ("config-settings.build-dir = '{project}/b'", "build.config-settings", {"build-dir": "./b"}),
        ("before-build = 'pip install -U ninja -r {project}/r.txt && make'", "build.requires", ["ninja", "-r ./r.txt"]),
        ("before-build = ['pip install ninja', 'cd {package}/a', 'make']", "build.before", ["cd ./a && make"]),
        ("before-build = '''export A=1\nmake'''", "build.before", ["export A=1\nmake"]),
        (f"before-build = 'pip install torch -i {TORCH_INDEX}'", "environment.torch-index", TORCH_INDEX),
        ("repair-wheel-command = 'auditwheel repair --exclude a.so --exclude=b.so {wheel}'", "repair.exclude", ["a.so", "b.so"]),
        ("repair-wheel-command = 'auditwheel repair --plat manylinux_2_28 {wheel}'", "repair.platform", "manylinux_2_28"),
        ("repair-wheel-command = ''", "repair.strategy", "none"),
        ("""test-requires = "a 'b>1'"\ntest-extras = "x,y" """, "test.requires", ["a", "b>1", "demo[x,y]"]),
        ("test-groups = ['more']\nbefore-test = 'uv pip install a'", "test.requires", ["scipy", "pytest", "a"]),
        ("test-groups = ['test']\ntest-command = 'pytest {project}/tests'", "test", {"paths": ["tests"]}),
        ("test-command = 'python -m pytest --strict tests -n 2'", "test", {"paths": ["tests"], "args": ["--strict"], "jobs": 2}),
        ("test-command = 'pytest -n auto'", "test", {"jobs": "auto"}),
        ("test-command = 'pytest --ignore tests/slow'", "test", {"args": ["--ignore", "tests/slow"]}),
        ("test-command = 'cd {project}/tests && A=1 pytest slow'", "test", {"directory": "tests", "env": {"A": "1"}, "paths": ["slow"]}),
        ("test-command = ['make data', 'pytest']", "test", {"before": ["make data"]}),
        ("test-command = 'pytest && python {project}/b.py'", "check", [{"name": "test-command", "command": "python ./b.py"}]),
    ],
)  # fmt: skip
def test_a_setting_is_carried_over(settings, key, value):
    found = translated(settings)[0]
    for part in key.split("."):
        found = found[part]
    assert found == value


@pytest.mark.parametrize(
    ("settings", "comment"),
    [
        ("before-all = 'yum install -y zlib-devel'", "before-all: it runs as root"),
        ("before-build = 'sudo make install'", "`sudo make install`: it installs"),
        ("environment.A = '$(nproc)'", "environment `A`: a shell works out"),
        ("environment.A = '/project/lib'", "a path in cibuildwheel's container"),
        ('environment = "A=\'x"', "quotes do not match"),
        ("test-requires = ['a=1']", "not a requirement"),
        ("test-groups = ['absent']", "test-groups: cannot read it"),
        ("repair-wheel-command = 'my-tool {wheel}'", "`my-tool {wheel}`"),
        ("test-skip = 'cp312-*'", "Take 3.12 out"),
        ("enable = ['pypy']\nwindows.archs = 'x86'", "musllinux, windows, pypy"),
        ('"new\\nkey" = 1', "new key: wheel-check has no such setting"),
        ("build = '*-win*'", "all of it, because it selects no build"),
        ("build = 'cp3{11-*'", "all of it, because the brackets"),
        ("before-build = 'make {pyton}'", "unknown placeholder {pyton}"),
        ("overrides = 1", "all of it"),
    ],
)
def test_what_is_not_carried_over_is_named(settings, comment):
    found, comments = translated(settings)
    assert comment in comments
    assert found.keys() <= {"nightly", "matrix", "publish"}


def test_overrides_become_variants():
    translated(f"""
        environment = {{ A = "1", B = "1" }}
        [[tool.cibuildwheel.overrides]]
        select = "cp311-*"
        manylinux-{CPU}-image = "manylinux2014"
        inherit.environment = "append"
        environment.B = "2"
        test-command = "python old.py"
        [[tool.cibuildwheel.overrides]]
        select = "*-musllinux*"
        environment.A = "musl"
    """)
    configuration = Configuration(Path())
    configs = {cell.name: configuration.settings(cell).config for cell in configuration.cells}
    usual = (f"quay.io/pypa/manylinux_2_28_{CPU}", {"A": "1", "B": "1"}, 0)
    assert {name: (config.build.image, config.build.env, len(config.check)) for name, config in configs.items()} == {
        "default-3.12": usual,
        "default-3.13": usual,
        "cp311-3.11": (f"quay.io/pypa/manylinux2014_{CPU}", {"A": "1", "B": "2"}, 1),
    }


def test_other_places_that_hold_cibuildwheels_settings():
    files = {"cibuildwheel.toml": "[tool.cibuildwheel]\ntest-extras = 'test'", "setup.py": "setup()"}
    files["setup.cfg"] = "[metadata]\nname = demo\n[options]\npython_requires = ==3.12.*"
    found, comments = proposed(files | {".github/workflows/a.yml": "env:\n  CIBW_SKIP: pp*\n  # CIBW_BUILD: x"})
    assert (found["matrix"]["python"], found["test"]["requires"]) == (["3.12"], ["demo[test]"])
    assert "- CIBW_SKIP in a.yml" in comments


@pytest.mark.parametrize(
    ("files", "for_build", "for_users"),
    [
        ({"setup.py": "import torch\nsetup(name='a')"}, True, True),
        ({"setup.py": "import torch\nneeds = []\nsetup(install_requires=needs)"}, True, True),
        ({"setup.py": "import torch\nneeds = []\nneeds.append(x)\nsetup(install_requires=needs)"}, True, False),
        ({"setup.py": "import torch\nsetup(install_requires=['Torch >=2'])"}, True, False),
        ({"setup.py": "import torch\nsetup()", "setup.cfg": "[options]\ninstall_requires =\n torch"}, True, False),
        ({"setup.py": "from torch import x", "pyproject.toml": PROJECT + "dependencies = ['torch']"}, True, False),
        ({"CMakeLists.txt": "find_package(Torch REQUIRED)", "pyproject.toml": PROJECT}, True, True),
        ({"pyproject.toml": PROJECT + "dependencies = ['torch-a']\n[build-system]\nrequires = ['torch']"}, False, True),
        ({"pyproject.toml": PROJECT, "src/demo/__init__.py": "import torch.nn"}, False, True),
        ({"pyproject.toml": PROJECT, "tests/__init__.py": "import torch", "setup.py": "# import torch"}, False, False),
    ],
)
def test_an_undeclared_torch(files, for_build, for_users):
    found, _ = proposed(files)
    assert found.get("build", {}).get("requires") == (["torch"] if for_build else None)
    assert found.get("environment", {}).get("user-supplied") == (["torch"] if for_users else None)


@pytest.mark.parametrize(
    ("declared", "added"),
    [("[]", ["numpy", "pybind11", "setuptools"]), ('["setuptools", "NumPy", "pybind11>=3"]', None)],
)
def test_what_setup_py_imports_is_required_for_the_build(declared, added):
    pyproject = f'{PROJECT}[build-system]\nrequires = {declared}\nbuild-backend = "setuptools.build_meta"'
    found, _ = proposed({"pyproject.toml": pyproject, "setup.py": "import pybind11, os\nfrom numpy import get_include"})
    assert found.get("build", {}).get("requires") == added


@pytest.mark.parametrize(
    ("script", "text", "variables"),
    [
        ("setup.py", "", {"FORCE_CUDA": "1"}),
        ("setup.py", 'os.environ.get("DEMO_FORCE_CUDA", "0"); getenv("DEMO_NO_CUDA")', {"DEMO_FORCE_CUDA": "1"}),
        ("CMakeLists.txt", "project(demo)", {"FORCE_CUDA": "1", "CUDAARCHS": "80-real;90"}),
        (
            "CMakeLists.txt",
            "$ENV{USE_CUDA} $ENV{X_CUDA_ARCHITECTURES}",
            {"USE_CUDA": "1", "X_CUDA_ARCHITECTURES": "80-real;90"},
        ),
    ],
)
def test_the_cuda_variant_sets_the_variables_that_the_build_reads(script, text, variables):
    found, _ = proposed({"pyproject.toml": PROJECT + 'dependencies = ["torch"]', script: text, "k.cu": ""})
    assert found["variants"]["cuda"]["build"]["env"] == {"TORCH_CUDA_ARCH_LIST": "8.0;9.0+PTX", **variables}


@pytest.mark.parametrize(
    ("name", "value", "is_cpu_only"), [("X_NO_CUDA", "1", True), ("USE_CUDA", "0", True), ("USE_CUDA", "1", False)]
)
def test_cibuildwheels_cpu_build_becomes_a_variant_that_keeps_its_name(name, value, is_cpu_only):
    settings = f'dependencies = ["torch"]\n[tool.cibuildwheel]\nenvironment = "{name}={value}"'
    found, _ = proposed({"pyproject.toml": PROJECT + settings, "k.cu": ""})
    assert ("variants" in found) == is_cpu_only
    assert (name in found.get("build", {}).get("env", {})) != is_cpu_only
    if is_cpu_only:
        assert found["variants"]["cpu"]["build"]["env"] == {name: value}
        assert "stable" not in found["variants"]["cpu"]
        assert found["variants"]["cuda"]["stable"]["name"] == "{name}-cuda"


@pytest.mark.parametrize("source", ["a.py", "a.cpp"])
def test_an_image_is_suggested_for_compiled_code(source):
    _, comments = proposed({"pyproject.toml": PROJECT, source: ""})
    assert (f'# image = "quay.io/pypa/manylinux_2_28_{CPU}"' in comments) == (source == "a.cpp")


@given(st.text("cp13*?-", min_size=1, max_size=6), st.text("cp13-", max_size=6))
def test_a_selector_matches_as_a_file_pattern_does(pattern, name):
    assert selects(pattern, name) == fnmatch.fnmatchcase(name, pattern)


@given(st.text())
def test_any_text_survives_shell_quotes_and_toml(text):
    assert list(shell.variables(f"A={shlex.quote(text)}")) == [("A", text)]
    draft = Draft({("build", "env", text): text}, not_carried=[text])
    assert tomllib.loads(draft.as_toml()) == {"build": {"env": {text: text}}}
