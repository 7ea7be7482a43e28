"""Hides the files that tests have added to the copy of the project, so that a trial starts as the first run did."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp


class NewFiles:
    """What appears in `folder` from now on. `scratch` must be on the same file system."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._scratch = scratch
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
                with suppress(OSError):  # a test has removed its folder
                    place.rename(path)

    def _move_away(self) -> dict[Path, Path]:
        moved: dict[Path, Path] = {}
        target = Path(mkdtemp(dir=self._scratch))
        for parent, names in self._names.items():
            if os.path.realpath(parent) == parent:  # a test may have put a link in its place
                with suppress(OSError):
                    for path in [path for path in Path(parent).iterdir() if path.name not in names]:
                        moved[path] = path.rename(target / str(len(moved)))
        return moved
