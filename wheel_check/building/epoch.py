"""The one moment that stands in every file of a build."""

import os

from wheel_check.config import as_text
from wheel_check.errors import UsageError
from wheel_check.record import NO_COMMIT_TIME
from wheel_check.run import Run


def epoch_of(run: Run) -> int:
    stated = as_text(run.config.build.env).get("SOURCE_DATE_EPOCH") or os.environ.get("SOURCE_DATE_EPOCH", "")
    if stated and not (stated.isdecimal() and int(stated) < 1 << 32):
        raise UsageError(f"SOURCE_DATE_EPOCH is '{stated}', which is no time in seconds")
    return int(stated or run.record.source.time or NO_COMMIT_TIME)
