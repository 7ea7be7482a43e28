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
from support.index import LOGIN

pytestmark = pytest.mark.usefixtures("offline")
VERSION = "1.0.dev20240506070809"
WHEEL = f"demo-{VERSION}-py3-none-any.whl"
WORKFLOW = ROOT / "wheel_check/cli/workflow.yml"


def releasable(url, more="", files=PURE_PROJECT, **options):
    config = f'nightly.version = "{{base}}.dev{{commit_time}}"\npublish.repository-url = "{url}"\n{more}'
    return project(files, config, **options)


def test_only_the_scheduled_last_job_holds_credentials():
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"]
    assert [name for name, job in jobs.items() if re.search(r"secrets\.|id-token", str(job))] == ["upload"]
    assert jobs["upload"]["if"] == "github.event_name == 'schedule'"
    assert "merge" in jobs["upload"]["needs"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_accepts_the_workflow_that_init_writes():
    project()
    command("init")
    assert subprocess.run(["actionlint", ".github/workflows/wheels.yml"], check=False).returncode == 0


def test_the_workflows_jobs_from_separate_folders(index, tmp_path):
    """Plays the shipped workflow: each job in a fresh checkout, with artifacts as all that travels."""
    origin = releasable(
        index.url, files=PURE_PROJECT | {"tests/test_more.py": "import demo\ndef test_more(): pass"}, folder="origin"
    )
    artifacts = tmp_path / "artifacts"
    for name, job in yaml.safe_load(WORKFLOW.read_text())["jobs"].items():
        for shard in job.get("strategy", {}).get("matrix", {}).get("shard", [0]):
            machine = tmp_path / f"{name}-{shard}"
            subprocess.run(["git", "clone", "-q", origin, machine / "checkout"], check=True)
            context = {"matrix.variant": "default", "matrix.shard": shard, "runner.temp": machine}
            context |= {f"secrets.{key}": value for key, value in LOGIN.items()}
            assert index.uploads == 0
            for step in job["steps"]:
                play(filled(step, context), filled(job.get("env", {}), context), machine, artifacts)
    assert index.files == {WHEEL: (artifacts / "built-default/dist" / WHEEL).read_bytes()}
    merged = json.loads((artifacts / "report/report.json").read_text())
    assert merged["verdict"] == "passed"
    assert len(merged["tests"]) == 2


def filled(part, context):
    return json.loads(re.sub(r"\$\{\{ (\S+) \}\}", lambda found: str(context.get(found[1], "")), json.dumps(part)))


def play(step, variables, machine, artifacts):
    action, given = step.get("uses", ""), step.get("with", {})
    if "upload-artifact" in action:
        shutil.copytree(given["path"], artifacts / given["name"])
    elif "download-artifact" in action:
        for artifact in artifacts.glob(given.get("pattern") or given["name"]):
            shutil.copytree(artifact, Path(given["path"], artifact.name if "pattern" in given else ""))
    elif "run" in step and step["name"] != "Install":
        own = {"RUNNER_TEMP": str(machine), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        env = os.environ | own | variables | step.get("env", {})
        subprocess.run(["bash", "-ec", step["run"]], cwd=machine / "checkout", env=env, check=True)
