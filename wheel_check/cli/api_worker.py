"""The child process of `wheel_check.api.run`. It reads FOLDER/request and writes FOLDER/answer."""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

from wheel_check.cli.process_setup import command_context, early_read_for
from wheel_check.util.errors import Error, Interrupted, UsageError, as_own_error
from wheel_check.util.secrets import redact


def _run(given: dict[str, Any]) -> object:
    from wheel_check.cli import run_cells
    from wheel_check.cli.configuration import load_configuration
    from wheel_check.run.options import Options
    from wheel_check.run.record import STAGES

    if given["stage"] not in (None, *STAGES):
        raise UsageError(f"unknown stage '{given['stage']}'", f"Choose from {', '.join(STAGES)}.")
    options = Options.parse(given)
    stages = run_cells.stages_for(options, given["stage"])
    return run_cells.run_cells(run_cells.prepare(options, load_configuration(options), stages), options, stages)


def _answer(request: Path) -> object:
    """Return how each cell's run ended, or the error that stopped them all."""
    given = json.loads(request.read_bytes())
    try:
        with command_context(), early_read_for(given["stage"], given) as early_read:
            return _run(given | {"early_read": early_read})
    except (Error, OSError) as problem:
        error = as_own_error(problem)
        return type(error)(redact(str(error)), redact(error.hint))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    try:
        (folder / "answer").write_bytes(pickle.dumps(_answer(folder / "request")))
    except Interrupted as stop:
        sys.exit(stop.status)
