"""`diff A B`. As with diff(1), the exit status is 0 for the same bytes and 1 for different ones."""

import json
import sys

from wheel_check.compare import differences
from wheel_check.errors import Error, FormatError, UsageError
from wheel_check.options import Options
from wheel_check.reports import terminal


def main(options: Options) -> int:
    for file in options.arguments:
        if not file.is_file():
            raise UsageError(f"there is no file {file}")
    try:
        found = differences(*options.arguments)
    except FormatError as error:
        raise Error(f"cannot compare them: {error}") from None
    if options.json:
        print(json.dumps({"identical": not found, "differences": [each._asdict() for each in found]}, indent=1))
    else:
        lines = [f"{where}: {what}".replace("\n", "\n    ") for where, what in found]
        terminal.write((("", line) for line in lines or ["The files are identical."]), sys.stdout)
    return int(bool(found))
