"""The workflow that `init` writes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import PURE_PROJECT, ROOT, command, project
from support.matrix import CELLS, FRONT_ENDS, WHEELS
from support.uploads import in_process
from support.workflow import play

pytestmark = pytest.mark.usefixtures("offline")
WORKFLOW = ROOT / "wheel_check/cli/workflow.yml"
needs_jq = pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")


def test_only_the_upload_job_can_publish_and_no_pull_request_reaches_it():
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"]
    assert [name for name, job in jobs.items() if re.search(r"secrets\.(?!INDEX_READER)|id-token", str(job))] == [
        "upload"
    ]
    assert [name for name, job in jobs.items() if "INDEX_READER" in str(job)] == ["verify"]
    assert ("upload" in jobs["verify"]["needs"], "environment" in jobs["verify"]) == (True, False)
    assert jobs["upload"]["if"] == "github.event_name == 'schedule' || github.event_name == 'push' || inputs.upload"
    assert "merge" in jobs["upload"]["needs"]


@pytest.mark.parametrize(("index_url", "has_index"), [("", False), ("{env:UNSET_INDEX}", True)])
def test_a_command_without_an_index_gets_no_verify_job(index_url, has_index):
    project(config=f'publish = {{ command = "cp {{files}} out", index-url = "{index_url}" }}')
    assert [cell["verify"] for cell in in_process("matrix", "--json").report] == [has_index]


def test_it_uses_no_repository_variable_since_forks_get_none():
    assert "vars." not in WORKFLOW.read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_accepts_the_workflow_that_init_writes():
    project()
    command("init")
    assert subprocess.run(["actionlint", ".github/workflows/wheels.yml"], check=False).returncode == 0


@needs_jq
@pytest.mark.slow
def test_a_nightly_of_a_whole_matrix(matrix_project, index, tmp_path):
    played = play(WORKFLOW, matrix_project, tmp_path)
    assert played.results == dict.fromkeys(["plan", "build", "test", "merge", "upload", "verify"], "success")
    assert played.runners["build"] == ["ubuntu-latest"] * 4
    assert played.runners["test"] == ["ubuntu-latest"] * 4 + ["gpu"] * 4
    assert played.runners["verify"] == played.runners["test"]
    assert sorted(index.files) == WHEELS
    merged = json.loads((played.artifacts / "report/report.json").read_text())
    assert [(cell["name"], cell["verdict"]) for cell in merged["cells"]] == [(name, "passed") for name in CELLS]
    assert index.files == {name: (played.artifacts / "report/dist" / name).read_bytes() for name in WHEELS}


@needs_jq
@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.slow
def test_a_project_with_no_matrix(index, tmp_path, shards):
    """With one shard there is one artifact, which GitHub unpacks without a folder of its own."""
    config = f'nightly.version = "{{base}}.dev1"\npublish.repository-url = "{index.url}"\nci.shards = {shards}'
    files = PURE_PROJECT | FRONT_ENDS | {"tests/test_more.py": "import demo\ndef test_more(): pass"}
    played = play(WORKFLOW, project(files, config, folder="origin"), tmp_path)
    assert played.results["upload"] == played.results["verify"] == "success"
    assert list(index.files) == ["demo-1.0.dev1-py3-none-any.whl"]
    assert len(json.loads((played.artifacts / "report/report.json").read_text())["tests"]) == 2


@needs_jq
@pytest.mark.slow
def test_one_failed_build_stops_the_upload_but_not_the_other_tests(index, tmp_path):
    config = f"""
        nightly = {{ name = "demo-{{part}}", version = "{{base}}.dev{{run_time}}" }}
        publish.repository-url = "{index.url}"
        matrix.part = ["bad", "good"]
        build.before = "test {{part}} = good"
    """
    played = play(WORKFLOW, project(PURE_PROJECT | FRONT_ENDS, config, folder="origin"), tmp_path)
    assert played.results["upload"] == played.results["verify"] == "skipped"
    assert index.uploads == 0
    merged = json.loads((played.artifacts / "report/report.json").read_text())
    assert [cell["verdict"] for cell in merged["cells"]] == ["failed", "passed"]
    builds = [json.loads(path.read_text()) for path in played.artifacts.glob("built-*/*/report.json")]
    assert len({build["started"] for build in builds}) == 2
    planned = re.search(r"time=(\d+)", (tmp_path / "plan-0/output").read_text())[1]
    assert {build["run_time"] for build in builds} == {planned}


@pytest.mark.parametrize(
    ("kind", "name", "channel"),
    [
        ("branch", "1.2rc1", "nightly"),
        ("tag", "v1.2.0", "stable"),
        ("tag", "v1.2.0-torch2.13", "stable"),
        ("tag", "v1.2.0rc1", "rc"),
        ("tag", "v1.2.0-RC.2", "rc"),
    ],
)
def test_the_tag_chooses_the_channel(kind, name, channel):
    script = yaml.safe_load(WORKFLOW.read_text())["jobs"]["plan"]["steps"][-1]["run"].partition("cells=$(")[0]
    variables = {"GITHUB_REF_TYPE": kind, "GITHUB_REF_NAME": name, "GITHUB_OUTPUT": "output"}
    subprocess.run(["bash", "-ec", script], env=os.environ | variables, check=True)
    assert f"channel={channel}\n" in Path("output").read_text()


@needs_jq
def test_a_build_job_with_an_image_sets_up_none_of_the_cells_pythons():
    project(
        config="""
        nightly.name = "{name}-{variant}"
        matrix.python = ["3.10"]
        variants.plain = {}
        variants.old.build.image = "localhost/old"
    """
    )
    script = yaml.safe_load(WORKFLOW.read_text())["jobs"]["plan"]["steps"][-1]["run"]
    variables = {"GITHUB_OUTPUT": "output", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", script], env=os.environ | variables, check=True)
    builds = json.loads(re.search("builds=(.*)", Path("output").read_text())[1])
    assert {job["name"]: job["pythons"] for job in builds} == {"plain-3.10": "3.10\n3.12", "old-3.10": "3.12"}
