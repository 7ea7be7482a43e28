"""Cells, inheritance and placeholders."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PURE_PROJECT, command, project, write

from wheel_check.cli.configuration import load_configuration
from wheel_check.config.loading import Configuration
from wheel_check.config.placeholders import Placeholders
from wheel_check.run.cells import plan_cells, select_cells
from wheel_check.run.options import Options
from wheel_check.util.errors import UsageError

OWN = f"{sys.version_info.major}.{sys.version_info.minor}"
MATRIX = """
[matrix]
torch = ["2.12", "2.13"]
python = ["3.11", "3.12"]
exclude = [{ variant = "cpu", torch = "2.12" }]
[variants.cpu]
[variants.cu128]
gpu = "cuda"
matrix.python = ["3.12"]
[variants.cu130]
inherit = "cu128"
matrix.torch = []
"""
NAMES = ["cpu-3.11-torch2.13", "cpu-3.12-torch2.13", "cu128-3.12-torch2.12", "cu128-3.12-torch2.13", "cu130-3.12"]


def load(text):
    write({"wheel-check.toml": text})
    return Configuration(Path())


def settings_of(text, channel="nightly"):
    configuration = load(text)
    return configuration.settings(configuration.cells[0], channel)


def test_cells_and_inheritance():
    configuration = load(MATRIX)
    assert [cell.name for cell in configuration.cells] == NAMES
    assert configuration.settings(configuration.cell("cu130-3.12")).config.gpu == "cuda"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, NAMES),
        ({"cell": ["cu1*-torch2.13", "cu130*"]}, NAMES[3:]),
        ({"variant": "cpu"}, NAMES[:2]),
        ({"python": ["cp311"]}, NAMES[:1]),
        ({"python": ["3.11", "python3.11", ""]}, NAMES[:1]),
        ({"cell": ["cpu*"], "python": ["python3.12"]}, NAMES[1:2]),
    ],
)
def test_selection(given, expected):
    assert [c.label for c in select_cells(load(MATRIX), Options.parse(given), all_by_default=True)] == expected


def test_without_a_matrix_each_python_is_a_run_of_the_first_variant():
    options = Options.parse({"python": ["3.11", "3.12"]})
    choices = select_cells(load("[variants.a]\n[variants.b]"), options, all_by_default=False)
    assert [choice.label for choice in choices] == ["a-3.11", "a-3.12"]


@pytest.mark.parametrize(
    "given", [{"cell": ["cpu*", "rocm*"]}, {"python": ["3.12", "3.13"]}, {"variant": "cu130", "cell": ["cpu*"]}]
)
def test_each_selector_must_select_something(given):
    with pytest.raises(UsageError, match="selects no cell"):
        select_cells(load(MATRIX), Options.parse(given), all_by_default=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("matrix.python = [3.10]", "in quotes"),
        ('matrix.python = "3.12"', "a list of values"),
        ('matrix.python = ["python3"]', "not a version"),
        ('matrix.pyton = ["3.12"]', "did you mean 'python'"),
        ('matrix.name = ["a"]', "cannot be the name of an axis"),
        ('matrix.a = ["x", "x"]', "both named default-ax"),
        ('matrix = { a = ["x"], exclude = [{ b = "x" }] }', "unknown axis 'b'"),
        ('matrix = { a = ["x"], exclude = [{ a = "y" }] }', "no cell has a = 'y'"),
        ('matrix = { a = ["x"], exclude = [{ a = "x" }] }', "leaves no cell"),
        ("[matrix]\n" + "".join(f"a{n} = [1, 2, 3, 4, 5]\n" for n in range(20)), "more than 10000 cells"),
        ('variants.a.inherit = "b"\nvariants.b.inherit = "a"', "a -> b -> a"),
        ('variants.cu128 = {}\nvariants.a.inherit = "cu12"', "did you mean 'cu128'"),
        ('build.before = "make {varaint}"', "build.before: unknown placeholder {varaint} .did you mean 'variant'"),
        ('matrix.torch = ["2"]\nbuild.env.V = "{Torch}"', "did you mean 'torch'"),
        ('environment.torch-index = "https://example.org/{cuda}"', "unknown placeholder {cuda}"),
        ('build.before = "{ENV:HOME}"', "did you mean 'env:'"),
        ('build.before = "{a}"\nvariants.x = {}\nvariants.y.matrix.a = [1]', "variant x.*not an axis of this variant"),
        ('build.timeout = "2 weeks"', "must be a time"),
        ('check = [{ name = "a", command = "x" }, { name = "a", command = "y" }]', "both named 'a'"),
    ],
)
def test_each_mistake_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


def test_placeholders_work_in_every_kind_of_value(monkeypatch):
    monkeypatch.setenv("LEVEL", "{python}")
    config = settings_of(
        """
        matrix = { python = ["3.12"], torch = ["2.13"], minutes = [3] }
        environment.constraints = ["torch=={torch}.*"]
        build.env = { A = "{variant}/{python}/{channel}/{env:LEVEL}/{version}" }
        test.override = [{ match = "*", reason = "torch {torch}", timeout = "{minutes}m" }]
        """,
        "stable",
    ).config
    assert config.environment.constraints == ("torch==2.13.*",)
    assert config.build.env == {"A": "default/3.12/stable/{python}/{version}"}
    assert config.test.override[0].reason == "torch 2.13"
    assert config.test.override[0].timeout == 180


@pytest.mark.parametrize(
    "script",
    ["echo ${variant} ${HOME:-x} {a,b} {1..3}", "ls | awk '{print}'", "find -exec rm {} +", "{{python}} {variants}"],
)
def test_a_shell_commands_own_braces_stay(script):
    assert settings_of(f"build.before = {json.dumps(script)}").config.build.before == script


@given(st.text(alphabet="{}$: abx_-", max_size=30))
def test_text_with_no_placeholder_never_changes(text):
    table = {"build": {"before": text}}
    assert Placeholders({"variant": "v"}, {}, []).fill(table) == (table, table)


def test_a_variable_is_needed_only_by_its_stages_and_is_in_no_digest(monkeypatch):
    text = 'publish.repository-url = "https://{env:INDEX_HOST}/"'
    unset = settings_of(text)
    unset.require_variables(["build", "test"])
    with pytest.raises(UsageError, match="INDEX_HOST"):
        unset.require_variables(["publish"])
    monkeypatch.setenv("INDEX_HOST", "example.org")
    assert settings_of(text).config.publish.repository_url == "https://example.org/"
    assert settings_of(text).digest == unset.digest != settings_of("").digest


def test_an_audit_without_the_variable_for_the_destination_does_not_assume_pypi():
    assert settings_of('publish.repository-url = "{env:NOT_SET_ANYWHERE}"').config.publish.rules == "none"


@pytest.mark.parametrize(
    ("text", "is_shared"), [('build.env.TAG = "{python}"', False), ('test.args = "{python}"', True)]
)
def test_pythons_from_the_command_line_share_a_build_only_with_the_same_settings(text, is_shared):
    one, other = plan_cells(load(text), Options.parse({"python": ["3.11", "3.12"]}), continues=False)
    assert one.builds_like(other) == is_shared


def test_one_cell_finds_its_folder_in_the_out_of_a_whole_matrix():
    write({f"runs/{NAMES[0]}/report.json": "{}"})
    (plan,) = plan_cells(load(MATRIX), Options.parse({"cell": NAMES[:1], "out": "runs"}), continues=False)
    assert plan.folder == Path("runs", NAMES[0]).absolute()


def test_a_patch_release_selects_only_its_own_cell():
    options = Options.parse({"python": ["3.12.1"]})
    choices = select_cells(load('matrix.python = ["3.12.0", "3.12.1"]'), options, all_by_default=True)
    assert [choice.label for choice in choices] == ["default-3.12.1"]


@pytest.mark.parametrize("forced", [f"python{OWN}", sys.executable])
def test_a_forced_python_is_named_by_its_version(forced):
    write({"wheel-check.toml": 'matrix.python = ["3.9"]\ntest.args = "{python}"'})
    options = Options.parse({"force_python": [forced]})
    (plan,) = plan_cells(load_configuration(options), options, continues=False)
    assert (plan.folder.name, plan.choice.python, plan.settings.config.test.args) == (f"default-{OWN}", forced, OWN)


@pytest.mark.parametrize("config", ["", f'matrix.python = ["{OWN}"]'])
def test_a_run_folder_is_named_by_the_version_of_its_python_and_not_by_the_path(config):
    def folders(*pythons):
        plans = plan_cells(load(config), Options.parse({"python": pythons}), continues=False)
        return [plan.folder.name for plan in plans]

    Path("python3").symlink_to(sys.executable)
    assert folders(sys.executable) == folders(OWN, f"cp{OWN.replace('.', '')}") == [f"default-{OWN}"]
    two = folders(sys.executable, "./python3")
    assert len(set(two)) == 2
    assert all(name.startswith(f"default-{OWN}-") for name in two)


def test_the_matrix_command():
    write({"wheel-check.toml": MATRIX + 'ci = { runner = ["self-hosted", "{variant}"], shards = 2 }'})
    assert command("matrix").stdout.split() == NAMES
    rows = json.loads(command("matrix", "--json").stdout)
    assert {"name": NAMES[1], "variant": "cpu", "python": "3.12", "torch": "2.13"}.items() <= rows[1].items()
    assert rows[1]["build"] == NAMES[0]
    assert rows[4]["runner"] == ["self-hosted", "cu130"]


@pytest.mark.parametrize(
    ("config", "status", "message"),
    [
        ('matrix.a = [1, 2]\nbuild.env.A = "{a}"', 2, "Put {a} into"),
        ('matrix.python = ["3.11"]\nvariants = { a = {}, b = {} }', 2, "Put {variant} into"),
        ('matrix.python = ["3.11", "3.99"]', 3, "no Python 3.99"),
        ('matrix.a = [1, 2]\nbuild.before = "{env:NOT_SET_ANYWHERE}"', 2, "NOT_SET_ANYWHERE"),
    ],
)
def test_mistakes_are_found_before_anything_is_built(config, status, message):
    project(PURE_PROJECT, config)
    result = command("run")
    assert result.status == status
    assert message in result.text
    assert not Path(".wheel-check").exists()
