"""Lets a snapshot take over the files of an earlier one, as far as they are untouched here and in the checkout."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.util.files import remove, replace, state_from

# A path in the copy -> the states of the original and of the copied file. These are hashes, to save memory.
CopiedFiles = dict[str, tuple[int, int]]


def state_hash(status: os.stat_result) -> int:
    """Return a number that differs after any change to a file, or 0 if its file system cannot tell."""
    return hash(state) if (state := state_from(status)) else 0


class SpareCopy:
    """The files of a run's last snapshot, and the folder that has them, once its stage has finished with it."""

    def __init__(self) -> None:
        self.files: CopiedFiles = {}
        self._tree: Path | None = None

    def offer(self, tree: Path) -> None:
        """Let the next snapshot take this folder away. It must be in the run's scratch folder."""
        self._tree = tree

    def keep_in_scratch(self, tree: Path, scratch: Path) -> None:
        """Move a tree into `scratch`, without what a build has written, and offer it, unless that needs a copy."""
        if tree.parent.stat().st_dev != scratch.stat().st_dev:
            return
        target = Path(mkdtemp(dir=scratch), "tree")
        with suppress(OSError):  # another mount, or files of a container's user
            self._prune(tree)
            _rename(tree, target)
            self.offer(target)

    def move_to(self, target: Path) -> CopiedFiles:
        """Make `target` a folder with the untouched files of the offered tree and nothing else, and return those."""
        tree, self._tree, kept = self._tree, None, {}
        if tree:
            with suppress(OSError):  # what cannot be cleaned is not used
                self._prune(tree)
                _rename(tree, target)
                kept = self.files
        self.files = {}
        return kept

    def _prune(self, tree: Path) -> None:
        """Remove all but the untouched files and the folders that lead to them."""
        if tree.is_symlink():
            raise NotADirectoryError(tree)
        model = Path(mkdtemp(dir=tree.parent), "folder")  # shows the mode that a new folder gets here
        model.mkdir()
        folder_mode = model.stat().st_mode
        remove(model.parent, inside=tree.parent)
        tree.chmod(folder_mode)
        kept: CopiedFiles = {}

        def visit(folder: str) -> None:
            for entry in list(os.scandir(f"{tree}/{folder}")):
                name, status, before = folder + entry.name, entry.stat(follow_symlinks=False), len(kept)
                if status.st_mode == folder_mode:
                    visit(f"{name}/")
                elif (states := self.files.get(name)) and all(states) and states[1] == state_hash(status):
                    kept[name] = states
                if len(kept) == before:
                    remove(Path(entry.path), inside=tree)

        visit("")
        self.files = kept


def _rename(tree: Path, target: Path) -> None:
    replace(tree, target, inside=Path(os.path.commonpath([tree, target])))
