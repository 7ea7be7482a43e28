"""A stable or rc release must agree with its git tag."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import check, project, write
from support.index import LOGIN
from support.sources import git
from support.uploads import in_process, passed_folder

from wheel_check.config.tags import parse_tags
from wheel_check.host.facts import Source
from wheel_check.run.record import Artifact, Record
from wheel_check.stages.publish.rules import check_tags


def severities(tags, version, channel="stable"):
    wheel = Artifact(f"dist/my_pkg-{version}-py3-none-any.whl", "")
    record = Record(channel=channel, project="My.Pkg", source=Source("c"), tags=tags.split(), wheels=[wheel])
    return "".join(finding.severity for finding in check_tags(record, Path("packages/core").absolute()))


@pytest.mark.parametrize(
    "form", ["v{}", "{}", "V{}.0", "release/{}", "release-v{}", "my-pkg-v{}", "my_pkg@{}", "core/v{}", "v{}-cu130"]
)
def test_forms_of_tags(form):
    assert severities(form.format("1.2"), "1.2.0+cu130") == ""
    assert severities(form.format("1.3"), "1.2.0+cu130") == "error"


@pytest.mark.parametrize(
    ("tags", "version", "expected"),
    [
        ("", "1.2", ""),
        ("latest build-1234 20270102 ciflow/trunk/77 v1.x", "1.2", ""),
        ("v1.2.0rc1 v1.2.0", "1.2", ""),
        ("v1.2.0-rc1", "1.2", "error"),
        ("v1.2.0-rc.1", "1.2rc1", ""),
        ("v1.2.0rc2", "1.2rc1", "error"),
        ("v1.2", "1.2.3", "error"),
        ("v1", "1.2", ""),
        ("v1 v1.3", "1.0", "error"),
        ("v2", "1.2", "error"),
        ("other-v2.0 v1.2", "1.2", ""),
        ("other-v1.2 v2.0", "1.2", "error"),
        ("my-pkg-v1.2 v2.0", "1.2", ""),
        ("my-pkg-v2.0 v1.2", "1.2", "error"),
        ("my-pkg-extras-v2.0", "1.2", "warning"),
    ],
)
def test_several_tags_and_other_tags(tags, version, expected):
    assert severities(tags, version) == severities(tags, version, "rc") == expected
    assert severities(tags, version, "nightly") == ""


@given(st.text("v.01-_+/@rcx²", max_size=14))
def test_any_tag_can_be_parsed(tag):
    assert [parsed.name for parsed in parse_tags([tag])] in ([], [tag])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"GITHUB_REF_TYPE": "tag", "GITHUB_REF_NAME": "v0.4.0", "GITHUB_SHA": "c"}, "error"),
        ({"CI_COMMIT_TAG": "v0.4.0", "CI_COMMIT_SHA": "c"}, "error"),
        ({"CI_COMMIT_TAG": "v0.4.0", "CI_COMMIT_SHA": "of another repository"}, ""),
        ({"GITHUB_REF_TYPE": "branch", "GITHUB_REF_NAME": "release/0.4"}, ""),
    ],
)
def test_the_tag_that_started_the_pipeline_decides(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert severities("v0.3.0 v0.4.0", "0.3.0") == expected


def test_a_job_with_a_shallow_checkout_knows_the_tag(offline):
    origin = project(config='rc.version = "{base}rc{rc}+{variant}"', folder="origin")
    git("tag", "-a", "-m", "release", "v1.1-rc2", folder=origin)
    built = check("build", "-C", origin, "--channel=rc")
    assert built.wheel().name == "demo-1.0rc2+default-py3-none-any.whl"
    git("clone", "-q", "--depth=1", "--no-tags", origin.as_uri(), "job")
    shutil.move(origin / ".wheel-check", "job")
    assert "tagged v1.1-rc2" in in_process("publish", "-C", "job", "--json").says("publish-tag-mismatch")
    git("tag", "tools-v3.0", folder="job")
    report = Path("job/.wheel-check/default/report.json")
    report.write_text(report.read_text().replace('"v1.1-rc2"', ""))
    assert in_process("publish", "-C", "job", "--json").rules("warning") == {"publish-foreign-tag"}


def test_the_upload_sees_a_tag_that_came_after_the_dry_run(index, monkeypatch):
    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)
    config = f'publish.repository-url = "{index.url}"\n'
    project(config=config)
    passed_folder("0.3.0", channel="rc", commit=git("rev-parse", "HEAD"))
    assert "this rc would publish demo 0.3.0, a final version" in in_process("upload").text
    passed_folder("0.3.0", channel="stable", commit=git("rev-parse", "HEAD"))
    git("tag", "v0.4.0")
    result = in_process("upload")
    assert (result.status, "tagged v0.4.0" in result.text, index.uploads) == (1, True, 0)
    write({"wheel-check.toml": config + 'allow = [{ rule = "publish-tag-mismatch", reason = "another scheme" }]'})
    assert (in_process("upload").status, index.uploads) == (0, 1)
