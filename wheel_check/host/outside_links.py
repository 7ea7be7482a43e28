"""Keeps a build from writing to the user's files through a symbolic link that leaves the copy of the source."""

import os
import shutil
from pathlib import Path

from wheel_check.host.git import git
from wheel_check.util.files import entries_below, make_parents, remove
from wheel_check.util.process import check_cancelled

# A link to more than this, such as a toolkit or a data set, stays as it is.
_MOST_FILES = 10_000
_MOST_BYTES = 256 << 20


def redirect(tree: Path, build_dir: Path) -> None:
    """Copy what the links below `tree` lead to outside `build_dir`, and point them at the copies.

    Each copy has its full original path below build_dir/outside. The folders on that path have links to their other
    entries, so that `#include "../x.h"` in a copied file still works.
    """
    mirror = build_dir / "outside"
    copied: list[Path] = []
    changed: dict[Path, set[str]] = {}
    links = _links_in(tree)  # grows during the loop
    for link in links:
        real = Path(os.path.realpath(link))
        if real.is_relative_to(build_dir.resolve()):
            continue
        copy = mirror / real.relative_to("/")
        if not any(map(real.is_relative_to, copied)):
            if build_dir.resolve().is_relative_to(real) or not _can_copy(real):
                continue
            if not os.path.lexists(mirror):
                mirror.symlink_to("/")
            make_parents(copy, inside=build_dir)
            remove(copy, inside=build_dir)
            if real.is_dir():
                shutil.copytree(real, copy, symlinks=True)
                links += _links_in(copy)
            elif real.is_file():
                shutil.copy2(real, copy)
            copied.append(real)
        remove(link, inside=build_dir)
        link.symlink_to(copy)
        if link.is_relative_to(tree):
            changed.setdefault(link.parent, set()).add(link.name)
    if (tree / ".git").exists():
        for folder, names in changed.items():
            _hide_from_git(folder, names)


def _links_in(top: Path) -> list[Path]:
    return sorted(Path(entry.path) for entry in entries_below(top) if entry.is_symlink())


def _can_copy(top: Path) -> bool:
    """Return whether a file or folder is small enough, and has only readable files, folders and links in it.

    That is also true for a file that its folder does not have yet, and that the build could create through the link.
    """
    if not all(os.path.isdir(folder) and os.access(folder, os.R_OK) for folder in top.parents):  # noqa: PTH112
        return False
    if not os.path.lexists(top):
        return True
    size = 0
    paths = [top]  # grows during the loop
    for path in paths:
        check_cancelled()
        if path.is_symlink():
            continue
        if not os.access(path, os.R_OK):
            return False
        if path.is_dir():
            paths += path.iterdir()
        elif path.is_file():
            size += path.stat().st_size
        else:
            return False
        if len(paths) > _MOST_FILES or size > _MOST_BYTES:
            return False
    return True


def _hide_from_git(folder: Path, names: set[str]) -> None:
    """Mark changed links as unchanged. Otherwise setuptools-scm would put a "dirty" label into the version."""
    tracked = names.intersection(git(folder, "ls-files", "-z").split("\0"))
    git(folder, "update-index", "--assume-unchanged", "-z", "--stdin", stdin="".join(f"{name}\0" for name in tracked))
