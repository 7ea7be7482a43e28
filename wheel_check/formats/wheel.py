"""One pass over a wheel: every member is inflated once, hashed, and parsed if it is a binary."""

import base64
import csv
import hashlib
import io
import itertools
import mmap
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

from wheel_check.formats import file_kinds
from wheel_check.formats.archs import Vendor
from wheel_check.formats.build_paths import find_build_path
from wheel_check.formats.elf import MAGIC, Elf, read_elf
from wheel_check.formats.file_kinds import FileKind
from wheel_check.formats.zip import Archive, Irregularity, Member
from wheel_check.util.errors import FormatError
from wheel_check.util.threads import ahead, pool

if TYPE_CHECKING:
    from wheel_check.formats.metadata import Metadata

HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")
_IN_MEMORY = 8 << 20  # a larger binary goes through a temporary file, so that memory use stays bounded
_OWN_TASK = 128 << 10  # threads only slow each other down on smaller members
_METADATA_FILES = ("METADATA", "WHEEL", "RECORD", "entry_points.txt")
_SCHEME_FOLDERS = {"purelib": "", "platlib": "", "scripts": "../../../bin", "data": "../../.."}
_FILE_NAME = re.compile(r"([^-]+)-([^-]+)(?:-\d[^-]*)?-([^-]+)-([^-]+)-([^-]+)\.whl")
_EXTENSION = re.compile(r"(?:.*/)?(\w+)(?:\.([\w-]+))?\.so")
_LIBRARY_WORD = re.compile(rb"(lib[\w+-]+)(\.so[.\d]*)?")

Finish = Callable[[Callable[["Wheel"], object]], "Wheel"]  # see `start_reading`
_Fact = TypeVar("_Fact")


@dataclass
class Wheel:
    """The facts about one wheel. Members go by their names in the archive."""

    path: Path
    size: int
    members: list[Member]
    irregular: list[Irregularity]
    dist_info: str
    texts: dict[str, bytes] = field(default_factory=dict)  # METADATA, WHEEL, RECORD, entry_points.txt
    hashes: dict[str, str] = field(default_factory=dict)  # as RECORD spells them
    unreadable: dict[str, str] = field(default_factory=dict)
    binaries: dict[str, Elf] = field(default_factory=dict)
    not_elf: dict[str, FileKind] = field(default_factory=dict)  # what is named like a library -> what it is instead
    linker_scripts: dict[str, list[str]] = field(default_factory=dict)  # some of those -> the libraries they name
    lfs_pointers: list[str] = field(default_factory=list)
    build_paths: dict[str, str] = field(default_factory=dict)  # a text file -> a path of the build machine in it
    has_other_systems: bool = False  # it holds Windows or macOS binaries
    unpacked: dict[str, Path] = field(default_factory=dict)  # a large binary -> its file in `keep_in`

    @cached_property
    def name_parts(self) -> tuple[str, ...]:
        """The project, the version, and the Python, ABI and platform tags. All are empty if the name is malformed."""
        found = _FILE_NAME.fullmatch(self.path.name)
        return found.groups() if found else ("",) * 5

    @property
    def pythons(self) -> list[str]:
        """The Python tags in the file name."""
        return self.name_parts[2].split(".")

    @property
    def abis(self) -> list[str]:
        """The ABI tags in the file name."""
        return self.name_parts[3].split(".")

    @property
    def platforms(self) -> list[str]:
        """The platform tags in the file name."""
        return self.name_parts[4].split(".")

    @cached_property
    def names(self) -> list[str]:
        """The names of the members that are files."""
        return [member.name for member in self.members if not member.is_folder]

    @cached_property
    def record(self) -> list[list[str]] | None:
        """The rows of RECORD, or None if it is missing or malformed."""
        try:
            return record_rows(self.texts["RECORD"])
        except (KeyError, FormatError):
            return None

    @cached_property
    def metadata(self) -> "Metadata":
        """The parsed METADATA."""
        from wheel_check.formats.metadata import Metadata

        return Metadata(self.texts.get("METADATA", b""))

    @cached_property
    def extensions(self) -> dict[str, str]:
        """The members that are Python extension modules, each with the ABI tag in its name."""
        extensions = {}
        for name, elf in self.binaries.items():
            found = _EXTENSION.fullmatch(name)
            if found and (f"PyInit_{found[1]}" in elf.exports or f"PyModExport_{found[1]}" in elf.exports):
                extensions[name] = found[2] or ""
        return extensions

    @cached_property
    def named_in_loaders(self) -> set[str]:
        """The libraries that Python code may load itself, as libfoo and as libfoo.so.1. This reads the file again."""
        names = set()
        with Archive(self.path) as archive:
            for member in archive.members:
                if member.name.endswith(".py") and member.name not in self.unreadable:
                    text = next(archive.chunks(member), b"")
                    if b"ctypes" in text or b"load_library" in text or b"dlopen" in text:
                        for stem, suffix in _LIBRARY_WORD.findall(text):
                            names |= {stem.decode(), (stem + suffix).decode()}
        return names

    @property
    def vendors(self) -> set[Vendor]:
        """The GPU vendors that the wheel has kernels for."""
        return {fatbin.vendor for elf in self.binaries.values() for fatbin in elf.fatbins if fatbin.has_kernels}


def installed_path(member: str) -> str:
    """Return where a member is installed, relative to site-packages."""
    top, _, rest = member.partition("/")
    if not top.endswith(".data"):
        return member
    scheme, _, rest = rest.partition("/")
    return posixpath.join(_SCHEME_FOLDERS.get(scheme, "../../../include"), rest)


def dist_info_of(names: list[str], file_name: str) -> str:
    """Return the .dist-info folder among these members. If there are several, prefer that of the file name."""
    folders = {top for name in names if (top := name.partition("/")[0]).endswith(".dist-info") and "/" in name}
    expected = "-".join(file_name.split("-")[:2]) + ".dist-info"
    return expected if expected in folders else min(folders, default="")


def record_rows(data: bytes) -> list[list[str]]:
    """Return the rows of a RECORD file."""
    try:
        return list(csv.reader(io.StringIO(data.decode(), newline="")))
    except (UnicodeDecodeError, csv.Error) as error:
        raise FormatError(f"RECORD is not UTF-8 CSV: {error}") from None


def record_hash(algorithm: str, digest: bytes) -> str:
    """Return a hash in the form that RECORD uses."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


def read_wheel(
    path: Path,
    *,
    every_export: bool = False,
    hashed: bool = True,
    known: Wheel | None = None,
    keep_in: Path | None = None,
    meanwhile: Callable[[Wheel], object] = lambda _: None,
) -> Wheel:
    """Return the facts about a wheel.

    Without `hashed`, no member is read further than is needed to tell what it is. The members that `known` has a hash
    for are not read: their facts are taken from there. Large binaries stay unpacked in the folder `keep_in`.
    `meanwhile` is called once the metadata is there, while other threads inflate the large members.
    """
    with start_reading(path, every_export=every_export, hashed=hashed, known=known, keep_in=keep_in) as finish:
        return finish(meanwhile)


@contextmanager
def start_reading(
    path: Path,
    *,
    every_export: bool = False,
    hashed: bool = True,
    known: Wheel | None = None,
    keep_in: Path | None = None,
) -> Iterator[Finish]:
    """Start threads on a wheel's large members, and return the function that does the rest of `read_wheel`."""
    with Archive(path) as archive, pool() as threads:
        dist_info = dist_info_of([member.name for member in archive.members], path.name)
        wheel = Wheel(path, archive.size, archive.members, archive.irregular, dist_info)
        _read_metadata_files(archive, wheel)
        if known:
            _copy_facts(known, wheel)
        scanner = _Scanner(archive, wheel, every_export=every_export, hashed=hashed, keep_in=keep_in)
        unread = [m for m in archive.members if m.name not in wheel.unreadable and m.name not in wheel.hashes]
        largest_first = sorted(unread, key=lambda member: -member.size)
        tasks = [threads.submit(scanner.scan, member) for member in largest_first if member.size >= _OWN_TASK]

        def finish(meanwhile: Callable[[Wheel], object]) -> Wheel:
            meanwhile(wheel)
            for member in largest_first[len(tasks) :]:
                scanner.scan(member)
            for task in tasks:
                task.result()
            # Threads fill these in any order.
            wheel.binaries, wheel.not_elf = dict(sorted(wheel.binaries.items())), dict(sorted(wheel.not_elf.items()))
            wheel.lfs_pointers, wheel.build_paths = sorted(wheel.lfs_pointers), dict(sorted(wheel.build_paths.items()))
            return wheel

        yield finish


def _copy_facts(known: Wheel, wheel: Wheel) -> None:
    """Give `wheel` the facts about those of its members that `known` has a hash for."""
    names = known.hashes.keys() & {member.name for member in wheel.members}

    def of_these(facts: dict[str, _Fact]) -> dict[str, _Fact]:
        return {name: fact for name, fact in facts.items() if name in names}

    wheel.hashes = of_these(known.hashes)
    wheel.binaries = of_these(known.binaries)
    wheel.not_elf = of_these(known.not_elf)
    wheel.linker_scripts = of_these(known.linker_scripts)
    wheel.build_paths = of_these(known.build_paths)
    wheel.lfs_pointers = [name for name in known.lfs_pointers if name in names]
    wheel.has_other_systems = known.has_other_systems


def _read_metadata_files(archive: Archive, wheel: Wheel) -> None:
    short_names = {f"{wheel.dist_info}/{name}": name for name in _METADATA_FILES}
    for member in archive.members:
        if member.name in short_names:
            try:
                wheel.texts[short_names[member.name]] = archive.read(member)
            except FormatError as error:
                wheel.unreadable[member.name] = str(error)


class _Scanner:
    """Reads the members of one wheel, and stores what it learns in the `Wheel`."""

    def __init__(
        self, archive: Archive, wheel: Wheel, *, every_export: bool, hashed: bool, keep_in: Path | None
    ) -> None:
        self.archive, self.wheel = archive, wheel
        self.every_export, self.hashed, self.keep_in = every_export, hashed, keep_in
        self.algorithms = {row[0]: row[1].partition("=")[0] for row in wheel.record or () if len(row) > 1}
        # One member can be most of a wheel, and would keep just one core busy. It is inflated on a second thread.
        self.read_ahead_from = max(_IN_MEMORY, sum(member.size for member in archive.members) // 3)

    def scan(self, member: Member) -> None:
        chunks = self.archive.chunks(member)
        if member.size > self.read_ahead_from:
            chunks = ahead(chunks)
        try:
            if self.hashed:
                self._inspect_and_hash(member, chunks)
            else:
                self._inspect(member, chunks)
        except FormatError as error:
            self.wheel.unreadable[member.name] = str(error)

    def _inspect_and_hash(self, member: Member, chunks: Iterator[bytes]) -> None:
        algorithm = self.algorithms.get(member.name, "")
        digest = hashlib.new(algorithm if algorithm in HASHES else "sha256")

        def hashed_chunks() -> Iterator[bytes]:
            for chunk in chunks:
                digest.update(chunk)
                yield chunk

        self._inspect(member, hashed_chunks())
        for chunk in chunks:  # those that the inspection did not need
            digest.update(chunk)
        self.wheel.hashes[member.name] = record_hash(digest.name, digest.digest())

    def _inspect(self, member: Member, chunks: Iterator[bytes]) -> None:
        wheel, name = self.wheel, member.name
        first = next(chunks, b"")
        if first.startswith(MAGIC):
            wheel.binaries[name] = self._read_elf(member, itertools.chain([first], chunks))
        elif file_kinds.is_library_name(name) or file_kinds.is_extension_name(name):
            wheel.not_elf[name] = file_kinds.kind_of(first)
            if wheel.not_elf[name] is FileKind.LINKER_SCRIPT:
                wheel.linker_scripts[name] = file_kinds.linker_script_inputs(first)
        elif path := find_build_path(name, first):
            wheel.build_paths[name] = path
        if file_kinds.is_lfs_pointer(first):
            wheel.lfs_pointers.append(name)
        if file_kinds.is_for_other_system(first):
            wheel.has_other_systems = True

    def _read_elf(self, member: Member, chunks: Iterator[bytes]) -> Elf:
        if member.size <= _IN_MEMORY:
            return read_elf(b"".join(chunks), every_export=self.every_export)
        with self._file_for_binary() as file:
            file.writelines(chunks)
            file.flush()
            if self.keep_in:
                self.wheel.unpacked[member.name] = Path(file.name)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return read_elf(data, every_export=self.every_export)

    def _file_for_binary(self) -> IO[bytes]:
        return tempfile.NamedTemporaryFile(dir=self.keep_in, delete=False) if self.keep_in else tempfile.TemporaryFile()
