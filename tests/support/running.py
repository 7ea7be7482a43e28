import io
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import psutil

from wheel_check.cli import main

seen_rules = set()  # for the plugin `every_rule`


@dataclass
class Outcome:
    status: int
    stdout: str
    text: str  # all that was printed

    def __post_init__(self):
        print(f"--- exit status {self.status}\n{self.text[-20_000:]}")  # pytest shows this if the test fails
        seen_rules.update(re.findall(r"(?m)^(?:error|warning|note|waived) \[([\w-]+)\]", self.text))

    @property
    def report(self):
        return json.loads(self.stdout)

    @property
    def errors(self):
        return self.rules("error")

    @property
    def tests(self):
        results = {test["id"]: test["outcome"] for test in self.report["tests"]}
        assert len(results) == len(self.report["tests"]), "a test has two outcomes"
        return {name.rpartition("::")[2]: outcome for name, outcome in results.items()}

    @property
    def stages(self):
        return {stage["name"]: stage["status"] for stage in self.report["stages"]}

    def rules(self, severity):
        return {finding["rule"] for finding in self.report["findings"] if finding["severity"] == severity}

    def says(self, rule):
        """All the words of this rule's findings."""
        findings = [finding for finding in self.report["findings"] if finding["rule"] == rule]
        assert findings, f"no {rule} in:\n{self.text}"
        return "\n".join(" ".join(finding.values()) for finding in findings)

    def wheel(self, folder=".wheel-check/default"):
        return Path(folder, self.report["wheels"][0]["path"]).absolute()

    def __repr__(self):
        return f"<exit status {self.status}>"


def start(*words, env=None, program=("-m", "wheel_check"), **options):
    line = [sys.executable, *program, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(line, text=True, env=os.environ | (env or {}), **pipes, **options)


def command(*words, **options):
    with start(*words, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=400)
        finally:
            process.terminate()
    assert "Traceback (most recent call last):\n  File" not in stderr, stderr
    return Outcome(process.returncode, stdout, stderr + ("" if "--json" in words else stdout))


def check(*words, config=None, **options):
    """Run wheel-check as users do, and get its report."""
    _configure(config)
    return command(*words, "--json", **options)


def audit(*files, config=None, pypi=False):
    """In this process, which is ten times quicker."""
    _configure(("" if pypi else 'publish.rules = "none"\n') + textwrap.dedent(config or ""))
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = main(["audit", "--json", *map(str, files)])
    return Outcome(status, stdout.getvalue(), stderr.getvalue())


def _configure(config):
    if config is not None:
        Path("wheel-check.toml").write_text(textwrap.dedent(config))


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
