"""Chooses the one timestamp that all files of a build get."""

import os

from wheel_check.config.schema import Build, env_as_text
from wheel_check.host.facts import NO_COMMIT_TIME, Source
from wheel_check.util.errors import UsageError


def source_date_epoch(settings: Build, source: Source) -> int:
    """Return SOURCE_DATE_EPOCH from `build.env` or the environment, or else the commit's time."""
    given = env_as_text(settings.env).get("SOURCE_DATE_EPOCH") or os.environ.get("SOURCE_DATE_EPOCH", "")
    if given and not (given.isdecimal() and int(given) < 1 << 32):
        raise UsageError(f"SOURCE_DATE_EPOCH is '{given}', which is not a time in seconds")
    return int(given or source.time or NO_COMMIT_TIME)
