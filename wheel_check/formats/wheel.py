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
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from wheel_check.formats.archs import Vendor
from wheel_check.formats.elf import MAGIC, Elf, read_elf
from wheel_check.formats.zip import Archive, Member
from wheel_check.util.errors import FormatError
from wheel_check.util.threads import ahead, pool

if TYPE_CHECKING:
    from wheel_check.formats.metadata import Metadata

HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")
_IN_MEMORY = 8 << 20  # a larger binary goes through a temporary file, which is no private memory
_OWN_TASK = 128 << 10  # threads only slow each other down on smaller members
_OTHER_SYSTEMS = (b"MZ\x90\x00", b"MZx\x00", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0\2")
_FILE_NAME = re.compile(r"([^-]+)-([^-]+)(?:-\d[^-]*)?-([^-]+)-([^-]+)-([^-]+)\.whl")
_EXTENSION = re.compile(r"(?:.*/)?(\w+)(?:\.([\w-]+))?\.so")
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
_TAGGED_EXTENSION = re.compile(r"\.(abi3\.so|cpython-\w+-\w+-linux-\w+\.so|cp\d+-win\w+\.pyd)$")
_LIBRARY_WORD = re.compile(rb"lib[\w+-]+")


@dataclass
class Wheel:
    path: Path
    size: int
    members: list[Member]
    irregular: list[tuple[str, str]]
    dist_info: str
    texts: dict[str, bytes] = field(default_factory=dict)  # METADATA, WHEEL, RECORD, entry_points.txt
    hashes: dict[str, str] = field(default_factory=dict)  # as RECORD spells them
    unreadable: dict[str, str] = field(default_factory=dict)
    binaries: dict[str, Elf] = field(default_factory=dict)
    not_elf: dict[str, str] = field(default_factory=dict)  # what is named like a library -> what it is instead
    has_other_systems: bool = False  # it holds Windows or macOS binaries
    named_in_loaders: set[str] = field(default_factory=set)  # libraries that Python code loads by hand

    @cached_property
    def name_parts(self) -> tuple[str, ...]:
        """Project, version, and the Python, ABI and platform tags; all empty if the name is malformed."""
        found = _FILE_NAME.fullmatch(self.path.name)
        return found.groups() if found else ("",) * 5

    @property
    def pythons(self) -> list[str]:
        return self.name_parts[2].split(".")

    @property
    def abis(self) -> list[str]:
        return self.name_parts[3].split(".")

    @property
    def platforms(self) -> list[str]:
        return self.name_parts[4].split(".")

    @cached_property
    def names(self) -> list[str]:
        return [member.name for member in self.members if not member.is_folder]

    @cached_property
    def record(self) -> list[list[str]] | None:
        try:
            return record_rows(self.texts["RECORD"])
        except (KeyError, FormatError):
            return None

    @cached_property
    def metadata(self) -> "Metadata":
        from wheel_check.formats.metadata import Metadata

        return Metadata(self.texts.get("METADATA", b""))

    @cached_property
    def extensions(self) -> dict[str, str]:
        """Member -> the ABI tag in its name, for each Python extension module."""
        return {
            name: found[2] or ""
            for name, elf in self.binaries.items()
            if (found := _EXTENSION.fullmatch(name))
            and any(f"{hook}_{found[1]}" in elf.exports for hook in ("PyInit", "PyModExport"))
        }

    @property
    def vendors(self) -> set[Vendor]:
        return {fatbin.vendor for elf in self.binaries.values() for fatbin in elf.fatbins if fatbin.has_kernels}


def installed_path(member: str) -> str:
    """Where a member lands, relative to site-packages."""
    top, _, rest = member.partition("/")
    if not top.endswith(".data"):
        return member
    scheme, _, rest = rest.partition("/")
    folder = {"purelib": "", "platlib": "", "scripts": "../../../bin", "data": "../../.."}.get(scheme)
    return posixpath.join("../../../include" if folder is None else folder, rest)


def dist_info_of(names: list[str], file_name: str) -> str:
    folders = {top for name in names if (top := name.partition("/")[0]).endswith(".dist-info") and "/" in name}
    expected = "-".join(file_name.split("-")[:2]) + ".dist-info"
    return expected if expected in folders else min(folders, default="")


def record_rows(data: bytes) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(data.decode(), newline="")))
    except (UnicodeDecodeError, csv.Error) as error:
        raise FormatError(f"RECORD is not UTF-8 CSV: {error}") from None


def record_hash(algorithm: str, digest: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


def read_wheel(
    path: Path,
    *,
    every_export: bool = False,
    hashed: bool = True,
    meanwhile: Callable[[Wheel], object] = lambda _: None,
) -> Wheel:
    """`meanwhile` runs once the metadata is there, while other threads inflate the large members."""
    with Archive(path) as archive, pool() as threads:
        dist_info = dist_info_of([member.name for member in archive.members], path.name)
        wheel = Wheel(path, archive.size, archive.members, archive.irregular, dist_info)
        texts = {f"{dist_info}/{name}": name for name in ("METADATA", "WHEEL", "RECORD", "entry_points.txt")}
        for member in archive.members:
            if member.name in texts:
                try:
                    wheel.texts[texts[member.name]] = archive.read(member)
                except FormatError as error:
                    wheel.unreadable[member.name] = str(error)
        algorithms = {row[0]: row[1].partition("=")[0] for row in wheel.record or () if len(row) > 1}

        unpacked = sum(member.size for member in archive.members)

        def scan(member: Member) -> None:
            algorithm = algorithms.get(member.name, "")
            digest = hashlib.new(algorithm if algorithm in HASHES else "sha256")

            def chunks() -> Iterator[bytes]:
                text = wheel.texts.get(texts.get(member.name, ""))
                source = archive.chunks(member) if text is None else iter([text])
                # One member can be most of a wheel, and would keep just one core busy.
                for chunk in ahead(source) if member.size > max(_IN_MEMORY, unpacked / 3) else source:
                    digest.update(chunk if hashed else b"")
                    yield chunk

            try:
                rest = _inspect(wheel, member, chunks(), every_export)
                if hashed:
                    for _ in rest:
                        pass
                    wheel.hashes[member.name] = record_hash(digest.name, digest.digest())
            except FormatError as error:
                wheel.unreadable[member.name] = str(error)

        files = sorted((m for m in archive.members if m.name not in wheel.unreadable), key=lambda m: -m.size)
        tasks = [threads.submit(scan, member) for member in files if member.size >= _OWN_TASK]
        meanwhile(wheel)
        for member in files[len(tasks) :]:
            scan(member)
        for task in tasks:
            task.result()
    # Threads fill these in any order.
    wheel.binaries, wheel.not_elf = dict(sorted(wheel.binaries.items())), dict(sorted(wheel.not_elf.items()))
    return wheel


def _inspect(wheel: Wheel, member: Member, chunks: Iterator[bytes], every_export: bool) -> Iterator[bytes]:
    """Note what kind of file a member is. Returns the chunks that this did not need."""
    first = next(chunks, b"")
    if first.startswith(MAGIC) and member.size <= _IN_MEMORY:
        wheel.binaries[member.name] = read_elf(b"".join([first, *chunks]), every_export=every_export)
    elif first.startswith(MAGIC):
        with tempfile.TemporaryFile() as spool:
            spool.writelines(itertools.chain([first], chunks))
            spool.flush()
            with mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) as data:
                wheel.binaries[member.name] = read_elf(data, every_export=every_export)
    elif _LIBRARY_NAME.search(member.name) and (not first or first.startswith(b"version https://git-lfs")):
        wheel.not_elf[member.name] = "a Git LFS pointer" if first else "empty"
    elif _TAGGED_EXTENSION.search(member.name):
        wheel.not_elf[member.name] = "no ELF file"
    elif first.startswith(_OTHER_SYSTEMS):
        wheel.has_other_systems = True
    elif member.name.endswith(".py") and (b"ctypes" in first or b"load_library" in first or b"dlopen" in first):
        wheel.named_in_loaders.update(word.decode() for word in _LIBRARY_WORD.findall(first))
    return chunks
