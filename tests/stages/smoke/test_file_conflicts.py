"""Two installed packages that put different bytes at one path."""

import pytest
from support import check, make_wheel

from wheel_check.formats.metadata import Metadata
from wheel_check.host.installed_files import InstalledPackage
from wheel_check.stages.smoke.file_conflicts import check_file_conflicts

METADATA = Metadata(b"Name: demo\nRequires-Dist: left\nRequires-Dist: right\n")


def package(name, *paths):
    return InstalledPackage(name, dict.fromkeys(paths, f"sha256={name}"), is_from_host=False)


@pytest.mark.parametrize(
    ("first", "second", "path", "severity"),
    [
        ("demo", "indirect", "shared/util.py", "error"),
        ("demo", "left", "shared/__init__.py", "error"),
        ("demo", "left", "../../../bin/tool", "error"),
        ("demo", "left", "README.md", "warning"),
        ("demo", "left", "tests/__init__.py", "warning"),
        ("left", "right", "backend/_c.abi3.so", "error"),
        ("left", "right", "backend/version.py", "warning"),
        ("left", "indirect", "backend/_c.abi3.so", "warning"),
    ],
)
def test_the_severity_depends_on_the_file_and_on_who_ships_it(first, second, path, severity):
    findings = check_file_conflicts(METADATA, [package(first, path), package(second, path)])
    assert [(finding.severity, finding.where) for finding in findings] == [(severity, path)]


def test_the_init_file_of_an_old_style_namespace_only_warns():
    packages = [package(name, "space/__init__.py", f"space/{name}/__init__.py") for name in ("demo", "left")]
    assert [finding.severity for finding in check_file_conflicts(METADATA, packages)] == ["warning"]


def test_overwriting_a_dependency_is_an_error_and_leaves_the_cached_environment_sound(local_wheels):
    make_wheel({"base/__init__.py": "", "base/value.py": "X = 1"}, name="base", folder=local_wheels)
    files, metadata = {"demo/__init__.py": "import base.value"}, "Requires-Dist: base\n"
    result = check("smoke", make_wheel(files | {"base/value.py": "X = 2"}, metadata=metadata))
    assert result.errors == {"smoke-file-conflict"}
    assert "base and demo install different files at base/value.py" in result.says("smoke-file-conflict")
    files = {"demo/__init__.py": "import base.value\nassert base.value.X == 1", "base/__init__.py": ""}
    assert check("smoke", make_wheel(files, metadata=metadata)).report["findings"] == []
