"""A changed setting voids only the stages that it affects."""

from pathlib import Path

import pytest
from support import PURE_PROJECT, check, commit, project, write
from support.index import LOGIN
from support.sources import git

from wheel_check.config.loading import Configuration
from wheel_check.host.facts import Source
from wheel_check.run.findings import Rule
from wheel_check.run.record import STAGES, Artifact, Record, Stage
from wheel_check.run.validity import apply_settings, outdated_stages, start_stage
from wheel_check.stages.common.source_changes import describe_change

WAIVER = 'allow = [{ rule = "some-rule", reason = "known" }]\n'


def settings_of(text):
    write({"wheel-check.toml": text})
    configuration = Configuration(Path())
    return configuration.settings(configuration.cells[0])


def passed_under(settings):
    stages = [Stage(name, "passed", settings=settings.stage_digest(name)) for name in STAGES]
    record = Record(config=settings.digest, stages=stages, wheels=[Artifact("dist/a.whl", "")])
    record.add_finding("smoke", Rule("some-rule", "error", "", "").at("here", "wrong"), settings.config.allow)
    return record


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (WAIVER + 'test.requires = ["six"]', ["test"]),
        (WAIVER + 'check = [{ name = "a", command = "true" }]', ["test"]),
        (WAIVER + 'audit.max-size = "1MB"', ["audit"]),
        (WAIVER + 'gpu = "cuda"', ["audit", "smoke", "test"]),
        (WAIVER + 'environment.constraints = ["six<2"]', ["build"]),
        (WAIVER + 'repair.strategy = "none"', ["repair"]),
        (WAIVER + 'publish.repository = "pypi"', ["audit", "publish"]),
        (WAIVER + 'ci.runner = "gpu"\nbuild.timeout = "1h"', []),
        ("", ["smoke"]),
    ],
)
def test_which_stages_a_change_affects(text, expected):
    record = passed_under(settings_of(WAIVER))
    assert outdated_stages(record, settings_of(text)) == expected
    apply_settings(record, settings_of(text))
    assert record.compute_verdict() == ("incomplete" if expected else "passed")


def test_changing_a_build_setting_back_restores_the_pass():
    record = passed_under(settings_of(WAIVER))
    apply_settings(record, settings_of(WAIVER + "build.sdist = true"))
    apply_settings(record, settings_of(WAIVER))
    assert record.compute_verdict() == "passed"


@pytest.mark.parametrize(("first", "verdict"), [("passed", "incomplete"), ("failed", "passed")])
def test_a_second_repair_cannot_undo_the_first(first, verdict):
    record, changed = passed_under(settings_of(WAIVER)), settings_of(WAIVER + 'repair.exclude = ["libbig*"]')
    record.stage("repair").status = first
    apply_settings(record, changed)
    for name in STAGES[1:]:
        start_stage(record, name, changed).status = "passed"
    assert record.compute_verdict() == verdict


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ('test.requires = ["-r ci/more.txt"]', ""),
        ('test.requires = ["-r ci/more.txt"]\nbuild.requires = ["-r ci/more.txt"]', "another commit"),
        ("", "another commit"),
    ],
)
def test_a_file_of_requirements_may_change_if_only_the_tests_use_it(text, change):
    folder = project({"ci/more.txt": ""})
    built = Source(git("rev-parse", "HEAD"))
    project({"ci/more.txt": "six"})
    assert describe_change(built, Source(git("rev-parse", "HEAD")), folder, None, settings_of(text).config) == change


def test_a_record_without_digests_for_its_stages_loses_all_of_them():
    record = passed_under(settings_of(WAIVER))
    for stage in record.stages:
        stage.settings = ""
    assert outdated_stages(record, settings_of(WAIVER + "test.jobs = 2")) == list(STAGES)


@pytest.mark.parametrize("file", ["wheel-check.toml", "pyproject.toml"])
@pytest.mark.slow
def test_a_new_test_requirement_needs_no_new_build(offline, index, file):
    config = f'\n[tool.wheel-check]\nnightly.version = "1.0.dev1"\npublish.repository-url = "{index.url}"\n'
    files = PURE_PROJECT | {"tests/test_six.py": "import six\ndef test_six(): pass"}
    project(files | {file: files.get(file, "") + config})
    first = check("run")
    assert first.stages["test"] == "failed"
    Path(file).write_text(Path(file).read_text() + 'test.requires = ["six"]\n')
    if file == "pyproject.toml":
        commit()
    assert check("test").status == 0
    assert check("publish").report["verdict"] == "passed"
    assert check("upload", env=LOGIN).status == 0
    assert index.files == {first.wheel().name: first.wheel().read_bytes()}
