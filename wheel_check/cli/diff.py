"""The `diff` command."""

import json
import sys

from wheel_check.formats.compare import differences
from wheel_check.run.options import Options
from wheel_check.util import console
from wheel_check.util.errors import Error, FormatError, UsageError
from wheel_check.util.secrets import redact


def diff(options: Options) -> int:
    """Explain how two wheels differ. Like diff(1), return 0 for the same bytes and 1 for different ones."""
    for file in options.arguments:
        if not file.is_file():
            raise UsageError(f"there is no file {file}")
    try:
        found = differences(*options.arguments)
    except FormatError as error:
        raise Error(f"cannot compare them: {error}") from None
    if options.json:
        listed = [{"where": redact(where), "what": redact(what)} for where, what in found]
        print(json.dumps({"identical": not found, "differences": listed}, indent=1))
    else:
        lines = [f"{where}: {what}".replace("\n", "\n    ") for where, what in found]
        console.write((("", line) for line in lines or ["The files are identical."]), sys.stdout)
    return int(bool(found))
