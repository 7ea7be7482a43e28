"""The run folder: the files under test, their record, and the logs."""

import itertools
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wheel_check.host.facts import RUNS_FOLDER
from wheel_check.run.record import STAGES, Artifact, Record, load_record
from wheel_check.util.errors import Error, UsageError
from wheel_check.util.files import copy_and_hash, remove, sha256, state_of, write_atomically
from wheel_check.util.locks import holder_of, try_lock
from wheel_check.util.secrets import redact

JUNIT, HTML = "junit.xml", "report.html"
_LOCK = ".lock"
_OWN_NAMES = ("dist", "logs", "graft", JUNIT, HTML, "constraints.txt")


def find_run_folders(paths: Iterable[Path]) -> list[Path]:
    """Return the run folders that these paths name. A folder with no record stands for the run folders in it."""
    found: list[Path] = []
    for path in paths:
        inner = [] if Folder(path).has_record else sorted(file.parent for file in path.glob("*/report.json"))
        found += inner or [path]
    return list(dict.fromkeys(path.resolve() for path in found))


class Folder:
    """Reads and writes one run folder. To write, get it from `lock_folder`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.dist = path / "dist"
        self.graft = path / "graft"  # libraries from the build, kept for the repair stage
        self._unrecorded = path / ".unrecorded"  # names the files in dist/ that are newer than the record
        self._hashes: dict[tuple[int, ...], str] = {}  # by `state_of`, for the files that this object has hashed

    @property
    def has_record(self) -> bool:
        """Whether a run has written its record here."""
        return (self.path / "report.json").exists()

    def log(self, name: str) -> Path:
        """Return the path of the log with this name."""
        (self.path / "logs").mkdir(exist_ok=True)
        return self.path / "logs" / f"{name}.log"

    def reset(self, record: Record, keep: Collection[Path] = ()) -> None:
        """Start over with a new record. Remove only what an earlier run put here, and none of the files in `keep`."""
        earlier = load_record(self.path).files if self.has_record else []
        old_files = {self.path / artifact.path for artifact in earlier} | self._unrecorded_files()
        old_files -= {file.resolve() for file in keep}
        self.save(record)
        for file in (*old_files, *self.path.glob("logs/*.log"), *self.graft.glob("*"), self._unrecorded):
            remove(file, inside=self.path)

    def reset_to_copy_of(self, other: "Folder") -> None:
        """Start over with the record and the files of another run folder."""
        record = load_record(other.path)
        files = list(map(other.verified, record.files))
        self.reset(record)
        for file in files:
            self.copy_in(file)
        if other.graft.is_dir():
            shutil.copytree(other.graft, self.graft, dirs_exist_ok=True)

    def new_file(self, name: str) -> Path:
        """Return the path for a new file in dist/, after removing any old file of that name."""
        self.dist.mkdir(exist_ok=True)
        remove(self.dist / name, inside=self.path)
        with self._unrecorded.open("ab") as names:  # if we are killed, the next run knows that the file is ours
            names.write(os.fsencode(name) + b"\0")
        return self.dist / name

    def copy_in(self, file: Path) -> Artifact:
        """Copy a file into dist/ and return its entry for the record."""
        if file.resolve() == self.dist / file.name:
            return self.register(self.dist / file.name)
        target = self.new_file(file.name)
        with target.open("wb") as copy:
            digest = copy_and_hash(file, copy)
        return self.register(target, digest)

    def register(self, file: Path, digest: str = "") -> Artifact:
        """Make a file in dist/ read-only and return its entry for the record. `digest` is its hash, if known."""
        file.chmod(0o444)
        return Artifact(f"dist/{file.name}", self._hash(file, digest), file.stat().st_size)

    def is_unchanged(self, artifact: Artifact) -> bool:
        """Return whether the file is here, with the recorded hash."""
        path = self.path / artifact.path
        return path.is_file() and self._hash(path) == artifact.sha256

    def verified(self, artifact: Artifact) -> Path:
        """Return the file's path, or raise an error if it is missing or has changed."""
        path = self.path / artifact.path
        if not self.is_unchanged(artifact):
            state = "has changed since it was recorded" if path.is_file() else "is missing"
            raise Error(f"{path} {state}", "Run the pipeline again from the build.")
        return path

    def save(self, record: Record) -> None:
        """Write the record. Remove the reports of the previous record first, so that a kill cannot leave them."""
        for report in (JUNIT, HTML):
            remove(self.path / report, inside=self.path)
        record.verdict = record.compute_verdict()
        self.write("report.json", record.as_json())
        self.write("constraints.txt", redact(_constraints(record)).encode())
        if self._unrecorded_files() <= {self.path / artifact.path for artifact in record.files}:
            remove(self._unrecorded, inside=self.path)

    def write(self, name: str, data: bytes) -> None:
        """Write a file at the top of the folder, in one step."""
        write_atomically(self.path / name, data, inside=self.path)

    def _hash(self, file: Path, known: str = "") -> str:
        """Return a file's hash. It is read again only if something has touched it since the last time."""
        state = state_of(file)
        digest = known or self._hashes.get(state or ()) or sha256(file)
        if state:
            self._hashes[state] = digest
        return digest

    def _unrecorded_files(self) -> set[Path]:
        names = self._unrecorded.read_bytes().split(b"\0") if self._unrecorded.exists() else []
        return {file for file in self.dist.glob("*") if os.fsencode(file.name) in names}


@contextmanager
def lock_folder(path: Path, *, or_sibling: bool = False) -> Iterator[Folder]:
    """Create a run folder if needed, and lock it for this run. With `or_sibling`, use NAME-2 if NAME is busy."""
    with ExitStack() as stack:
        for number in itertools.count(1):
            candidate = path if number == 1 else path.with_name(f"{path.name}-{number}")
            if candidate.exists() and not candidate.is_dir():
                raise UsageError(f"the run folder {candidate} is a file", "Choose another --out.")
            if stack.enter_context(try_lock(candidate, _LOCK, purpose="another run")):
                break
            if not or_sibling:
                holder = holder_of(path / _LOCK) or "another run"
                raise UsageError(f"{holder} is using {path}", "Wait for it, or give this run its own --out.")
        folder = Folder(candidate)
        existing = [name for name in _OWN_NAMES if (candidate / name).exists()]
        if existing and not folder.has_record:
            raise UsageError(f"{candidate} holds {existing[0]} but is not a run folder", "Choose an empty --out.")
        if all(entry.name == _LOCK for entry in candidate.iterdir()):
            ignored = candidate.parent if candidate.parent.name == RUNS_FOLDER else candidate
            (ignored / ".gitignore").write_text("*\n")
        yield folder


def _constraints(record: Record) -> str:
    """Return a constraints file for pip. Where environments disagree, the earlier one's pin is a comment."""
    lines = []
    chosen: dict[str, str] = {}
    for purpose, pins in reversed(record.environments.items()):
        if purpose not in STAGES:
            continue  # smoke's extra runs with the oldest and newest dependencies
        lines.append(f"# {purpose}")
        for pin in pins:
            name = re.split(r"[= ]", pin)[0]
            if not re.fullmatch(r"\w[\w.-]*", name):  # a local path, which pip refuses as a constraint
                lines.append(f"# {pin}")
            elif name not in chosen:
                chosen[name] = pin
                lines.append(pin)
            elif chosen[name] != pin:
                lines.append(f"# {pin}")
    return "".join(f"{line}\n" for line in lines)
