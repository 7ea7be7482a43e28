"""The repository itself: what it ships, and what its guest code imports."""

import ast
import shutil
import sys
import zipfile

import pytest
from support import ROOT, check


def test_only_the_package_ships_and_it_passes_its_own_audit(offline):
    shutil.copytree(ROOT, "copy", ignore=shutil.ignore_patterns(".*"))  # the package may be a link to an installed one
    assert check("build", "-C", "copy", "--out", "run").status == 0
    result = check("audit", "-C", "copy", "--out", "run")
    names = zipfile.ZipFile(result.wheel("run")).namelist()
    assert result.status == 0
    assert {name.partition("/")[0] for name in names if "dist-info" not in name} == {"wheel_check"}
    assert {"wheel_check/cli/workflow.yml", "wheel_check/reports/report.css"} <= set(names)


@pytest.mark.parametrize("file", sorted((ROOT / "wheel_check/guest").glob("*.py")), ids=lambda file: file.stem)
def test_guest_code_needs_only_the_standard_library(file):
    imported = set()
    for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names <= {"pytest", "_pytest", "torch", "coverage"}
