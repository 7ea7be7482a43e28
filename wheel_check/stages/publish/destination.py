"""What every kind of destination can do. `configured.py` makes the one that the settings name."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from wheel_check.stages.publish.pages import Link, Links

Result = TypeVar("Result")
RETRY_HINT = "Some files may have arrived. Run `wheel-check upload` again to finish the set."


class Timeouts(NamedTuple):
    """How many seconds a server may send nothing, and may take in all to list one project's files."""

    silence: float
    deadline: float


LONG = Timeouts(30, 60)
SHORT = Timeouts(3, 10)  # a dry run does not wait long for the destination


class Upload(NamedTuple):
    """A tested file to send."""

    path: Path
    sha256: str
    channel: str
    is_listed: bool = False  # the destination has it already


class InstallSource(NamedTuple):
    """An index URL for an installer, which may have a password in it, and the variables that uv needs for it."""

    url: str
    variables: Mapping[str, str] = {}


class Destination(ABC):
    """A place to publish to. Two that are equal are the same place. A failure to reach it is a `RunnerError`."""

    @property
    def can_be_read(self) -> bool:
        """Whether there is an index to read and install from. If not, `files` finds nothing."""
        return True

    @property
    @abstractmethod
    def name(self) -> str:
        """The place, for messages. It has no credentials in it."""

    @abstractmethod
    def files(self, project: str, timeouts: Timeouts = LONG) -> Links:
        """Return the files that installers see for a project, given its normalized name."""

    @abstractmethod
    def read(self, file: Link, reader: Callable[[IO[bytes]], Result], timeouts: Timeouts = LONG) -> Result:
        """Call `reader` with a published file and return its result. It can seek, and only what it reads is fetched."""

    @abstractmethod
    def install_source(self, project: str) -> AbstractContextManager[InstallSource]:
        """Return a context in which an installer can install the project by name."""

    @abstractmethod
    def send(self, uploads: Sequence[Upload], log: Path) -> None:
        """Publish the files that are not listed, in this order. Raise an error unless they have all arrived."""

    def check_ready(self) -> None:  # noqa: B027
        """Raise an error if it is clear, without writing anything, that sending will fail."""

    def unlisted_hash(self, project: str, name: str, timeouts: Timeouts = LONG) -> str:
        """Return the hash of a file that has this name though `files` does not show it, or "" if there is none."""
        return ""

    def sha256(self, file: Link, timeouts: Timeouts = LONG) -> str:
        """Download a published file, and return its hash."""
        return self.read(file, hash_stream, timeouts)


def hash_stream(stream: IO[bytes]) -> str:
    """Return the SHA-256 hash of an open file. It is read in large parts, since each may be a request."""
    digest = hashlib.sha256()
    while part := stream.read(16 << 20):
        digest.update(part)
    return digest.hexdigest()
