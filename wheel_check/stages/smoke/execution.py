"""Runs a plan in the wheel's environment, and gathers what each step reported."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import msgspec

from wheel_check.formats.wheel import installed_path
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.stages.smoke.plan import Plan, Step
from wheel_check.util import process
from wheel_check.util.log import Log, read_tail

_MARGIN = 10  # seconds beyond the probe's own deadline, for a process that ignores even that


class Report(msgspec.Struct):
    done: bool = False
    status: int | None = None
    error: str = ""
    traceback: str = ""
    absent: str = ""  # the module that could not be found
    version: str = ""
    loading: str = ""
    libraries: dict[str, bool] = {}
    failures: dict[str, str] = {}
    harms: dict[str, str] = {}
    stacks: str = ""
    output: str = ""

    @property
    def passed(self) -> bool:
        return self.done and not self.error and self.status == 0


@dataclass(frozen=True)
class Probed:
    steps: list[Step]
    reports: list[Report]
    members: dict[str, str]  # installed file -> its name in the wheel


def execute(plan: Plan, environment: Environment, device: str, timeout: float, scratch: Path, log_path: Path) -> Probed:
    folder = Path(mkdtemp(dir=scratch))
    (folder / "cwd").mkdir()
    site = environment.site_packages
    code = [name for name in plan.wheel.names if name.endswith(".py") or name in plan.wheel.binaries]
    members = {os.path.normpath(site / installed_path(name)): name for name in code}
    request = {
        "steps": plan.steps,
        "owned": {name: path for path, name in members.items()},
        "timeout": timeout,
        "device": device,
    }
    (folder / "plan.json").write_bytes(msgspec.json.encode(request | {"width": min(process.CORES, 8)}))
    command: process.Command = [environment.executable, "-m", f"{GUEST_PACKAGE}.probe", folder]
    variables = environment.variables() | {"PYTHONUNBUFFERED": "1"}
    variables.pop("PYTHONWARNINGS", None)
    with Log(log_path) as log:
        with process.start(command, log, variables=variables, cwd=folder / "cwd") as probe:
            # Each step that starts adds files, so the folder's time tells when the last one did.
            while probe.status is None and time.time() - folder.stat().st_mtime < 2 * timeout + _MARGIN:
                probe.poll()
        reports = [_read(folder, number) for number in range(len(plan.steps))]
        reports[0].output = log.tail()
        for step, report in zip(plan.steps[1:], reports[1:], strict=True):
            if said := report.output + report.traceback + report.stacks:
                log.write(f"--- {step.kind} {step.label}\n{said}\n".encode(errors="replace"))
    return Probed(plan.steps, reports, members)


def _read(folder: Path, number: int) -> Report:
    facts = {"stacks": read_tail(folder / f"{number}.stack"), "output": read_tail(folder / f"{number}.out")}
    if (file := folder / f"{number}.json").exists():
        for line in file.read_text().split("\n")[:-1]:
            facts |= json.loads(line)
    return msgspec.convert(facts, Report)
