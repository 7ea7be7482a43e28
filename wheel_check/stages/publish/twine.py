"""Calls twine, in the same way for the dry run and for the upload."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wheel_check.stages.publish.destination import Destination
from wheel_check.util import process


def send(files: Sequence[Path], destination: Destination, variables: Mapping[str, str], log: Path) -> process.Result:
    """Upload the files. twine has no timeout, but prints a line for each file, so a long silence ends it."""
    own = {name: value for name, value in variables.items() if not name.startswith("TWINE_")}
    own |= destination.variables | {"PYTHONUNBUFFERED": "1", "NO_COLOR": "1", "COLUMNS": "500"}
    command = [
        *process.module("twine"),
        *("upload", "--non-interactive", "--disable-progress-bar", "--repository-url", destination.upload_url),
        *(["--client-cert", own["TWINE_CLIENT_CERT"]] if "TWINE_CLIENT_CERT" in own else []),
        *(file.name for file in files),
    ]
    # By name, from their folder: twine would take brackets in a path for a pattern.
    return process.run(command, log, variables=own, cwd=files[0].parent, timeout=destination.timeout)
