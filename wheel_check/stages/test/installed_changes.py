"""Notices changes to the installed wheel. A write to a source file is one too, since that is a link to the wheel."""

import filecmp
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.installed_files import installed_packages
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules
from wheel_check.stages.test.tree import Tree
from wheel_check.util.text import join_truncated

_CONTENT_FIELDS = ("st_ino", "st_mode", "st_size", "st_mtime_ns")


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
        changed = {file for file, version in self._versions.items() if _differ(version, versions.get(file))}
        if added := self._list_folders() - self._entries:
            owned = {Path(file) for package in installed_packages(self._environment) for file in package.hashes}
            owned |= {parent for file in owned for parent in file.parents}
            changed.update(map(str, added - owned))
        if changed:
            message = f"test.before changed the installed wheel: {join_truncated(sorted(changed))}"
            yield rules.WHEEL_CHANGED.at(min(changed), message)

    def _read_versions(self) -> dict[str, os.stat_result]:
        versions = {}
        for file in self._files:
            with suppress(OSError):
                versions[file] = (self._site / file).lstat()
        return versions

    def _list_folders(self) -> set[Path]:
        entries: set[Path] = set()
        for folder in self._folders:
            with suppress(OSError):
                entries.update(folder / name for name in os.listdir(self._site / folder) if name != "__pycache__")  # noqa: PTH208
        return entries


def _differ(old: os.stat_result, new: os.stat_result | None) -> bool:
    """Return whether a file has changed. Its ctime also moves when another run removes a link to it from the cache."""
    if not new or any(getattr(old, name) != getattr(new, name) for name in _CONTENT_FIELDS):
        return True
    return old.st_nlink == new.st_nlink and old.st_ctime_ns != new.st_ctime_ns


def check_rewritten_files(wheel: Wheel, site: Path, since_ns: int, written_by_wheel: set[str]) -> Iterator[Finding]:
    """Report shipped files that the tests gave other contents, as a conftest does that generates sources."""
    for member in wheel.names:
        name = installed_path(member)
        file = site / name
        is_script = name.startswith("../")  # the installer has changed its first line
        if is_script or name in written_by_wheel or not file.is_file() or file.stat().st_ctime_ns < since_ns:
            continue
        with ZipFile(wheel.path) as archive:
            if archive.read(member) != file.read_bytes():
                yield rules.WHEEL_CHANGED.at(name, f"the tests changed {name}, so they did not use the shipped one")


def check_copied_files(tree: Tree, site: Path, since_ns: int) -> Iterator[Finding]:
    """Report files of the project that have been copied into the installed packages. The wheel's caches are fine."""
    for installed, source in tree.sources.items():
        for folder, _, names in os.walk(site / installed):
            if Path(folder).stat().st_ctime_ns < since_ns or Path(folder).name == "__pycache__":
                continue
            for file in (Path(folder, name) for name in names):
                original = source / file.relative_to(site / installed)
                is_new = file.lstat().st_ctime_ns >= since_ns
                if is_new and _is_copy(file, original):
                    name = str(file.relative_to(site))
                    yield rules.WHEEL_CHANGED.at(
                        name, f"the wheel lacks {name}, and the tests copied it from the project"
                    )


def _is_copy(file: Path, original: Path) -> bool:
    if original.is_symlink() or not original.is_file() or not file.is_file():  # a shipped file's source is a link
        return False
    return file.stat().st_size > 0 and filecmp.cmp(file, original, shallow=False)
