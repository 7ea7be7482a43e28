"""Runs the smoke stage's tree of steps, each in a fork of the process that ran its parent.

Usage: probe.py FOLDER [STEP [MODULE]]. With STEP, it imports MODULE and runs only that step and its children.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import signal
import sys
import threading
from typing import NamedTuple, NoReturn

from .import_monitor import ImportMonitor
from .probe_actions import Actions, Step
from .probe_reports import Facts, ReportFile, describe_error, exit_now
from .runtimes import is_gpu_initialised
from .threads import fork, has_threads


class Attempt(NamedTuple):
    """One try at a step."""

    number: int
    in_new_process: bool = False
    crashes: tuple[Facts, ...] = ()  # for each earlier try, module -> its crash; "" is the step itself
    cycle_partner: str = ""  # a module to import first


class Probe:
    """Starts the steps, and tries again where a failure may be the fault of the fork."""

    def __init__(self) -> None:
        self._wheel_files: set[str] = set()
        self._target = ""  # of the step that this process runs
        self.monitor = ImportMonitor(self._wheel_files, lambda path: self.report.write(loading=path))

    def load_plan(self, folder: str) -> None:
        """Read the steps from this folder, which also gets their reports."""
        self.folder = folder
        with open(f"{folder}/plan.json", "rb") as file:
            self.plan = json.load(file)
        self.steps: list[Step] = self.plan["steps"]
        self.report = ReportFile(folder, 0)  # of the step that this process runs
        self._wheel_files.update(self.plan["files"].values())

    def run_children(self, numbers: list[int], *, after_early_import: bool = False) -> None:
        """Run these steps, several at a time, and wait for them.

        With `after_early_import`, each step reports what this process has imported as if it had done that itself.
        """
        if not after_early_import:
            self.monitor.reset()
        waiting = [Attempt(number) for number in reversed(numbers)]
        running: dict[int, Attempt] = {}
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        gc.freeze()  # or else the collector makes each fork copy all of this process's objects
        fork_risk = _ForkRisk.of_this_process()
        while waiting or running:
            while waiting and len(running) < self.plan["width"]:
                attempt = waiting.pop()
                step = self.steps[attempt.number]
                if after_early_import or attempt.in_new_process or not self._is_done_already(step):
                    running[self._start(attempt)] = attempt
                elif step["head_start"] and not step["target"].startswith(f"{self._target}."):
                    waiting.append(Attempt(attempt.number, in_new_process=True))  # the two import each other
                else:
                    ReportFile(self.folder, attempt.number).write(done=True, status=0)
                    waiting += (Attempt(child) for child in step["children"])
            if running:
                pid, wait_status = os.wait()
                if pid in running:
                    waiting += self._next_tries(running.pop(pid), os.waitstatus_to_exitcode(wait_status), fork_risk)

    def run(self, number: int) -> NoReturn:
        """Run one step in this process, then its children, and exit."""
        step = self.steps[number]
        self._target = step["target"]
        self.report = report = ReportFile(self.folder, number)
        report.attach()
        report.set_deadline(self.plan["timeout"])
        try:
            Actions(self.plan, report, self.monitor).perform(step)
        except BaseException as error:
            report.write(done=True, **self.monitor.conclude(step["target"]), **describe_error(error))
            exit_now(1)
        report.write(done=True, **self.monitor.conclude(step["target"]))
        if report.is_writer():
            report.cancel_deadline()
            self.run_children(step["children"])
        if step["is_inner"] and not step["member"]:
            exit_now(0)
        report.set_deadline(self.plan["timeout"])  # destructors and exit handlers can crash or hang too
        if step["is_inner"]:
            ctypes.PyDLL(None).exit(0)  # runs the library's destructors, without the cost of Python's clean-up
        raise SystemExit(0)

    def imports_before(self, number: int) -> list[str]:
        """Return the modules that a step, and each step that it is forked from, imports first."""
        parents = (index for index, step in enumerate(self.steps) if number in step["children"])
        inherited = [module for parent in parents for module in self.imports_before(parent)]
        return [*inherited, *self.steps[number]["before"]]

    def _is_done_already(self, step: Step) -> bool:
        if step["kind"] in ("batch", "until"):
            return all(module in sys.modules for module in step["names"])
        if step["kind"] != "import" or not step["is_inner"]:
            return False
        return step["target"] in sys.modules or self.plan["files"].get(step["member"]) in self.monitor.extensions

    def _start(self, attempt: Attempt) -> int:
        ReportFile(self.folder, attempt.number).clear()
        pid = fork()
        if pid == 0 and attempt.in_new_process:
            first = ["torch"] if "torch" in sys.modules else []
            os.execv(sys.executable, [sys.executable, "-m", __spec__.name, self.folder, str(attempt.number), *first])
        if pid == 0:
            if attempt.cycle_partner:
                self.steps[attempt.number]["before"].append(attempt.cycle_partner)
            self.run(attempt.number)
        return pid

    def _next_tries(self, attempt: Attempt, status: int, fork_risk: _ForkRisk) -> list[Attempt]:
        """Record how an attempt ended, and return the next try at its step, if one is needed."""
        report = ReportFile(self.folder, attempt.number)
        report.write(status=status, earlier_crashes=attempt.crashes)
        if attempt.in_new_process:
            return []
        step, facts = self.steps[attempt.number], report.read()
        is_inner_extension = step["kind"] == "import" and step["is_inner"] and step["member"]
        if is_inner_extension and facts.get("cycle_partner") and not attempt.cycle_partner:
            # An extension module in an import cycle may work only if the other module is imported first.
            return [attempt._replace(cycle_partner=facts["cycle_partner"])]
        outcomes = {"": {**facts, "stacks": report.read_stacks()[:8000]}, **facts.get("modules", {})}
        may_be_the_fork = any(map(fork_risk.may_explain, outcomes.values()))
        may_be_the_fork |= bool(step["head_start"] and facts.get("status") and not facts.get("missing_module"))
        crashed = {
            module: {"status": outcome["status"], "stacks": outcome["stacks"]}
            for module, outcome in outcomes.items()
            if outcome["status"] < 0 and outcome["status"] != -signal.SIGALRM
        }
        crashes = attempt.crashes
        if crashed:
            crashes += (crashed,)
            # Before a different kind of try can excuse a crash, the same try shows whether it is a random one.
            if len(crashes) == 1 and (may_be_the_fork or step["kind"] == "load"):
                return [attempt._replace(crashes=crashes)]
        return [Attempt(attempt.number, True, crashes)] if may_be_the_fork else []


class _ForkRisk(NamedTuple):
    """What in a process can make its forks fail, where a new process would not."""

    of_any_failure: bool  # it has Python threads, or has initialised the GPU
    of_hang_or_crash: bool  # it has native threads, such as OpenMP's

    @classmethod
    def of_this_process(cls) -> _ForkRisk:
        return cls(threading.active_count() > 1 or is_gpu_initialised(), has_threads())

    def may_explain(self, facts: Facts) -> bool:
        if not facts.get("status") or facts.get("missing_module"):
            return False
        return self.of_any_failure or (self.of_hang_or_crash and "error" not in facts)


def hide_own_start() -> None:
    """Remove what `python -m` has added to this process."""
    del sys.path[0], sys.argv[1:]
    # A package that uses importlib.util without importing it must fail here, as it does for users.
    del sys.modules["importlib.util"], vars(sys.modules["importlib"])["util"]


def main(folder: str, number: str = "", *first: str) -> None:
    """Run the steps of the plan that probe_server.py has not run, or one step."""
    hide_own_start()
    probe = Probe()
    probe.load_plan(folder)
    at_start = probe.monitor.conclude("")
    if number:
        step = probe.steps[int(number)]
        step.update(is_inner=False, head_start=[], before=[*first, *probe.imports_before(int(number))])
        probe.monitor.reset()
        probe.run(int(number))
    probe.report.write(done=True, **at_start)
    probe.run_children([child for child in probe.steps[0]["children"] if not ReportFile(folder, child).read()])
    probe.report.write(status=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
