"""Makes a clean copy of the source, with uncommitted edits but no build output. The original is only read."""

import os
import re
import shutil
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheel_check.host import cache
from wheel_check.host.facts import NO_COMMIT_TIME, RUNS_FOLDER, Source
from wheel_check.host.git import git, share_history
from wheel_check.host.spare_copy import CopiedFiles, SpareCopy, state_hash
from wheel_check.util.errors import UsageError
from wheel_check.util.files import make_parents, remove
from wheel_check.util.process import check_cancelled
from wheel_check.util.text import printable

_TOOL_FOLDERS = {RUNS_FOLDER, ".git", ".nox", ".tox", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_OUTPUT_FOLDERS = ("build", "_skbuild", "dist", "wheelhouse")
_OUTPUT_MARKERS = ("pyvenv.cfg", "CMakeCache.txt", "CACHEDIR.TAG")
# Objects and extension modules. A libfoo.so stays, since it may be a vendored input.
_COMPILED = re.compile(r".*\.(o|pyc|pyd|abi3t?\.so|(cpython|pypy|graalpy)[\w-]+\.so)|(?!lib).*\.so")
_SUBMODULE, _EXECUTABLE = "160000", "100755"  # modes in git's index


@dataclass(frozen=True)
class Snapshot:
    """A copy of the source. All paths are in the copy."""

    project: Path
    source: Source
    empty_submodules: list[Path]  # those that were not initialised


def take(
    project: Path,
    target: Path,
    *,
    include: Sequence[str] = (),
    avoid: Sequence[Path] = (),
    spare: SpareCopy | None = None,
) -> Snapshot:
    """Copy the project's whole repository to `target`, since builds use files outside their own folder.

    The result is the same with `spare`, which saves copying the files that it has, and learns those of this copy.
    """
    top = _repository_of(project)
    caches = [cache.root(), *map(Path, cache.tool_caches().values())]  # GitLab keeps only caches in the checkout
    copier = _Copier(top or project, project, target, {*avoid, *caches, target})
    if spare:
        copier.kept = spare.move_to(target)
        copier.files = spare.files
    if top:
        commit, time = git(top, "log", "-1", "--no-show-signature", "--format=%H %ct").split()
        source = Source(commit, int(time))
        copier.time = source.time
        changed = copier.copy_repository(top, target)
    else:
        source = Source()
        copier.copy_folder(project, target)
    copy = target / project.relative_to(top or project)
    for pattern in include:
        if not (matched := list(project.glob(pattern))):
            raise UsageError(f"build.include: nothing matches '{pattern}'")
        for path in matched:
            for file in path.rglob("*") if path.is_dir() else [path]:
                copier.copy_file(file, copy / file.relative_to(project))
                copier.note_if_outside(file)
    if copier.kept:  # the checkout has lost files since the spare copy was made
        remove(target, inside=target.parent)
        return take(project, target, include=include, avoid=avoid, spare=spare)
    if top:
        source.dirty = sorted(map(printable, {*changed, *copier.from_outside}))
    return Snapshot(copy, source, copier.empty_submodules)


def enclosing_repository(folder: Path) -> Path | None:
    """Return the nearest folder at or above this one that has a .git."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _repository_of(project: Path) -> Path | None:
    """Return the top of the project's repository. Return None also if it has no commit, or ignores the project."""
    if not enclosing_repository(project):
        return None
    top = Path(git(project, "rev-parse", "--show-toplevel").removesuffix("\n"))
    has_commit = git(top, "rev-parse", "--verify", "--quiet", "HEAD", may_fail=True)
    return top if has_commit and git(project, "ls-files", "-co", "--exclude-standard", "--directory") else None


class _Copier:
    """Copies files from below `top` to below `target`, and leaves out the folders in `avoid`."""

    def __init__(self, top: Path, project: Path, target: Path, avoid: set[Path]) -> None:
        self._top, self._project, self._target, self._avoid = top, project, target, avoid
        self._is_sdist = (project / "PKG-INFO").exists()
        self._real_folders: set[str] = set()
        self._name_start = len(f"{target}/")
        self.files: CopiedFiles = {}
        self.kept: CopiedFiles = {}  # those that are in `target` already, and have not come up yet
        self.time = NO_COMMIT_TIME
        self.empty_submodules: list[Path] = []
        self.from_outside: list[str] = []  # links, and files behind them, whose content the commit does not fix

    def copy_repository(self, top: Path, target: Path) -> list[str]:
        """Copy a checkout with its history and submodules, and return the files that differ from its commit."""
        share_history(top, target)
        index = git(top, "ls-files", "--stage", "-z")
        git(target, "update-index", "-z", "--index-info", stdin=index)
        output = git(top, "status", "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=dirty")
        changes = [(entry[:2], entry[3:]) for entry in output.split("\0")[:-1]]
        changed = {name for _, name in changes}
        deleted = {name for state, name in changes if state[1] == "D"}
        dirty = _hidden_edits(top, target)
        for entry in index.split("\0")[:-1]:
            name = entry.partition("\t")[2]
            if name in deleted:  # its path may now lead through a link
                continue
            if entry.startswith(_SUBMODULE):
                dirty += [name + file for file in self._copy_submodule(top / name, target / name)]
            elif name in changed:
                self.copy_file(top / name, target / name)
            else:  # with core.fileMode off, the mode on disk is not part of the commit
                self.copy_file(f"{top}/{name}", f"{target}/{name}", is_program=entry.startswith(_EXECUTABLE))
        for state, name in changes:
            if state != "??":
                dirty.append(name)
            elif not any(self._is_output(top / part) for part in (Path(name), *Path(name).parents[:-1])):
                dirty.append(name)
                if name.endswith("/"):
                    self.copy_folder(top / name, target / name)
                else:
                    self.copy_file(top / name, target / name)
        return dirty

    def copy_folder(self, source: Path, target: Path) -> None:
        """Copy a folder that git does not track, without build output."""
        self._make_folder(target)
        for path in sorted(source.iterdir()):
            if self._is_output(path):
                continue
            if path.is_dir() and not path.is_symlink():
                self.copy_folder(path, target / path.name)
            else:
                self.copy_file(path, target / path.name)

    def copy_file(self, source: Path | str, target: Path | str, *, is_program: bool | None = None) -> None:
        """Copy a file or a link. It replaces what is at `target`, and is never written through a link.

        This works on strings, because pathlib would take longer than the copy of a small file.
        """
        check_cancelled()
        try:
            status = os.lstat(source)
        except (FileNotFoundError, NotADirectoryError):
            return
        is_link = stat.S_ISLNK(status.st_mode)
        if not is_link and not stat.S_ISREG(status.st_mode):
            return
        if is_program is None:
            is_program = bool(status.st_mode & stat.S_IXUSR)
        name, original = str(target)[self._name_start :], state_hash(status)
        original = original and hash((original, is_program, self.time))
        kept = self.kept.pop(name, None)
        self._make_folder(str(target).rpartition("/")[0])
        if os.access(target, os.F_OK, follow_symlinks=False):
            if kept and kept[0] == original:
                self.files[name] = kept
                return
            remove(Path(target), inside=self._target)
            self._real_folders.clear()
        if is_link:
            Path(target).symlink_to(self._link_target(Path(source)))
            self.note_if_outside(Path(source))
            return
        with open(source, "rb", buffering=0) as old, open(target, "xb") as new:  # noqa: PTH123
            shutil.copyfileobj(old, new)
            new.flush()
            # The caller's umask and clock must not reach the wheel.
            os.fchmod(new.fileno(), 0o755 if is_program else 0o644)
            os.utime(new.fileno(), (self.time, self.time))
            self.files[name] = original, state_hash(os.fstat(new.fileno()))

    def note_if_outside(self, path: Path) -> None:
        """Add the path to `from_outside` if it leads to a file or folder outside the source."""
        real = Path(os.path.realpath(path))
        has_content = os.access(real, os.F_OK) and (real.is_file() or real.is_dir())
        if has_content and not real.is_relative_to(self._top):
            self.from_outside.append(str(path.relative_to(self._top)))

    def _copy_submodule(self, source: Path, target: Path) -> list[str]:
        """Copy a submodule, and return what to add to its path to name each file that differs from its commit."""
        self._make_folder(target)
        if (source / ".git").exists():
            return [f"/{file}" for file in self.copy_repository(source, target)]
        if source.is_dir() and any(source.iterdir()):  # git did not put these files here, and cannot check them
            self.copy_folder(source, target)
            return ["/"]
        self.empty_submodules.append(target)
        return []

    def _make_folder(self, folder: Path | str) -> None:
        """Create a folder in the copy. A link on its path that leads out of the copy becomes a folder too."""
        if str(folder) not in self._real_folders:
            self._target.mkdir(parents=True, exist_ok=True)
            file = Path(folder, "file")
            for parent in file.parents:
                if self.kept.pop(str(parent)[self._name_start :], None):  # it was a file at the time of the spare copy
                    remove(parent, inside=self._target)
            make_parents(file, inside=self._target)
            self._real_folders.add(str(folder))

    def _link_target(self, link: Path) -> Path:
        """Return where a link's copy points: into the copy if it leads into the source, or else to the same place."""
        text = link.readlink()
        destination = Path(os.path.normpath(link.parent / text))
        if destination.is_relative_to(self._top):
            return Path(os.path.relpath(destination, link.parent)) if text.is_absolute() else text
        real = Path(os.path.realpath(link))
        if real.is_relative_to(self._top):  # it leaves the source, and another link leads back
            return Path(os.path.relpath(real, link.parent))
        return destination

    def _is_output(self, path: Path) -> bool:
        """Return whether a path that git does not track was made by a build or a tool."""
        if path.name in _TOOL_FOLDERS or path in self._avoid:
            return True
        if not path.is_dir():
            return _COMPILED.fullmatch(path.name) is not None
        if path.name.endswith(".egg-info"):
            return not self._is_sdist  # in an sdist it lists the package data
        if path.parent == self._project and path.name in _OUTPUT_FOLDERS and not (path / "__init__.py").exists():
            return True
        is_run_folder = (path / "report.json").exists() and (path / "constraints.txt").exists()
        return is_run_folder or _is_static_index(path) or any((path / marker).exists() for marker in _OUTPUT_MARKERS)


def _is_static_index(folder: Path) -> bool:
    """Return whether a folder has the page of a package index, as `publish.static-index` writes it."""
    page = folder / "index.html"
    return page.is_file() and b'<meta name="pypi:repository-version"' in page.read_bytes()


def _hidden_edits(top: Path, target: Path) -> list[str]:
    """Return the edited files that `git status` skips, as they are marked assume-unchanged or skip-worktree.

    The files that a sparse checkout leaves out get the same mark in the copy, so that it is clean too.
    """
    edited, sparse = [], []
    for entry in git(top, "ls-files", "-v", "--stage", "-z").split("\0")[:-1]:
        facts, _, name = entry.partition("\t")
        mark, mode, blob, _ = facts.split()
        is_regular_file = mode.startswith("100")
        if mark in "Ss" and not (top / name).exists():
            sparse.append(f"{name}\0")
        elif mark in "Ssh" and is_regular_file and git(top, "hash-object", "--", name, may_fail=True).strip() != blob:
            edited.append(name)
    if sparse:
        git(target, "update-index", "--skip-worktree", "-z", "--stdin", stdin="".join(sparse))
    return edited
