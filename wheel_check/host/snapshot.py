"""A clean copy of the source, with uncommitted edits but no build output. The original is only read."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheel_check.host.facts import NO_COMMIT_TIME, RUNS_FOLDER, Source
from wheel_check.util.errors import RunnerError, UsageError
from wheel_check.util.files import make_parents, remove
from wheel_check.util.process import check_cancelled, clean_env
from wheel_check.util.text import printable

_TOOL_FOLDERS = {RUNS_FOLDER, ".git", ".nox", ".tox", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
# Objects and extension modules. A libfoo.so stays, since it may be a vendored input.
_COMPILED = re.compile(r".*\.(o|pyc|abi3\.so|cpython-[\w-]+\.so)|(?!lib).*\.so")
_SUBMODULE = "160000"


@dataclass(frozen=True)
class Snapshot:
    project: Path
    source: Source


def take(project: Path, target: Path, *, include: Sequence[str] = (), avoid: Sequence[Path] = ()) -> Snapshot:
    """Copy the project's whole repository to `target`, since builds reach outside their folder."""
    top = _repository_of(project)
    copier = _Copier(top or project, project, target, {*avoid, target})
    if top:
        commit, time = _git(top, "log", "-1", "--no-show-signature", "--format=%H %ct").split()
        source = Source(commit, int(time))
        copier.time = source.time
        source.dirty = sorted(map(printable, set(copier.repository(top, target))))
    else:
        source = Source()
        copier.folder(project, target)
    copy = target / project.relative_to(top or project)
    for pattern in include:
        if not (matched := list(project.glob(pattern))):
            raise UsageError(f"build.include: nothing matches '{pattern}'")
        for file in (file for path in matched for file in (path.rglob("*") if path.is_dir() else [path])):
            copier.included_file(file, copy / file.relative_to(project))
    return Snapshot(copy, source)


def enclosing_repository(folder: Path) -> Path | None:
    """Return the nearest folder at or above this one that has a .git."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _repository_of(project: Path) -> Path | None:
    """None also where the repository has no commit, or ignores the project."""
    if not enclosing_repository(project):
        return None
    top = Path(_git(project, "rev-parse", "--show-toplevel").removesuffix("\n"))
    has_commit = _git(top, "rev-parse", "--verify", "--quiet", "HEAD", may_fail=True)
    return top if has_commit and _git(project, "ls-files", "-co", "--exclude-standard", "--directory") else None


class _Copier:
    def __init__(self, top: Path, project: Path, target: Path, avoid: set[Path]) -> None:
        self.top, self.project, self.target, self.avoid = top, project, target, avoid
        self.time = NO_COMMIT_TIME
        self.is_sdist = (project / "PKG-INFO").exists()

    def repository(self, top: Path, target: Path) -> list[str]:
        """Returns the files that differ from the commit."""
        # Version tools need the history and the index; --shared borrows the objects without copying.
        _git(top, "clone", "--quiet", "--shared", "--no-checkout", "--template=", str(top), str(target))
        index = _git(top, "ls-files", "--stage", "-z")
        _git(target, "update-index", "-z", "--index-info", stdin=index)
        status = _git(top, "status", "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=dirty")
        _adopt_origin(top, target)
        dirty, listed = _hidden_edits(top, target), {entry[3:] for entry in status.split("\0")}
        deleted = {entry[3:] for entry in status.split("\0") if entry[1:2] == "D"}
        for entry in index.split("\0")[:-1]:
            if (name := entry.partition("\t")[2]) in deleted:  # its path may now lead through a link
                continue
            if not entry.startswith(_SUBMODULE):
                # With core.fileMode off, the disk's mode is no part of the commit.
                self.file(top / name, target / name, None if name in listed else entry.startswith("100755"))
            elif (top / name / ".git").exists():
                dirty += [f"{name}/{file}" for file in self.repository(top / name, target / name)]
            else:
                (target / name).mkdir(parents=True, exist_ok=True)
        for entry in status.split("\0")[:-1]:
            name = entry[3:]
            if entry.startswith("??"):
                if any(map(self.is_leftover, _steps(top, name))):
                    continue
                (self.folder if name.endswith("/") else self.file)(top / name, target / name)
            dirty.append(name)
        return dirty

    def folder(self, source: Path, target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        for path in sorted(source.iterdir()):
            if not self.is_leftover(path):
                (self.folder if path.is_dir() and not path.is_symlink() else self.file)(path, target / path.name)

    def link_for(self, link: Path) -> Path:
        """A link within the source stays within the copy, and one that leaves it still leads there."""
        aim = Path(os.path.normpath(link.parent / link.readlink()))
        if not aim.is_relative_to(self.top):
            return aim
        return Path(os.path.relpath(aim, link.parent)) if link.readlink().is_absolute() else link.readlink()

    def is_leftover(self, path: Path) -> bool:
        """Asked only of what git does not track."""
        if path.name in _TOOL_FOLDERS or path in self.avoid:
            return True
        if not path.is_dir():
            return _COMPILED.fullmatch(path.name) is not None
        if path.name.endswith(".egg-info"):
            return not self.is_sdist  # there it lists the package data
        is_run_folder = (path / "report.json").exists() and (path / "constraints.txt").exists()
        is_output = path.parent == self.project and path.name in ("build", "_skbuild", "dist", "wheelhouse")
        is_package = (path / "__init__.py").exists()
        marks = ("pyvenv.cfg", "CMakeCache.txt", "CACHEDIR.TAG")
        return is_run_folder or (is_output and not is_package) or any((path / mark).exists() for mark in marks)

    def included_file(self, source: Path, target: Path) -> None:
        """Copy a file of `build.include`. Its place in the copy may be taken already, or be behind a link."""
        if source.is_symlink() or source.is_file():
            make_parents(target, inside=self.target)
            remove(target, inside=self.target)
            self.file(source, target)

    def file(self, source: Path, target: Path, is_program: bool | None = None) -> None:
        check_cancelled()
        if source.is_symlink():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(self.link_for(source))
        elif source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            # The caller's umask and clock must not reach the wheel.
            target.chmod(0o755 if (source.stat().st_mode & 0o100 if is_program is None else is_program) else 0o644)
            os.utime(target, (self.time, self.time))


def _adopt_origin(top: Path, target: Path) -> None:
    """The clone's own is the checkout's path, which builds that record their origin would embed."""
    if url := _git(top, "remote", "get-url", "origin", may_fail=True).strip():
        _git(target, "config", "remote.origin.url", re.sub(r"://[^/]*@", "://", url))
    else:
        _git(target, "config", "--remove-section", "remote.origin", may_fail=True)


def _hidden_edits(top: Path, target: Path) -> list[str]:
    """`git status` passes over files that are marked assume-unchanged or skip-worktree."""
    edited, sparse = [], []
    for entry in _git(top, "ls-files", "-v", "--stage", "-z").split("\0")[:-1]:
        facts, _, name = entry.partition("\t")
        mark, mode, blob, _ = facts.split()
        if mark in "Ss" and not (top / name).exists():
            sparse.append(f"{name}\0")
        elif (
            mark in "Ssh"
            and mode.startswith("100")
            and _git(top, "hash-object", "--", name, may_fail=True).strip() != blob
        ):
            edited.append(name)
    if sparse:
        _git(target, "update-index", "--skip-worktree", "-z", "--stdin", stdin="".join(sparse))
    return edited


def _steps(top: Path, name: str) -> Iterator[Path]:
    for part in Path(name).parts:
        top /= part
        yield top


def _git(folder: Path, *arguments: str, stdin: str = "", may_fail: bool = False) -> str:
    if not shutil.which("git"):
        raise RunnerError("the project is in a git repository, but git is not installed", "Install git.")
    result = subprocess.run(
        ["git", "--no-optional-locks", "-C", folder, *arguments],
        input=os.fsencode(stdin),
        capture_output=True,
        env=clean_env(),
        check=False,
    )
    if result.returncode and not may_fail:
        raise RunnerError(f"git {arguments[0]} failed in {folder}:\n{result.stderr.decode(errors='replace')}")
    return os.fsdecode(result.stdout)
