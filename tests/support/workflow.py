"""Plays a GitHub workflow as a scheduled run: each job in a fresh checkout, with artifacts as all that travels."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from .index import LOGIN


@dataclass
class Played:
    artifacts: Path
    results: dict = field(default_factory=dict)  # job -> success, failure or skipped
    runners: dict = field(default_factory=dict)


def play(path, origin, folder):
    workflow, played = yaml.safe_load(path.read_text()), Played(folder / "artifacts")
    context = {"env.PROJECT": "."}
    for key, value in LOGIN.items():
        context[f"secrets.{key}"] = context[f"secrets.{key.replace('TWINE', 'INDEX_READER')}"] = value
    for name, job in workflow["jobs"].items():
        needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
        if "!cancelled()" not in job.get("if", "") and any(played.results[other] != "success" for other in needs):
            played.results[name] = "skipped"
            continue
        source = re.search(r"fromJSON\((.*)\)", job["strategy"]["matrix"]["include"]) if "strategy" in job else None
        passed = []
        for number, entry in enumerate(json.loads(context[source[1]]) if source else [{}]):
            machine = folder / f"{name}-{number}"
            own = context | {f"matrix.{key}": value for key, value in entry.items()} | {"runner.temp": machine}
            played.runners.setdefault(name, []).append(_fill(job["runs-on"], own))
            subprocess.run(["git", "clone", "-q", origin, machine / "checkout"], check=True)
            passed.append(_play_job(job, _fill(workflow["env"] | job.get("env", {}), own), own, machine, played))
        played.results[name] = "success" if all(passed) else "failure"
        for line in (machine / "output").read_text().splitlines() if "outputs" in job else []:
            key, _, value = line.partition("=")
            context[f"needs.{name}.outputs.{key}"] = value
    return played


def _play_job(job, variables, context, machine, played):
    passed = True
    for step in job["steps"]:
        if passed or "!cancelled()" in step.get("if", ""):
            passed &= _play_step(_fill(step, context), variables, machine, played.artifacts)
    return passed


def _fill(part, context):
    if isinstance(part, dict):
        return {key: _fill(value, context) for key, value in part.items()}
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: str(context.get(found[1], "")), str(part))


def _play_step(step, variables, machine, artifacts):
    action, given, checkout = step.get("uses", ""), step.get("with", {}), machine / "checkout"
    if step.get("if") == "failure()":
        return True
    if "upload-artifact" in action and "/**/" in given["path"]:
        root, pattern = given["path"].split("/**/")
        for file in Path(root).rglob(pattern):
            target = artifacts / given["name"] / file.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
    elif "upload-artifact" in action and (checkout / given["path"]).exists():
        assert "/." not in given["path"] or given["include-hidden-files"] == "True"
        shutil.copytree(checkout / given["path"], artifacts / given["name"])
    elif "download-artifact" in action:
        found = list(artifacts.glob(given.get("pattern") or given["name"]))
        for artifact in found:
            shutil.copytree(artifact, checkout / given["path"] / (artifact.name if len(found) > 1 else ""))
        return bool(found) or "pattern" in given
    elif "run" in step and step["name"] != "Install":
        own = {"RUNNER_TEMP": str(machine), "GITHUB_OUTPUT": str(machine / "output")}
        own["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = os.environ | own | variables | step.get("env", {})
        return subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=checkout, env=env).returncode == 0
    return True
