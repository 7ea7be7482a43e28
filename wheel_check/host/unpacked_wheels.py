"""Keeps a run's wheels unpacked, so that each of its environments needs only hard links to their files."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from wheel_check.host import cache
from wheel_check.util.files import entries_below, remove, scratch_folder


class UnpackedWheels:
    """A cache for uv that lasts only until `at_end` closes: uv knows a file by path and time, which a rebuild repeats.

    A write into an installed file reaches this cache too. It is then emptied, and uv unpacks the wheel again.
    """

    def __init__(self, at_end: ExitStack) -> None:
        self._at_end = at_end
        self._manifest: cache.Manifest = {}
        self._change_times: dict[str, int] = {}  # these show a write after which the file's time was set back
        self._lock = threading.Lock()

    @contextmanager
    def uv_cache(self) -> Iterator[Path]:
        """Return the cache's folder, for one install."""
        with self.linking():
            yield self._folder
            self._manifest = dict(cache.listing(self._folder))

    @contextmanager
    def linking(self) -> Iterator[None]:
        """Let the block make links to the files. That moves their time of change, as a write does."""
        with self._lock:
            if (dict(cache.listing(self._folder)), self._read_change_times()) != (self._manifest, self._change_times):
                remove(self._folder, inside=self._folder.parent)
            yield
            self._change_times = self._read_change_times()

    def _read_change_times(self) -> dict[str, int]:
        return {entry.path: entry.stat(follow_symlinks=False).st_ctime_ns for entry in entries_below(self._folder)}

    @cached_property
    def _folder(self) -> Path:
        return self._at_end.enter_context(scratch_folder(cache.folder("wheels"))) / "uv"  # beside the environments
