"""Takes the tests' durations from an earlier run. They go into a new record once, so all its shards have the same."""

import os
from contextlib import suppress
from pathlib import Path

from wheel_check.run.folder import find_run_folders
from wheel_check.run.options import Options
from wheel_check.run.record import Record, load_record
from wheel_check.util.errors import UsageError

VARIABLE = "WHEEL_CHECK_DURATIONS"


def durations_for(cell: str, options: Options, earlier: Record | None) -> dict[str, float]:
    """Return seconds by test id: from the folder in the variable, from --baseline, or from the folder's last run."""
    named = Path(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else None
    for path in filter(None, (named, options.baseline)):
        records = []
        for folder in find_run_folders([path]):
            with suppress(UsageError):  # a CI cache is empty at first, and durations change no verdict
                records.append(load_record(folder))
        if durations := _measured(records, cell):
            return durations
    if not earlier or options.shard:  # the folder of another shard has another history
        return {}
    measured = {} if earlier.shard else _measured([earlier], cell)
    return earlier.durations | measured if not measured or earlier.stage("test").gaps else measured


def _measured(records: list[Record], cell: str) -> dict[str, float]:
    """Return the longest time of each test in this cell, or in all cells if this one has none."""
    tests = [(test.cell or record.cell_name, test) for record in records for test in record.tests]
    own = [test for name, test in tests if name == cell] or [test for _, test in tests]
    durations: dict[str, float] = {}
    for test in own:
        if test.outcome != "not-run" and not test.is_check:
            durations[test.id] = max(round(test.seconds, 3), durations.get(test.id, 0))
    return durations
