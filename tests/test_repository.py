"""The repository itself: what it ships, and whether its docs are true."""

import ast
import re
import runpy
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import msgspec
import pytest
from support import ROOT, check, write

from wheel_check.cli.commands import COMMANDS, OPTIONS
from wheel_check.config import schema as config
from wheel_check.config.loading import Configuration

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_only_the_package_ships_and_it_passes_its_own_audit(offline):
    shutil.copytree(ROOT, "copy", ignore=shutil.ignore_patterns(".*"))  # the package may be a link to an installed one
    assert check("build", "-C", "copy", "--out", "run").status == 0
    result = check("audit", "-C", "copy", "--out", "run")
    names = zipfile.ZipFile(result.wheel("run")).namelist()
    assert result.status == 0
    assert {name.partition("/")[0] for name in names if "dist-info" not in name} == {"wheel_check"}
    assert {"wheel_check/cli/workflow.yml", "wheel_check/reports/report.css"} <= set(names)


def test_generated_docs_are_current():
    for path, text in runpy.run_path(str(ROOT / "tasks/chores.py"))["generated_docs"]().items():
        assert path.read_text() == text, "run `invoke docs`"


def test_the_docs_name_every_key_option_and_command():
    text = "".join(page.read_text() for page in PAGES)
    tables = [kind for kind in vars(config).values() if isinstance(kind, type) and issubclass(kind, config.Table)]
    names = [
        f"`{field.encode_name}`"
        for table in tables
        for field in msgspec.structs.fields(table)
        if table is not config.Config
    ]
    names += [f"--{option}" for option in OPTIONS] + [each.session or f"`{each.name}" for each in COMMANDS.values()]
    assert [name for name in names if name not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_load_and_links_lead_somewhere(page):
    for example in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL):
        write({"wheel-check.toml": example})
        assert tomllib.loads(example)
        assert Configuration(Path()).cells
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


@pytest.mark.parametrize("file", sorted((ROOT / "wheel_check/guest").glob("*.py")), ids=lambda file: file.stem)
def test_guest_code_needs_only_the_standard_library(file):
    imported = set()
    for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names <= {"pytest", "_pytest", "torch", "coverage"}
