"""Notices changes to the installed wheel. A write to a source file is one too, since that is a link to the wheel."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.installed_files import installed_packages
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules
from wheel_check.util.text import join_truncated


class InstalledFiles:
    """The state of the wheel's installed files and of their folders, site-packages included."""

    def __init__(self, wheel: Wheel, environment: Environment) -> None:
        self._environment, self._site = environment, environment.site_packages
        self._files = set(map(installed_path, wheel.names))
        self._folders = {parent for file in self._files for parent in Path(file).parents if ".." not in parent.parts}
        self._versions, self._entries = self._read_versions(), self._list_folders()

    def check_unchanged(self) -> Iterator[Finding]:
        """Report the files that have been changed, removed or added. Other packages may be installed."""
        versions = self._read_versions()
        changed = {file for file, version in self._versions.items() if versions.get(file) != version}
        if added := self._list_folders() - self._entries:
            owned = {Path(file) for package in installed_packages(self._environment) for file in package.hashes}
            owned |= {parent for file in owned for parent in file.parents}
            changed.update(map(str, added - owned))
        if changed:
            message = f"test.before changed the installed wheel: {join_truncated(sorted(changed))}"
            yield rules.WHEEL_CHANGED.at(min(changed), message)

    def _read_versions(self) -> dict[str, tuple[int, int]]:
        versions = {}
        for file in self._files:
            with suppress(OSError):
                status = (self._site / file).lstat()
                versions[file] = status.st_ino, status.st_ctime_ns
        return versions

    def _list_folders(self) -> set[Path]:
        entries: set[Path] = set()
        for folder in self._folders:
            with suppress(OSError):
                entries.update(folder / name for name in os.listdir(self._site / folder) if name != "__pycache__")  # noqa: PTH208
        return entries
