"""The run folder: the files under test, their record, and the views of it."""

import fcntl
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wheel_check.errors import Error, UsageError
from wheel_check.files import remove, write_atomically
from wheel_check.options import Options
from wheel_check.record import Artifact, Record, load
from wheel_check.reports import html, junit
from wheel_check.secrets import redact
from wheel_check.threads import pool

HOME = ".wheel-check"
_FOLDERS = ("dist", "logs", "graft")
_FILES = ("junit.xml", "report.html", "constraints.txt")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def default_path(options: Options, variant: str) -> Path:
    python = "-" + re.sub(r"[^\w.]+", "-", options.python).strip("-")[-60:] if options.python else ""
    return options.project / HOME / f"{variant}{python}"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.dist = path / "dist"
        self.graft = path / "graft"  # libraries from the build, kept for the repair stage

    @property
    def has_record(self) -> bool:
        return (self.path / "report.json").exists()

    def log(self, name: str) -> Path:
        (self.path / "logs").mkdir(exist_ok=True)
        return self.path / "logs" / f"{name}.log"

    def reset(self, record: Record, keep: Collection[Path] = ()) -> None:
        """Start over. Only what an earlier run put here is removed, and none of the files in `keep`."""
        earlier = load(self.path).files if self.has_record else []
        self.save(record)
        for file in {self.path / artifact.path for artifact in earlier} - set(map(Path.resolve, keep)):
            remove(file, inside=self.path)
        for file in (*self.path.glob("logs/*.log"), *self.graft.glob("*")):
            remove(file, inside=self.path)

    def take(self, file: Path) -> Artifact:
        """Copy a file into dist/, where it is known by its hash from now on."""
        self.dist.mkdir(exist_ok=True)
        target = self.dist / file.name
        if file.resolve() == target:
            return self.admit(target)
        remove(target, inside=self.path)
        with pool(1) as thread:
            digest = thread.submit(sha256, file)
            shutil.copyfile(file, target)
        return self.admit(target, digest.result())

    def admit(self, target: Path, digest: str = "") -> Artifact:
        target.chmod(0o444)
        return Artifact(f"dist/{target.name}", digest or sha256(target), target.stat().st_size)

    def holds(self, artifact: Artifact) -> bool:
        return (self.path / artifact.path).is_file() and sha256(self.path / artifact.path) == artifact.sha256

    def verified(self, artifact: Artifact) -> Path:
        path = self.path / artifact.path
        if not self.holds(artifact):
            state = "has changed since it was recorded" if path.is_file() else "is missing"
            raise Error(f"{path} {state}", "Run the pipeline again from the build.")
        return path

    def save(self, record: Record) -> None:
        record.verdict = record.judge()
        self._write("report.json", record.as_json())

    def save_with_views(self, record: Record) -> None:
        self.save(record)
        self._write("junit.xml", junit.render(record).encode())
        self._write("report.html", html.render(record).encode())
        self._write("constraints.txt", redact(_constraints(record)).encode())

    def _write(self, name: str, data: bytes) -> None:
        write_atomically(self.path / name, data, inside=self.path)


@contextmanager
def claim(path: Path, *, or_sibling: bool = False) -> Iterator[Folder]:
    """Hold a run folder for this run alone. With `or_sibling`, a busy one gives way to NAME-2."""
    with ExitStack() as held:
        for number in itertools.count(1):
            candidate = path if number == 1 else path.with_name(f"{path.name}-{number}")
            if candidate.exists() and not candidate.is_dir():
                raise UsageError(f"the run folder {candidate} is a file", "Choose another --out.")
            candidate.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(candidate, os.O_RDONLY)
            held.callback(os.close, descriptor)
            if try_lock(descriptor):
                break
            if not or_sibling:
                raise UsageError(f"another run is using {path}", "Wait for it, or give this run its own --out.")
        folder = Folder(candidate)
        theirs = [name for name in _FOLDERS + _FILES if (candidate / name).exists()]
        if theirs and not folder.has_record:
            raise UsageError(f"{candidate} holds {theirs[0]} but is no run folder", "Choose an empty --out.")
        if not any(candidate.iterdir()):
            ((candidate.parent if candidate.parent.name == HOME else candidate) / ".gitignore").write_text("*\n")
        yield folder


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _constraints(record: Record) -> str:
    """A file that pip takes. Where environments disagree, the later one's pin is the live line."""
    lines, live = [], dict[str, str]()
    for purpose, pins in reversed(record.environments.items()):
        lines.append(f"# {purpose}")
        for pin in pins:
            name = re.split(r"[= ]", pin)[0]
            if name not in live:
                lines.append(live.setdefault(name, pin))
            elif live[name] != pin:
                lines.append(f"# {pin}")
    return "".join(f"{line}\n" for line in lines)
