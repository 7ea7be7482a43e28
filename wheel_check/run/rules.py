"""The rules for what can end a run in any stage."""

from collections.abc import Iterable

from wheel_check.run.findings import Finding, Rule
from wheel_check.util.errors import Error, Interrupted, RunnerError, UsageError

RUNNER = Rule(
    "run-runner-fault",
    "error",
    "The machine lacks something: a GPU, a compiler, a Python, the index or disk space. The exit status is 3.",
    "Fix the runner, or use another one.",
    waivable=False,
)
USAGE = Rule(
    "run-usage",
    "error",
    "An option or a setting turned out to be wrong during a stage. The exit status is 2.",
    "Correct it and run again.",
    waivable=False,
)
STOPPED = Rule(
    "run-stopped",
    "error",
    "A stage could not go on with this wheel. For example, its requirements conflict, or an upload was refused.",
    "Fix the cause and run again.",
    waivable=False,
)
INTERRUPTED = Rule(
    "run-interrupted",
    "warning",
    "Ctrl-C, SIGTERM or SIGHUP ended the run. The stage that was running counts as not run.",
    "Run it again.",
    waivable=False,
)
CELL_MISSING = Rule(
    "run-cell-missing",
    "error",
    "The merged run folders lack a cell of the matrix, or one of a cell's shards.",
    "Run it, or fetch its folder. To report on a part of the matrix, select that part with --cell.",
    waivable=False,
)
LEFT_OUT = Rule(
    "run-cell-left-out",
    "warning",
    "`--partial` uploaded the other cells without this one, which is missing or did not pass.",
    "Make it pass, and run `upload` again to finish the set.",
    waivable=False,
)

BEFORE_SENDING = "upload checks"  # the place of an error that ended an upload when nothing had been sent
_RULE_OF_STATUS = {UsageError.status: USAGE, RunnerError.status: RUNNER}


def from_error(where: str, error: Error | Interrupted) -> Finding:
    """Return the finding for the error or signal that ended a stage or the upload."""
    if isinstance(error, Interrupted):
        return INTERRUPTED.at(where, str(error))
    message, _, detail = str(error).partition("\n")
    rule = _RULE_OF_STATUS.get(error.status, STOPPED)
    return rule.at(where, message.removesuffix(":"), hint=error.hint, detail=detail)


def failure_status(findings: Iterable[Finding]) -> int:
    """Return the exit status of a failed run that has these findings."""
    found = {finding.rule for finding in findings}
    return max((status for status, rule in _RULE_OF_STATUS.items() if rule.id in found), default=Error.status)
