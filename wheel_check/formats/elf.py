"""Reads an ELF file as the dynamic loader does, from its program headers.

Plain `struct` over whole tables is what makes the audit fast: per-entry parsers take 20 times as long.
"""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheel_check.formats.archs import Vendor
from wheel_check.formats.device_code import Buffer, Fatbin, read_bundles, read_fatbins
from wheel_check.util.errors import FormatError

MAGIC = b"\x7fELF"
_LOAD, _DYNAMIC, _INTERP, _GNU_STACK = 1, 2, 3, 0x6474E551
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SONAME, _RPATH, _RUNPATH = 1, 4, 5, 6, 10, 14, 15, 29
_GNU_HASH, _VERNEED, _VERNEEDNUM = 0x6FFFFEF5, 0x6FFFFFFE, 0x6FFFFFFF
_NOBITS, _DYNSYM = 8, 11
_GNU_PROPERTY, _ISA_NEEDED = 0x6474E553, struct.pack("<2I", 0xC0008002, 4)
_PAGE = 4096
# (e_machine, bits, is little-endian) -> the name in platform tags
_CPUS = {
    (3, 32, True): "i686",
    (62, 64, True): "x86_64",
    (40, 32, True): "armv7l",
    (183, 64, True): "aarch64",
    (21, 64, True): "ppc64le",
    (21, 64, False): "ppc64",
    (22, 64, False): "s390x",
    (243, 64, True): "riscv64",
    (258, 64, True): "loongarch64",
}
_GPUS = {190: "cuda", 224: "rocm"}
CPU_NAMES = frozenset(_CPUS.values())


class Section(NamedTuple):
    name: str
    kind: int
    is_mapped: bool
    offset: int
    size: int

    @property
    def has_content(self) -> bool:
        return self.kind != _NOBITS


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int


class Elf(msgspec.Struct):
    cpu: str = ""  # as in platform tags; "cuda" or "rocm" for a file of device code
    is_loadable: bool = False  # a program or a shared library, as opposed to an object file
    interpreter: str = ""
    is_dynamic: bool = False
    soname: str = ""
    needed: list[str] = []
    rpath: list[str] = []
    runpath: list[str] | None = None
    versions: dict[str, list[str]] = {}  # library -> the symbol versions needed from it
    imports: list[str] = []
    exports: list[str] = []  # those that start with Py or _Py, unless every one was asked for
    executable_stack: str = ""  # the evidence for it
    cpu_level: int = 0  # the x86-64 level that its notes demand
    damage: list[str] = []
    sections: list[Section] = []
    fatbins: list[Fatbin] = []
    device_damage: str = ""

    @property
    def is_library(self) -> bool:
        return self.is_dynamic and (not self.interpreter or bool(self.soname))

    @property
    def search_path(self) -> list[str]:
        return self.rpath if self.runpath is None else self.runpath

    @property
    def debug_bytes(self) -> int:
        return sum(s.size for s in self.sections if s.name.startswith((".debug_", ".zdebug_")))

    def kernels(self, vendor: Vendor) -> list[Fatbin]:
        """Return this vendor's fatbins that have kernels. Linking with nvcc adds one that has none."""
        return [fatbin for fatbin in self.fatbins if fatbin.vendor == vendor and fatbin.has_kernels]


def images_of(*binaries: Elf) -> set[str]:
    """Return the names of the images that hold these binaries' kernels, such as sm_90a or gfx942."""
    return {image for elf in binaries for fatbin in elf.fatbins if fatbin.has_kernels for image in fatbin.images}


def read_elf(data: Buffer, *, every_export: bool = False) -> Elf:
    """Never raises: what cannot be read ends up in `damage`."""
    elf = Elf()
    try:
        _Reader(data, elf).read(every_export)
    except FormatError as error:
        elf.damage.append(str(error))
    except (struct.error, OverflowError):
        elf.damage.append("one of its tables lies outside the file")
    try:
        for section in elf.sections:
            if reader := {".nv_fatbin": read_fatbins, ".hip_fatbin": read_bundles}.get(section.name):
                elf.fatbins += reader(data, section.offset, section.offset + section.size)
    except FormatError as error:
        elf.device_damage = str(error)
    return elf


def read_elf_file(path: Path) -> Elf | None:
    with path.open("rb") as file:
        if file.read(4) != MAGIC:
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return read_elf(data)


class _Reader:
    def __init__(self, data: Buffer, elf: Elf) -> None:
        self.data, self.elf = data, elf
        width, order = struct.unpack_from("2B", data, 4)
        if width not in (1, 2) or order not in (1, 2):
            raise FormatError("its header is corrupt")
        self.wide = width == 2
        self.order = "<" if order == 1 else ">"
        self.loads: list[_Segment] = []
        self.strings = b""

    def layout(self, fields: str) -> struct.Struct:
        """`W` stands for a word of the file's own width."""
        return struct.Struct(self.order + fields.replace("W", "Q" if self.wide else "I"))

    def table(self, fields: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        layout = self.layout(fields)
        if count and offset + count * layout.size > len(self.data):
            raise struct.error
        return layout.iter_unpack(self.data[offset : offset + count * layout.size])

    def read(self, every_export: bool) -> None:
        header = self.layout("HH4xWWW4x4xH2xHH").unpack_from(self.data, 16)
        kind, machine, _, segments_at, sections_at, segment_count, section_count, names_index = header
        identity = (machine, 64 if self.wide else 32, self.order == "<")
        self.elf.cpu = _GPUS.get(machine) or _CPUS.get(identity, f"machine {machine}")
        self.elf.is_loadable = kind in (2, 3) and machine not in _GPUS
        if not self.elf.is_loadable:
            return
        segments = self.segments(segments_at, segment_count)
        self.read_sections(sections_at, section_count, names_index)
        # A file of separate debug information keeps the headers, but none of the code.
        if any(section.name == ".text" and not section.has_content for section in self.elf.sections):
            self.elf.is_loadable = False
            return
        self.loads = [segment for segment in segments if segment.kind == _LOAD]
        self.check_loads()
        by_kind = {segment.kind: segment for segment in segments}
        if interpreter := by_kind.get(_INTERP):
            self.elf.interpreter = _string(self.data[interpreter.offset : interpreter.offset + 256], 0)
        if _GNU_STACK in by_kind and by_kind[_GNU_STACK].flags & 1:
            self.elf.executable_stack = "its GNU_STACK segment is executable"
        elif _GNU_STACK not in by_kind and self.elf.cpu in ("x86_64", "i686"):
            self.elf.executable_stack = "it has no GNU_STACK segment, which on x86 means an executable stack"
        if (notes := by_kind.get(_GNU_PROPERTY)) and self.elf.cpu == "x86_64":
            _, found, level = self.data[notes.offset : notes.offset + min(notes.file_size, 256)].partition(_ISA_NEEDED)
            self.elf.cpu_level = level[0].bit_length() if found and level else 0
        if dynamic := by_kind.get(_DYNAMIC):
            self.read_dynamic(dynamic, every_export)

    def segments(self, offset: int, count: int) -> list[_Segment]:
        if self.wide:
            return [_Segment(*row) for row in self.table("IIWW8xWW8x", offset, count)]
        return [_Segment(row[0], row[5], *row[1:5]) for row in self.table("IWW4xWWI4x", offset, count)]

    def read_sections(self, offset: int, count: int, names_index: int) -> None:
        try:
            rows = list(self.table("IIWWWWIIWW", offset, count)) if offset else []
        except struct.error:  # the loader never looks at these
            rows = []
        if names_index < len(rows):
            start, length = rows[names_index][4:6]
            names = self.data[start : start + min(length, 1 << 22)]
            self.elf.sections = [Section(_string(names, r[0], 200), r[1], bool(r[2] & 2), r[4], r[5]) for r in rows]

    def check_loads(self) -> None:
        if not self.loads:
            raise FormatError("it has no LOAD segment")
        for number, load in enumerate(self.loads):
            if (load.address - load.offset) % _PAGE:
                raise FormatError(
                    f"LOAD segment {number} is misaligned: address {load.address:#x}, offset {load.offset:#x}"
                )
            if load.file_size and load.offset + load.file_size > len(self.data):
                raise FormatError(f"LOAD segment {number} reaches past the end of the file")
            before = self.loads[number - 1]
            if number and load.address < before.address + before.memory_size:
                raise FormatError(f"LOAD segment {number} overlaps the one before it")

    def offset_of(self, address: int, what: str) -> int:
        for grain in (1, _PAGE):  # whole pages are mapped, and some patched files that work rely on it
            for load in self.loads:
                if load.address // grain <= address // grain <= (load.address + load.file_size - 1) // grain:
                    return address - load.address + load.offset
        raise FormatError(f"its {what} at {address:#x} lies in no LOAD segment")

    def read_dynamic(self, segment: _Segment, every_export: bool) -> None:
        entries = []
        count = min(segment.file_size // self.layout("WW").size, 10_000)
        for tag, value in self.table("WW", self.offset_of(segment.address, "dynamic section"), count):
            if not tag:
                break
            entries.append((tag, value))
        tags, elf = dict(entries), self.elf
        if _STRTAB not in tags:
            raise FormatError("its dynamic section has no string table")
        start = self.offset_of(tags[_STRTAB], "string table")
        self.strings = self.data[start : start + tags.get(_STRSZ, 0)]
        elf.needed = [self.name(value) for tag, value in entries if tag == _NEEDED]
        is_static_pie = tags.get(0x6FFFFFFB, 0) & 0x08000000 and not elf.interpreter
        elf.is_dynamic = not is_static_pie
        elf.soname = self.name(tags[_SONAME]) if _SONAME in tags else ""
        elf.rpath = self.name(tags[_RPATH]).split(":") if _RPATH in tags and _RUNPATH not in tags else []
        elf.runpath = self.name(tags[_RUNPATH]).split(":") if _RUNPATH in tags else None
        if _VERNEED in tags:
            self.read_versions(self.offset_of(tags[_VERNEED], "version table"), tags.get(_VERNEEDNUM, 0))
        if _SYMTAB in tags:
            self.read_symbols(self.offset_of(tags[_SYMTAB], "symbol table"), self.symbol_count(tags), every_export)

    def name(self, index: int) -> str:
        if index >= len(self.strings):
            raise FormatError("its dynamic section names a string outside the string table")
        return _string(self.strings, index, 1 << 15)

    def read_versions(self, offset: int, count: int) -> None:
        for _ in range(min(count, 300)):
            entries, file, step, following = self.layout("2xHIII").unpack_from(self.data, offset)
            versions = self.elf.versions.setdefault(self.name(file), [])
            position = offset
            for _ in range(min(entries, 300)):
                position += step
                flags, name, step = self.layout("4xH2xII").unpack_from(self.data, position)
                if not flags & 2:  # a weak need does not stop the loader
                    versions.append(self.name(name))
            if not following:
                break
            offset += following

    def symbol_count(self, tags: dict[int, int]) -> int:
        for section in self.elf.sections:
            if section.kind == _DYNSYM:
                return section.size // (24 if self.wide else 16)
        if _HASH in tags:
            return next(self.table("4xI", self.offset_of(tags[_HASH], "hash table"), 1))[0]
        if _GNU_HASH not in tags:
            return 0
        start = self.offset_of(tags[_GNU_HASH], "hash table")
        buckets, first, blooms = next(self.table("III", start, 1))
        start += 16 + blooms * self.layout("W").size
        last = max(self.table("I", start, buckets), default=(0,))[0]
        while last >= first and not next(self.table("I", start + 4 * (buckets + last - first), 1))[0] & 1:
            last += 1
        return max(last + 1, first)

    def read_symbols(self, offset: int, count: int, every_export: bool) -> None:
        strings, wanted = self.strings, (b"" if every_export else (b"Py", b"_Py"))
        for name, info, section in self.table("IBxH16x" if self.wide else "I8xBxH", offset, count):
            binding = info >> 4
            if section == 0:
                if binding == 1:  # weak symbols may stay undefined
                    self.elf.imports.append(_string(strings, name))
            elif binding and strings.startswith(wanted, name):
                self.elf.exports.append(_string(strings, name))


def _string(table: bytes, index: int, longest: int = 4096) -> str:
    end = table.find(b"\0", index, index + longest)
    return table[index : end if end >= 0 else index + longest].decode(errors="replace")
