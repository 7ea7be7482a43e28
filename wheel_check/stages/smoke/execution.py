"""Runs a tree of steps in the wheel's environment, and gathers what each step reported."""

import os
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal

import msgspec

from wheel_check.formats.wheel import installed_path
from wheel_check.guest.probe_reports import ReportFile
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.stages.common.probe_server import probe_variables
from wheel_check.stages.smoke.early_torch import steps_that_start_with_torch, top_level_names
from wheel_check.stages.smoke.plan import Plan
from wheel_check.stages.smoke.steps import Step, StepTree
from wheel_check.util import process
from wheel_check.util.log import Log, read_tail

SideEffect = Literal["gpu", "flush-to-zero", "gil"]
_MARGIN = 10  # seconds beyond the probe's own deadline, for a process that ignores even that
_MOST_PROCESSES = 8  # children of one step that run at the same time


class Outcome(msgspec.Struct):
    """How a step, or the import of one module in a batch, ended."""

    done: bool = False  # it returned or raised, so the process did not die in it
    status: int | None = None
    error: str = ""
    traceback: str = ""
    is_exit: bool = False  # the error is a SystemExit
    missing_module: str = ""
    invalid_file: str = ""  # the file of a SyntaxError
    stacks: str = ""
    after_others: bool = False  # the process died in this module of a batch, but not when the module came first

    @property
    def passed(self) -> bool:
        """Whether it ran without an error, and its process exited normally."""
        return self.done and not self.error and self.status == 0

    @property
    def hung(self) -> bool:
        """Whether it was ended because its time was up."""
        return self.stacks.startswith("Timeout") or self.status in (None, -signal.SIGALRM)

    @property
    def crashed(self) -> bool:
        """Whether a signal killed its process."""
        return not self.hung and self.status is not None and self.status < 0


class Report(Outcome):
    """All that a step reported."""

    output: str = ""
    version: str = ""
    loading: str = ""  # the wheel's file that was being loaded
    libraries: dict[str, bool] = {}  # each newly loaded path -> whether the wheel's own code loaded it
    opened_globally: dict[str, bool] = {}  # its keys are the libraries that were opened with RTLD_GLOBAL
    failures: dict[str, str] = {}  # the wheel's files that did not load -> why
    side_effects: dict[SideEffect, str] = {}  # -> the module that had it
    modules: dict[str, Outcome] = {}  # those of a batch that failed
    providers: dict[str, str | None] = {}  # symbol -> the library that gives it to the whole process
    earlier_crashes: list[dict[str, Outcome]] = []  # for each try, module of a batch or "" -> its crash


@dataclass(frozen=True)
class Probed:
    """The steps of one run of the probe, and their reports."""

    steps: list[Step]
    reports: list[Report]
    members: dict[str, str]  # installed file -> its name in the wheel

    def __iter__(self) -> Iterator[tuple[Step, Report]]:
        return zip(self.steps, self.reports, strict=True)

    def member_at(self, path: str) -> str:
        """Return the wheel's name for an installed file, or "" if the file is not the wheel's."""
        return self.members.get(os.path.normpath(path), "")

    def loaded_by_imports(self) -> set[str]:
        """Return the binaries that the wheel's code has loaded, as opposed to those that only the probe has."""
        return {self.member_at(path) for step, report in self if step.kind != "load" for path in report.libraries}

    def reached(self, number: int = 0) -> Iterator[int]:
        """Yield the numbers of the steps that were due to run: all but those below a step that failed."""
        yield number
        report = self.reports[number]
        if report.done and not report.error:
            for child in self.steps[number].children:
                yield from self.reached(child)

    def processes(
        self, number: int = 0, inherited: dict[str, bool] | None = None
    ) -> Iterator[tuple[Step, dict[str, bool]]]:
        """Yield each step that loaded a library and raised no error, with all the libraries of its process."""
        if not self.steps:
            return
        step, report = self.steps[number], self.reports[number]
        loaded = (inherited or {}) | report.libraries
        if report.libraries and not report.error:
            yield step, loaded
        for child in step.children:
            yield from self.processes(child, loaded)


@dataclass(frozen=True)
class Prober:
    """Starts guest/probe.py for one installed wheel."""

    plan: Plan
    environment: Environment
    device: str  # the torch dispatch key that operators need a kernel for
    timeout: float
    scratch: Path
    log: Path

    def run(self, tree: StepTree) -> Probed:
        """Run the steps, and add their output to the log."""
        folder = Path(mkdtemp(dir=self.scratch))
        (folder / "cwd").mkdir()
        start: process.Starter = process.start
        torch_first: list[int] = []
        if (server := self.environment.probe_server) and (torch_first := steps_that_start_with_torch(self.plan, tree)):
            start = server.starter(("PWD",), time.monotonic() + self.timeout)
        (folder / "plan.json").write_bytes(self._request(tree.steps, torch_first))
        command: process.Command = [self.environment.executable, "-m", f"{GUEST_PACKAGE}.probe", folder]
        with Log(self.log) as log:
            variables = probe_variables(self.environment) | {"PWD": str(folder / "cwd")}
            with start(command, log, variables=variables, cwd=folder / "cwd") as probe:
                # Each step that starts adds files, so the folder's time tells when the last one did.
                while probe.status is None and time.time() - folder.stat().st_mtime < 2 * self.timeout + _MARGIN:
                    probe.poll()
            reports = [_read_report(folder, number) for number in range(len(tree.steps))]
            reports[0].output = log.tail()
            if not reports[0].done:
                reports[0].status = probe.status
            for step, report in zip(tree.steps[1:], reports[1:], strict=True):
                _log_report(log, step, report)
        return Probed(tree.steps, reports, self._members)

    @cached_property
    def _members(self) -> dict[str, str]:
        wheel = self.plan.wheel
        code = [name for name in wheel.names if name.endswith(".py") or name in wheel.binaries]
        return {os.path.normpath(self.plan.site / installed_path(name)): name for name in code}

    def _request(self, steps: list[Step], torch_first: list[int]) -> bytes:
        request = {
            "steps": steps,
            "torch_first": torch_first,
            "top_level": top_level_names(self.plan.wheel),
            "files": {name: path for path, name in self._members.items()},
            "packages": [root.partition(".")[0] for root in self.plan.roots],
            "programs": self.plan.sources.programs,
            "sources": {module: str(file) for module, file in self.plan.sources.files.items()},
            "timeout": self.timeout,
            "device": self.device,
            "width": min(process.CORES, _MOST_PROCESSES),
        }
        return msgspec.json.encode(request)


def _read_report(folder: Path, number: int) -> Report:
    file = ReportFile(str(folder), number)
    texts = {"stacks": read_tail(Path(file.stacks_path)), "output": read_tail(Path(file.output_path))}
    return msgspec.convert(texts | file.read(), Report)


def _log_report(log: Log, step: Step, report: Report) -> None:
    text = report.output + report.traceback + report.stacks
    for module, outcome in report.modules.items():
        text += f"import {module}:\n{outcome.traceback}{outcome.stacks}"
    if text:
        log.write(f"--- {step.kind} {step.label}\n{text}\n".encode(errors="replace"))
