"""The snapshot in a build folder. A container sees that folder under another path, and nothing around it."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from wheel_check.host.snapshot import Snapshot
from wheel_check.util.files import entries_below

TREE = "src"  # the snapshot's place in a build folder
# A link into one of these means the image's file, since this machine's would not fit the image's other files.
_SYSTEM_FOLDERS = ("usr", "etc", "bin", "sbin", "lib", "lib64", "proc", "sys", "dev")


@dataclass(frozen=True)
class BuildSource:
    """A locked build folder, and the snapshot that was taken into it."""

    folder: Path
    snapshot: Snapshot

    def seen_at(self, folder: Path) -> "BuildSource":
        """Return the same with the paths that it has if the build folder is at `folder`."""
        old = self.snapshot
        project, *empty = (folder / path.relative_to(self.folder) for path in (old.project, *old.empty_submodules))
        return BuildSource(folder, replace(old, project=project, empty_submodules=empty))

    def copy_to(self, folder: Path) -> Path:
        """Copy the snapshot into another folder, and return the project's path there."""
        shutil.copytree(self.folder / TREE, folder / TREE, symlinks=True)
        return self.seen_at(folder).snapshot.project

    def outside_paths(self) -> set[Path]:
        """Return what it needs from other folders: git's objects, and the targets of its symbolic links."""
        paths: set[Path] = set()
        for entry in entries_below(self.folder / TREE, skip=".git"):
            if entry.name == ".git" and entry.is_dir():
                paths.update(_borrowed_objects(Path(entry.path, "objects")))
            elif entry.is_symlink():
                target = Path(entry.path).readlink()  # a snapshot makes those absolute that leave it
                if target.is_absolute() and _is_users_own(target):
                    paths.add(target)
        return paths


def _borrowed_objects(objects: Path) -> Iterator[Path]:
    """Yield the object folders that this one borrows from, also indirectly."""
    alternates = objects / "info/alternates"
    for line in alternates.read_bytes().splitlines() if alternates.is_file() else []:
        other = Path(os.path.normpath(objects / os.fsdecode(line)))
        if other.is_dir() and other != objects:
            yield other
            yield from _borrowed_objects(other)


def _is_users_own(path: Path) -> bool:
    is_for_projects = path.is_relative_to("/usr/src") or path.is_relative_to("/usr/local/src")
    is_system = len(path.parts) < 3 or path.parts[1] in _SYSTEM_FOLDERS
    return (is_for_projects or not is_system) and os.access(path, os.R_OK)
