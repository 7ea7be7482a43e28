"""The manual: its links, its settings and the tutorial's commands."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
from support import C_PROJECT, ROOT, command, project, write

from wheel_check.cli.commands import COMMANDS, OPTIONS
from wheel_check.config import schema as config
from wheel_check.config.loading import Configuration

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
# What differs between two runs of the tutorial: times, sizes, the Python, the processor and its platform tags.
VARYING = re.compile(
    r"(?<=\.dev)\d{14}| +[\d.]+ (s|KiB)\b|cp(ython-)?3\d+|(many)?linux[\w.]*?_(x86_64|aarch64)(\.many\w+)*|x86_64|aarch64|\d{4}-\d\d-\d\d"
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return [text for kind, text in BLOCK.findall(page.read_text()) if kind == language]


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    """The file and the anchor of each link inside the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page.resolve(), anchor) for path, anchor in found]


def anchors(page):
    """The anchors that GitHub gives to the headings."""
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in re.findall(r"(?m)^#+ (.*)", prose(page))}


def test_generated_docs_are_current():
    for path, text in runpy.run_path(str(ROOT / "tasks/chores.py"))["generated_docs"]().items():
        assert path.read_text() == text, "run `invoke docs`"


def test_the_docs_name_every_key_option_and_command():
    text = "".join(page.read_text() for page in MANUAL)
    tables = [kind for kind in vars(config).values() if isinstance(kind, type) and issubclass(kind, config.Table)]
    names = [
        f"`{field.encode_name}`"
        for table in tables
        for field in msgspec.structs.fields(table)
        if table is not config.Config
    ]
    names += [f"--{option}" for option in OPTIONS] + [each.session or f"`{each.name}" for each in COMMANDS.values()]
    assert [name for name in names if name not in text] == []


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        (path, anchor) for path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_each_page_once():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert sorted(ROOT / path for path in re.findall(r"\]\((.*?)\)", table)) == MANUAL


def test_the_pages_that_the_code_names_exist():
    files = [
        *(ROOT / "wheel_check").rglob("*.py"),
        *(ROOT / "wheel_check").rglob("*.yml"),
        *ROOT.glob("examples/*/*.toml"),
    ]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert "docs/commands.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []


@each_page
def test_toml_blocks_are_valid_settings(page):
    for text in blocks(page, "toml"):
        document = tomllib.loads(text)
        if text.partition("\n")[0].endswith("pyproject.toml"):
            assert document.keys() == {"tool"}  # another tool's settings, which the tests below use
        else:
            write({"wheel-check.toml": text})
            assert Configuration(Path()).cells


def test_init_translates_cibuildwheel_as_shown():
    theirs, ours, *_ = blocks(ROOT / "docs/migrating.md", "toml")
    project(C_PROJECT)
    Path("pyproject.toml").write_text(Path("pyproject.toml").read_text() + "\n" + theirs)
    assert command("init").status == 0
    written = tomllib.loads(Path("wheel-check.toml").read_text())
    del written["nightly"]
    assert {name: table for name, table in written.items() if table} == tomllib.loads(ours)


def is_shown(shown, printed):
    """Whether the output is the one that the page shows. `...` stands for any lines, or for any part of a line."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in VARYING.sub("X", shown).splitlines()
    )
    return bool(re.fullmatch(pattern, VARYING.sub("X", printed)))


def test_only_times_and_the_like_may_differ_from_the_shown_output():
    shown = "...\npassed  test  1.0 s  2 passed\nin .../index\n"
    assert is_shown(shown, "started\npassed  test 12.5 s  2 passed\nin /tmp/index\n")
    assert not is_shown(shown, "passed  test  1.0 s  1 passed\nin /tmp/index\n")
    assert not is_shown(shown, "passed  test  1.0 s  2 passed\nwarning\nin /tmp/index\n")
    assert not is_shown("", "warning\n")


@pytest.mark.slow
def test_the_tutorial(offline, wheelhouse, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")  # it would also turn off the tutorial's index
    monkeypatch.setenv("PIP_INDEX_URL", wheelhouse.as_uri())
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")  # in place of its `sh` block
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")
    for language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "toml":
            action, name = re.match(r"# (Add to|Replace) (\S+)", text).groups()
            Path(name).write_text(f"{Path(name).read_text()}\n{text}" if action == "Add to" else text)
        elif language == "console":
            for step in re.split(r"(?m)^\$ ", text)[1:]:
                line, _, shown = step.partition("\n")
                run_as_shown(line.replace("/path/to/wheel-check", str(ROOT)), shown)
    assert len(list(Path("../index/nightly/count-words").glob("*.whl"))) == 1


def run_as_shown(line, shown):
    if line.startswith("cd "):
        os.chdir(line.removeprefix("cd "))
        return
    ended = subprocess.run(line, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300)
    assert is_shown(shown, ended.stdout), f"$ {line}\n{ended.stdout}"
    assert ended.returncode == (1 if "FAILED" in shown else 0)
