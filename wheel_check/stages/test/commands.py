"""Runs the user's shell commands: `test.before` ahead of pytest, and each `[[check]]` after it."""

import re
import shlex
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from wheel_check.config.schema import Check
from wheel_check.run.findings import Finding
from wheel_check.run.record import CHECK_PREFIX, Outcome, TestResult, safe_text
from wheel_check.stages.test import rules
from wheel_check.stages.test.state import State
from wheel_check.util import process
from wheel_check.util.errors import Interrupted
from wheel_check.util.log import Log
from wheel_check.util.shell import shell_command
from wheel_check.util.text import describe_exit, join_truncated, last_lines

_WHEEL_PLACEHOLDER = re.compile(r"(?<!\$)\{wheel\}")  # ${wheel} is a variable of the shell


@dataclass(frozen=True)
class _Ending:
    outcome: Outcome
    seconds: float
    cause: str = ""
    output: str = ""


class Commands:
    """Runs commands in the test environment. Their results and findings go into the state."""

    def __init__(self, state: State, variables: Mapping[str, str]) -> None:
        self._state, self._variables = state, variables

    def run_before(self, commands: Iterable[str], folder: Path, log: Path) -> bool:
        """Run the commands of `test.before` until one fails. Return whether all succeeded."""
        for command in commands:
            ending = self._run("test.before", command, folder, self._state.settings.timeout, log)
            if ending.outcome != "passed":
                message = f"`{command}` {ending.cause}, so no test ran"
                self._state.findings.append(rules.BEFORE_FAILED.at("test.before", message, detail=ending.output))
                return False
        return True

    def run_check(self, check: Check, wheel: Path, folder: Path, log: Path) -> None:
        """Run one check, and add it to the results."""
        name = CHECK_PREFIX + check.name
        ending = self._run(
            name, check_command(check, wheel), folder, check.timeout or self._state.settings.timeout, log
        )
        message = f"the command {ending.cause}" if ending.cause else ""
        result = TestResult(name, ending.outcome, ending.seconds, safe_text(message), safe_text(ending.output))
        self._state.results.checks.append(result)
        if ending.cause:
            self._state.announce(result)

    def _run(self, name: str, command: str, folder: Path, timeout: float, log_path: Path) -> _Ending:
        self._state.progress.doing(f"running {name}")
        self._state.note_log(name, log_path)
        variables = {**self._variables, "PWD": str(folder)}
        started = time.monotonic()
        with Log(log_path) as log:
            try:
                with process.start(shell_command(command), log, variables=variables, cwd=folder) as shell:
                    while shell.status is None and time.monotonic() < started + timeout:
                        shell.poll()
                    status, orphans = shell.status, list(shell.orphans)
            except Interrupted:
                self._state.findings.append(_interrupted(name, time.monotonic() - started, log))
                raise
        seconds = round(time.monotonic() - started, 4)
        if orphans:
            self._state.findings.append(
                rules.ORPHANS.at(name, f"left running, and now ended: {join_truncated(orphans)}")
            )
        if status == 0:
            return _Ending("passed", seconds)
        output = last_lines(log.tail(), 40)
        if status is None:
            return _Ending("timeout", seconds, f"did not end within {timeout:g} s", output)
        return _Ending("crashed" if status < 0 else "failed", seconds, describe_exit(status), output)


def check_command(check: Check, wheel: Path) -> str:
    """Return a check's command for this wheel."""
    return _WHEEL_PLACEHOLDER.sub(lambda _: shlex.quote(str(wheel)), check.command)


def _interrupted(name: str, seconds: float, log: Log) -> Finding:
    message = f"it had been running for {seconds:.0f} s when the run was interrupted"
    return rules.INTERRUPTED.at(name, message, detail=last_lines(log.tail()))
