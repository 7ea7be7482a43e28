"""Chooses the tests for --last-failed."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from wheel_check.run.record import CHECK_PREFIX
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.results import clean_id
from wheel_check.util.text import scopes_of


class LastFailed:
    """The ids that failed before: of tests, of checks, and of files or folders that could not be collected."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = set(ids)
        self.paths = sorted({name.partition("::")[0] for name in ids if not name.startswith(CHECK_PREFIX)})

    def has_check(self, name: str) -> bool:
        """Return whether this check failed."""
        return CHECK_PREFIX + name in self._ids

    def has_file(self, name: str) -> bool:
        """Return whether a file may have tests that failed."""
        return any(PurePosixPath(name).is_relative_to(path) for path in self.paths)

    def choose(self, cases: list[Case]) -> list[Case]:
        """Return the cases that failed. Where one is gone, as a random parameter is, its function runs whole."""
        ids = [clean_id(case.id) for case in cases]
        wanted = self._ids | {name.partition("[")[0] for name in self._ids.difference(ids)}
        return [case for case, name in zip(cases, ids, strict=True) if wanted.intersection(scopes_of(name))]
