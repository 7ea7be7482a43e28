"""Leaves the project's entries out when the wheel's code searches the working folder, or looks for modules."""

from __future__ import annotations

from os import fsdecode
from os.path import dirname, join
from posix import lstat
from sys import _getframe

from .view import WHEEL, View, absolute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

    from .provenance import Provenance


class Listings:
    """Filters the results of `os.listdir` and `os.scandir`. `hide` reports a file, and says whether to hide it."""

    def __init__(self, view: View, provenance: Provenance, hide: Callable[[str, FrameType], bool]) -> None:
        self._view, self._provenance, self._hide = view, provenance, hide
        layout = view.layout
        # The tests' usual settings put these on sys.path. Any other entry is a test's own choice.
        self._roots = {layout["start"], layout["project"], *map(dirname, layout["sources"].values())}

    def filter(self, path: Any, entries: Any) -> Any:
        """Return a folder's entries, without those that the caller must not see."""
        folder = "" if isinstance(path, int) else absolute(fsdecode(path or "."))
        if folder not in self._roots:
            return entries
        owner, frame = self._view.caller()
        if owner != WHEEL or not frame or self._provenance.tests_gave_folder(folder, frame):
            return entries
        lister = _getframe(2).f_globals.get("__name__", "")
        if lister == "pkgutil":
            return []
        if folder != self._view.working_folder() or "metadata" in lister or "pkg_resources" in lister:
            return entries
        patterns = self._provenance.patterns_of_wheel(frame)
        if isinstance(entries, list):
            return [name for name in entries if not self._is_hidden(folder, name, patterns, frame)]
        with entries:
            return _Entries([each for each in entries if not self._is_hidden(folder, each.name, patterns, frame)])

    def _is_hidden(self, folder: str, name: str | bytes, patterns: list[str], frame: FrameType) -> bool:
        from fnmatch import fnmatchcase

        if not any(fnmatchcase(fsdecode(name), pattern) for pattern in patterns):
            return False
        path = join(folder, fsdecode(name))
        try:
            is_new = lstat(path).st_ctime_ns > self._view.prepared_at
        except OSError:
            return False
        return not is_new and self._hide(path, frame)


class _Entries:
    """Stands in for the result of `os.scandir`."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> Iterator[Any]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
