"""What can end a run in any stage."""

from wheel_check.run.findings import Finding, Rule
from wheel_check.util.errors import Error

RUNNER = Rule(
    "run-runner-fault",
    "error",
    "The machine lacks something: a GPU, a compiler, a Python, the index or disk space. The exit status is 3.",
    "Mend the runner, or use another.",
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
    "A stage could not go on with this wheel: its requirements have no solution, say, or an upload was refused.",
    "Mend the cause and run again.",
    waivable=False,
)
INTERRUPTED = Rule(
    "run-interrupted",
    "warning",
    "Ctrl-C or SIGTERM ended the run. The stage under way counts as not run.",
    "Run it again.",
    waivable=False,
)


def from_error(stage: str, error: Error) -> Finding:
    message, _, detail = str(error).partition("\n")
    rule = {2: USAGE, 3: RUNNER}.get(error.status, STOPPED)
    return rule.at(stage, message.removesuffix(":"), hint=error.hint, detail=detail)
