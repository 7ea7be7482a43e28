"""Hides what the tests have written, so that a cache of the first run cannot stand in for a file in a later one."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wheel_check.stages.test.new_files import NewFiles
from wheel_check.util.files import scratch_folder

_USER_FOLDERS = ("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")
_PARENTS_OF_CACHES = (".cache", ".config", ".local", "share")
_MOST_LEVELS = 4


class FreshStart:
    """The present state of some folders of our own, and of the user's folders that `variables` name."""

    def __init__(self, folders: Iterable[Path], scratch: Path, variables: Mapping[str, str]) -> None:
        self._new_files = [NewFiles(folder, scratch) for folder in folders]
        self._user_folders = {name: variables[name] for name in _USER_FOLDERS if variables.get(name)}
        self._since = time.time_ns()

    @contextmanager
    def applied(self) -> Iterator[dict[str, str]]:
        """Hide the new files during the block, for a process with the yielded variables. The user's files stay."""
        with ExitStack() as stack:
            for new_files in self._new_files:
                stack.enter_context(new_files.hidden())
            variables = {name: str(stack.enter_context(scratch_folder())) for name in ("TMPDIR", *self._user_folders)}
            for name, folder in self._user_folders.items():
                self._link_old_files(Path(folder).absolute(), Path(variables[name]), _MOST_LEVELS)
            yield variables

    def _link_old_files(self, folder: Path, target: Path, levels: int) -> None:
        """Fill `target` with links to what is unchanged in `folder`. Most unchanged folders are not searched."""
        for name in os.listdir(folder) if os.access(folder, os.R_OK) and folder.is_dir() else ():  # noqa: PTH208
            with suppress(OSError):  # another program may remove it
                entry = folder / name
                is_changed = entry.stat().st_ctime_ns >= self._since
                if entry.is_dir() and levels and (is_changed or name in _PARENTS_OF_CACHES):
                    self._link_old_files(entry, target / name, levels - 1)
                elif entry.is_dir() or not is_changed:
                    target.mkdir(parents=True, exist_ok=True)
                    (target / name).symlink_to(entry)
