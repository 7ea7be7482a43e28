"""Reads and rewrites source distributions."""

import gzip
import hashlib
import io
import os
import posixpath
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from wheel_check.formats import zip as limits
from wheel_check.util.errors import FormatError, LimitError
from wheel_check.util.text import size


@dataclass
class Sdist:
    """The facts about one sdist."""

    path: Path
    size: int
    names: list[str] = field(default_factory=list)
    sparse: list[str] = field(default_factory=list)
    texts: dict[str, bytes] = field(default_factory=dict)  # PKG-INFO and pyproject.toml, by member name

    @property
    def top(self) -> str:
        """The folder that all members share; empty if there is none."""
        tops = {posixpath.normpath(name).partition("/")[0] for name in self.names}
        return tops.pop() if len(tops) == 1 else ""

    @property
    def pkg_info(self) -> bytes:
        """The content of PKG-INFO; empty if there is none."""
        return self.texts.get(f"{self.top}/PKG-INFO", b"")


class _LimitedGzip(gzip.GzipFile):
    """Refuses to unpack more than the limits allow. tarfile reads a long name or a header whole, whatever its size."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._most = min(limits.MOST_UNPACKED, max(limits.FREE_EXPANSION, limits.MOST_EXPANSION * path.stat().st_size))

    def check(self, unpacked: int, members: int = 0) -> None:
        """Raise an error if these numbers are past the limits."""
        if unpacked > self._most or members > limits.MOST_MEMBERS:
            raise LimitError(f"it is past the limit of {limits.MOST_MEMBERS} members or {size(self._most)} unpacked")

    def read(self, size: int | None = -1) -> bytes:
        self.check(self.tell() + (size or 0))
        return super().read(size)


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    """Open an sdist, after checking that all of it is readable and within the limits."""
    try:
        with _LimitedGzip(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            unpacked = 0
            for number, member in enumerate(archive, 1):
                unpacked += member.size  # for a sparse file, that is more than it takes in the stream
                stream.check(unpacked, number)
            while stream.read(1 << 20):  # only the end of the stream has its checksum
                pass
            yield archive
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise FormatError(f"it is not a readable .tar.gz file: {error}") from None


def read_sdist(path: Path) -> Sdist:
    """Read an sdist, or raise an error if it is damaged or too large."""
    sdist = Sdist(path, path.stat().st_size)
    with _opened(path) as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            sdist.names.append(name)
            if member.issparse():
                sdist.sparse.append(name)
            is_text = name.partition("/")[2] in ("PKG-INFO", "pyproject.toml") and member.isfile()
            if is_text and (file := archive.extractfile(member)):
                sdist.texts[name] = file.read(limits.LARGEST_TEXT)
    return sdist


def extract_sdist(path: Path, target: Path) -> None:
    """Unpack an sdist into an empty folder. Raise an error if a member or a link leads out of that folder."""
    target = target.resolve()
    with _opened(path) as archive:
        # Not every Python 3.11 has tarfile's own filter. Where there is one, it would repeat the checks below.
        archive.extraction_filter = lambda member, _: member
        for member in archive:
            places = [target / member.name]
            if member.issym():
                places.append(places[0].parent / member.linkname)
            elif member.islnk():
                places.append(target / member.linkname)
            if member.isdev() or not all(Path(os.path.realpath(place)).is_relative_to(target) for place in places):
                raise FormatError(f"{member.name} in {path.name} is a device, or leads out of the sdist")
            member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
            member.uid, member.gid = os.getuid(), os.getgid()
            archive.extract(member, target, numeric_owner=True)


def hashes_of(path: Path) -> dict[str, str]:
    """Return each file's SHA-256 hash, by its path below the top folder."""
    hashes = {}
    with _opened(path) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                hashes[member.name.partition("/")[2]] = hashlib.sha256(file.read()).hexdigest()
    return hashes


def repack_sdist(source: Path, target: Path, *, epoch: int, changes: Mapping[str, bytes]) -> None:
    """Write an sdist again, sorted and with fixed owners, times and modes. Its top folder is named after `target`.

    `changes` has new contents for files, by their path below the top folder.
    """
    top = target.name.removesuffix(".tar.gz")
    with (
        _opened(source) as archive,
        target.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as output,
    ):
        for member in sorted(archive, key=lambda member: member.name):
            inner = posixpath.normpath(member.name).partition("/")[2]
            clean = tarfile.TarInfo(posixpath.join(top, inner).rstrip("/"))
            clean.mtime = epoch
            clean.mode = 0o755 if member.mode & 0o100 else 0o644
            if member.isdir() or member.issym():
                clean.type, clean.linkname = member.type, member.linkname
                output.addfile(clean)
            elif content := archive.extractfile(member):
                data = changes[inner] if inner in changes else content.read()
                clean.size = len(data)
                output.addfile(clean, io.BytesIO(data))
