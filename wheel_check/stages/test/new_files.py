"""Hides the files that tests have added to the copy of the project, so that a trial starts as the first run did."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.util.errors import UsageError
from wheel_check.util.files import move


class NewFiles:
    """What appears in `folder` from now on."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._names = {parent: {*folders, *files} for parent, folders, files in os.walk(folder.resolve())}

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Move the new files away during the block. Afterwards they take the place of those that it has made."""
        moved = self._move_away()
        try:
            yield
        finally:
            self._move_away()
            for path, place in moved.items():
                with suppress(OSError, UsageError):  # a test has removed its folder, or put a link in its place
                    move(place, path, source_inside=self._scratch, target_inside=self._folder)

    def _move_away(self) -> dict[Path, Path]:
        moved: dict[Path, Path] = {}
        target = Path(mkdtemp(dir=self._scratch))
        for parent, names in self._names.items():
            if os.path.realpath(parent) == parent:  # a test may have put a link in its place
                with suppress(OSError):
                    for path in [path for path in Path(parent).iterdir() if path.name not in names]:
                        place = target / str(len(moved))
                        moved[path] = move(path, place, source_inside=self._folder, target_inside=self._scratch)
        return moved
