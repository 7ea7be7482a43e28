"""Runs a parsed command. This is the one place where an exception becomes a message and an exit status."""

import atexit
import gc
import sys
from typing import Any

from wheel_check.cli.process_setup import command_context, early_read_for
from wheel_check.util import console
from wheel_check.util.errors import Error, Interrupted, as_own_error
from wheel_check.util.streams import tolerant_streams


def dispatch(name: str, given: dict[str, Any]) -> int:
    """Run the command with this name and return its exit status. `given` has the parsed options."""
    atexit.register(gc.freeze)  # skips the collection at exit, which takes a tenth of a small audit's time
    with tolerant_streams():
        return _run_handler(name, given)


def _run_handler(name: str, given: dict[str, Any]) -> int:
    try:
        with command_context(), early_read_for(name, given) as early_read:
            from wheel_check.cli.handlers import HANDLERS
            from wheel_check.run.options import Options

            status = HANDLERS[name](Options.parse(given | {"early_read": early_read}))
            sys.stdout.flush()  # now, so that a full disk gets its message
            return status
    except Interrupted as stop:
        console.print_error(str(stop))
        return stop.status
    except (Error, OSError) as problem:
        error = as_own_error(problem)
        console.print_error(str(error), error.hint)
        return error.status
