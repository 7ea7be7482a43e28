"""Reads the facts about a wheel that its users would notice a change in. The wheel may be local or published.

The ZIP directory and METADATA give most of them. GPU architectures and operators are inside the code, so a file is
inflated unless another wheel is known to have the same bytes.
"""

import lzma
import mmap
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from wheel_check.formats.cuda_driver import CudaRelease, driver_need
from wheel_check.formats.device_code import cuda_major_of, find_fatbins
from wheel_check.formats.elf import MAGIC, Elf, images_of, read_elf
from wheel_check.formats.elf_tables import Buffer
from wheel_check.formats.file_kinds import is_library_name
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.modules import module_name
from wheel_check.formats.operators import Operators, operators_in_binary, operators_in_python
from wheel_check.formats.wheel import dist_info_of, record_rows
from wheel_check.formats.zip import FREE_EXPANSION, LARGEST_TEXT, Archive
from wheel_check.util.errors import FormatError, LimitError

_CHUNK = 512 << 10
_MUCH_SMALLER = 0.8  # of the earlier size, as when a library has lost all its kernels
_Identity = tuple[str, int, int]  # the hash in RECORD, the CRC and the size
MayRead = Callable[[bool], bool]  # takes whether a library's first kernels are still to be found


@dataclass(frozen=True)
class Code:
    """What one binary or Python file holds."""

    images: frozenset[str] = frozenset()  # such as sm_90a, compute_80 or gfx942
    driver: CudaRelease | None = None  # the oldest that loads its kernels
    operators: Operators = field(default_factory=dict)
    needed: frozenset[str] = frozenset()
    symbol_versions: frozenset[str] = frozenset()
    is_whole: bool = True  # otherwise only its start was read, and it may hold more


@dataclass
class WheelFacts:
    """The facts about one wheel. Of a wheel that cannot be read, only the name is known, and perhaps the size."""

    name: str
    size: int | None = None
    metadata: Metadata | None = None  # None if it was not read
    code: dict[str, Code] = field(default_factory=dict)  # by member
    identities: dict[str, _Identity] = field(default_factory=dict)  # of the members that may be code

    @property
    def modules(self) -> set[str]:
        """The modules that it installs. A library whose name starts with "lib" is none."""
        files = (name for name in self.identities if not re.search(r"(^|/)lib[^/.]*\.so$", name))
        return set(map(module_name, files)) - {""}

    @property
    def operators(self) -> Operators:
        """The operators in all files."""
        return {name: schema for code in self.code.values() for name, schema in code.operators.items()}

    @property
    def images(self) -> set[str]:
        """The GPU images in all binaries."""
        return {image for code in self.code.values() for image in code.images}

    @property
    def unread(self) -> list[str]:
        """The files that were not read to their end."""
        return sorted(name for name, code in self.code.items() if not code.is_whole)


def read_local_facts(path: Path, known: WheelFacts | None = None) -> WheelFacts:
    """Return all facts about a wheel on this machine."""
    with Archive(path), path.open("rb") as file:  # the first refuses an archive that is past the limits
        return read_facts(file, path.name, known)


def read_facts(
    file: IO[bytes], name: str, known: WheelFacts | None = None, may_read: MayRead | None = None
) -> WheelFacts:
    """Return the facts about the wheel in a seekable file. Raise `FormatError` if it is not a wheel.

    A member that `known` has too is not read. The others are read for as long as `may_read` allows, and large binaries
    last. Each library that may have had kernels is read up to its first ones, which show its architectures.
    """
    known = known or WheelFacts("")
    known_code = {identity: known.code[member] for member, identity in known.identities.items() if identity[0]}
    with _opened(file) as archive:
        facts = _read_directory(archive, name)
        facts.size = file.seek(0, 2)
        with_kernels = _may_have_kernels(facts, known)
        for member in sorted(map(archive.getinfo, facts.identities), key=lambda member: _urgency(member, known)):
            code = known_code.get(facts.identities[member.filename])
            facts.code[member.filename] = code or _read_code(archive, member, may_read, member.filename in with_kernels)
    return facts


def without_hash(member: str) -> str:
    """Return a library's name without the parts that change with each build: a repair's hash, and the ABI tag."""
    return re.sub(r"(-[0-9a-f]{8})+(?=[.\d]*\.so)|\.(abi3|cpython-[\w-]+)(?=\.so$)", "", member)


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeDecodeError) as error:
        raise FormatError(f"it is not a sound ZIP file ({error})") from None


def _read_directory(archive: zipfile.ZipFile, name: str) -> WheelFacts:
    dist_info = dist_info_of(archive.namelist(), name)
    metadata, record = (_read_text(archive, f"{dist_info}/{short}") for short in ("METADATA", "RECORD"))
    hashes = {row[0]: row[1] for row in record_rows(record) if len(row) > 1}
    facts = WheelFacts(name, metadata=Metadata(metadata))
    for member in archive.infolist():
        if _may_be_code(member) and not member.filename.startswith(f"{dist_info}/"):
            facts.identities[member.filename] = hashes.get(member.filename, ""), member.CRC, member.file_size
    return facts


def _read_text(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        return b""
    if archive.getinfo(name).file_size > LARGEST_TEXT:
        raise LimitError(f"{name} is too large")
    return archive.read(name)


def _may_be_code(member: zipfile.ZipInfo) -> bool:
    name = member.filename.rpartition("/")[2]
    is_program = "." not in name or bool(member.external_attr >> 16 & 0o100)
    return bool(name) and (name.endswith((".py", ".pyd")) or is_library_name(name) or is_program)


def _urgency(member: zipfile.ZipInfo, known: WheelFacts) -> tuple[int, int]:
    """Return a key that puts Python files first, since they are small, and then binaries with kernels or operators."""
    if member.filename.endswith(".py"):
        return 0, member.header_offset
    now = known.code.get(member.filename)
    return 1 if not now or now.images or now.operators else 2, member.compress_size


def _may_have_kernels(old: WheelFacts, new: WheelFacts) -> set[str]:
    """Return the old libraries that have kernels now or are much smaller, and those that a GPU wheel has dropped."""
    current = {without_hash(name): name for name in new.identities}

    def is_likely(name: str) -> bool:
        if not (now := current.get(without_hash(name))):
            return bool(new.images)
        return bool(new.code[now].images) or new.identities[now][2] < _MUCH_SMALLER * old.identities[name][2]

    return set(filter(is_likely, filter(is_library_name, old.identities)))


def _read_code(archive: zipfile.ZipFile, member: zipfile.ZipInfo, may_read: MayRead | None, has_kernels: bool) -> Code:
    if may_read and not may_read(has_kernels):
        return Code(is_whole=False)
    with archive.open(member) as stream:
        if member.filename.endswith(".py"):
            return Code(operators=operators_in_python(stream.read(LARGEST_TEXT)))
        if stream.read(len(MAGIC)) != MAGIC:
            return Code()
        with TemporaryFile() as copy:
            copy.write(MAGIC)
            next_search = 0
            while chunk := stream.read(_CHUNK):
                copy.write(chunk)
                if not may_read:
                    continue
                if not may_read(has_kernels) or copy.tell() > FREE_EXPANSION:
                    break
                if not may_read(False) and copy.tell() >= next_search:
                    next_search = copy.tell() * 9 // 8  # each search starts at the beginning
                    with _mapped(copy) as data:
                        if images_of(Elf(fatbins=find_fatbins(data))):
                            break
            with _mapped(copy) as data:
                return _binary(data) if len(data) == member.file_size else _start_of_binary(data)


def _mapped(file: IO[bytes]) -> mmap.mmap:
    file.flush()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _binary(data: Buffer) -> Code:
    elf = read_elf(data)
    constants = (range(each.offset, each.offset + each.size) for each in elf.sections if each.name == ".rodata")
    return Code(
        frozenset(images_of(elf)),
        driver_need(elf).oldest if elf.kernels("cuda") and elf.cuda_major else None,
        operators_in_binary(data, next(constants, range(len(data)))),
        frozenset(elf.needed),
        frozenset(version for versions in elf.versions.values() for version in versions),
        is_whole=not elf.device_damage,
    )


def _start_of_binary(data: Buffer) -> Code:
    """Return what the start of a binary shows. Its table of sections is at its end, so fatbins are searched for."""
    elf = Elf(fatbins=find_fatbins(data))
    code = Code(frozenset(images_of(elf)), operators=operators_in_binary(data, range(len(data))), is_whole=False)
    if kernels := elf.kernels("cuda"):
        elf.cuda_major = cuda_major_of(data, min(kernels, key=lambda fatbin: fatbin.size))
    return replace(code, driver=driver_need(elf).oldest) if elf.cuda_major else code
