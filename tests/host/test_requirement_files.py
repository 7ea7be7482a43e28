"""Requirement lists and files: nothing in them is dropped."""

from pathlib import Path

import pytest
from support import check, make_wheel, write

from wheel_check.config.project import Project
from wheel_check.config.schema import Test as Settings
from wheel_check.formats.metadata import Metadata
from wheel_check.host.requirement_files import may_name_local_paths
from wheel_check.stages.common.requirements import test_requirements as requirements_of
from wheel_check.util.errors import UsageError

EXTRA = 'Provides-Extra: plots\nRequires-Dist: from_extra; extra == "plots"\n'
LOCAL_PACKAGE = """
    [build-system]
    requires = ["setuptools"]
    [project]
    name = "from-path"
    version = "1"
    [tool.setuptools]
    py-modules = ["from_path"]
"""


def expecting(statement):
    return {"test_a.py": f"import demo\ndef test_a():\n    {statement}"}


@pytest.mark.parametrize("own", ["-e .[plots]", "demo[plots]"])
def test_every_kind_of_line_is_installed(local_wheels, own):
    for name in ("indented", "nested", "from_extra"):
        make_wheel(name=name, folder=local_wheels)
    make_wheel(name="linked", folder="wheels")
    lines = f"# why\n  indented\n-r more/nested.txt\n-e ./helpers/local\n--find-links wheels\nlinked\n{own}\n"
    write(expecting("import indented, nested, from_path, from_extra, linked"))
    write({"helpers/local/pyproject.toml": LOCAL_PACKAGE, "helpers/local/from_path.py": ""})
    write({"requirements-test.txt": lines.encode(), "more/nested.txt": "nested\r\n".encode("utf-16")})
    assert check("test", make_wheel(metadata=EXTRA, folder="dist")).status == 0
    assert sorted(path.name for path in Path("helpers/local").iterdir()) == ["from_path.py", "pyproject.toml"]


@pytest.mark.slow
def test_an_edit_to_a_local_package_is_noticed(offline):
    write({"helpers/local/pyproject.toml": LOCAL_PACKAGE, "requirements-test.txt": "./helpers/local"})
    for value in (1, 2):
        write(
            {"helpers/local/from_path.py": f"X = {value}"}
            | expecting(f"import from_path; assert from_path.X == {value}")
        )
        assert check("test", make_wheel(folder="dist")).status == 0


@pytest.mark.parametrize(
    "config",
    ['test.requires = ["-r a b/r.txt", "-c c.txt"]', 'test.requires = ["lib"]\nenvironment.constraints = ["-c c.txt"]'],
)
def test_lists_take_files(local_wheels, config):
    for version in ("1", "2"):
        make_wheel({"lib.py": f"V = {version}"}, name="lib", version=version, folder=local_wheels)
    write({"a b/r.txt": "lib", "c.txt": "lib<2"} | expecting("import lib; assert lib.V == 1"))
    assert check("test", make_wheel(), config=config).status == 0


def test_a_missing_file_is_named(offline):
    result = check("test", make_wheel(), config='test.requires = ["-r gone.txt"]')
    assert result.status == 2
    assert "gone.txt" in result.says("run-usage")


@pytest.mark.parametrize(
    ("pyproject", "expected"),
    [
        ('[dependency-groups]\nA_b = ["x"]\nTest = ["y", { include-group = "a-b" }]', ["y", "x"]),
        ("[tool.cibuildwheel]\ntest-requires = \"'x >= 1' -r {project}/r.txt\"", ["x >= 1", "-r r.txt"]),
        ('[tool.cibuildwheel]\ntest-requires = ["x", "-r r.txt"]', ["x", "-r r.txt"]),
    ],
)
def test_declared_requirements(pyproject, expected):
    project = Project(write({"pyproject.toml": pyproject}))
    assert requirements_of(Settings(), project, Metadata(b"")) == ["pytest>=7", *expected]


def test_a_group_that_includes_itself():
    project = Project(write({"pyproject.toml": '[dependency-groups]\ntest = [{ include-group = "test" }]'}))
    with pytest.raises(UsageError, match="dependency group 'test' is invalid"):
        project.group("test")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "pytest>=8  # see ./notes\n\nsix[a] ; python_version > '3' \\\n  --hash=sha256:00\n-i https://a.example/b",
            False,
        ),
        *((line, True) for line in (".", "-e .[test]", "libs/a", "a @ file:///a", "-r more.txt", "-f wheels", "${A}")),
        *((line, True) for line in ("a-1-py3-none-any.whl", "a-1.tar.gz", "six\r./a", "\ufeff.")),
    ],
)
def test_the_project_is_copied_only_for_a_file_that_may_name_a_part_of_it(text, expected):
    Path("requirements.txt").write_text(text, encoding="utf-8")
    assert may_name_local_paths([Path("requirements.txt")]) == expected
