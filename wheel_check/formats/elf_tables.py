"""Reads the tables of an ELF file, and finds them as the dynamic loader does: through the program headers.

Whole tables are unpacked with `struct`. Parsers that make an object for each entry take 20 times as long.
"""

import mmap
import struct
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from wheel_check.util.errors import FormatError

Buffer = bytes | mmap.mmap

PAGE = 4096
_SHT_NOBITS, _SHT_DYNSYM = 8, 11
_SHF_ALLOC = 2
_VER_FLG_WEAK = 2
# Bounds on the work that a corrupt file can cause.
_MOST_DYNAMIC_ENTRIES = 10_000
_MOST_VERSIONS = 300


class SegmentKind(IntEnum):
    """The PT_ values that are used here."""

    LOAD = 1
    DYNAMIC = 2
    INTERP = 3
    GNU_STACK = 0x6474E551
    GNU_PROPERTY = 0x6474E553


class Tag(IntEnum):
    """The DT_ values that are used here."""

    NEEDED = 1
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    DEBUG = 21
    RUNPATH = 29
    GNU_HASH = 0x6FFFFEF5
    FLAGS_1 = 0x6FFFFFFB
    VERNEED = 0x6FFFFFFE
    VERNEEDNUM = 0x6FFFFFFF


class Section(NamedTuple):
    """One entry of the section header table."""

    name: str
    kind: int
    is_mapped: bool
    offset: int
    size: int
    address: int

    @property
    def has_content(self) -> bool:
        """Whether the section has bytes in the file."""
        return self.kind != _SHT_NOBITS


class Segment(NamedTuple):
    """One entry of the program header table."""

    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int


class Tables:
    """The tables of one ELF file. Reading one that lies outside the file raises `struct.error`."""

    def __init__(self, data: Buffer) -> None:
        self.data = data
        width, order = struct.unpack_from("2B", data, 4)
        if width not in (1, 2) or order not in (1, 2):
            raise FormatError("its header is corrupt")
        self.bits = 32 * width
        self.is_little_endian = order == 1
        header: tuple[int, ...] = self._layout("HH4xWWW8xH2xHH").unpack_from(data, 16)
        self.file_type, self.machine, _, self._segments_at, self._sections_at = header[:5]
        self._segment_count, self._section_count, self._names_index = header[5:]

    @cached_property
    def segments(self) -> list[Segment]:
        """The program headers."""
        if self.bits == 64:
            return [Segment(*row) for row in self._rows("IIWW8xWWW", self._segments_at, self._segment_count)]
        rows = self._rows("IWW4xWWIW", self._segments_at, self._segment_count)
        return [
            Segment(kind, flags, offset, address, in_file, in_memory, alignment)
            for kind, offset, address, in_file, in_memory, flags, alignment in rows
        ]

    @cached_property
    def loads(self) -> list[Segment]:
        """The segments that the loader maps into memory."""
        return [segment for segment in self.segments if segment.kind == SegmentKind.LOAD]

    def segment(self, kind: SegmentKind) -> Segment | None:
        """Return the last segment of this kind, which is the one that the loader uses."""
        return next((segment for segment in reversed(self.segments) if segment.kind == kind), None)

    @cached_property
    def sections(self) -> list[Section]:
        """The section headers. Unreadable ones count as none, because the loader does not need them."""
        if not self._sections_at:
            return []
        try:
            rows = list(self._rows("IIWWWWIIWW", self._sections_at, self._section_count))
        except struct.error:
            return []
        if self._names_index >= len(rows):
            return []
        start, length = rows[self._names_index][4:6]
        names = self.data[start : start + min(length, 1 << 22)]
        return [
            Section(string_at(names, name, 200), kind, bool(flags & _SHF_ALLOC), offset, size, address)
            for name, kind, flags, address, offset, size, *_ in rows
        ]

    def load_at(self, address: int) -> Segment | None:
        """Return the segment that maps this address from the file."""
        for unit in (1, PAGE):  # whole pages are mapped, and some patched files that work rely on it
            for load in self.loads:
                if load.address // unit <= address // unit <= (load.address + load.file_size - 1) // unit:
                    return load
        return None

    def offset_of(self, address: int, what: str) -> int:
        """Return the place in the file of an address in memory. `what` names it in the error."""
        load = self.load_at(address)
        if not load:
            raise FormatError(f"its {what} at {address:#x} lies in no LOAD segment")
        return address - load.address + load.offset

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        """The tag and value of each entry in the dynamic section."""
        segment = self.segment(SegmentKind.DYNAMIC)
        if not segment:
            return []
        count = min(segment.file_size // self._layout("WW").size, _MOST_DYNAMIC_ENTRIES)
        entries = []
        for tag, value in self._rows("WW", self.offset_of(segment.address, "dynamic section"), count):
            if not tag:
                break
            entries.append((tag, value))
        return entries

    @cached_property
    def tags(self) -> dict[int, int]:
        """The last value of each tag in the dynamic section."""
        return dict(self.dynamic)

    @cached_property
    def strings(self) -> bytes:
        """The dynamic string table."""
        if Tag.STRTAB not in self.tags:
            raise FormatError("its dynamic section has no string table")
        start = self.offset_of(self.tags[Tag.STRTAB], "string table")
        return self.data[start : start + self.tags.get(Tag.STRSZ, 0)]

    def name(self, index: int) -> str:
        """Return a string of the dynamic string table."""
        if index >= len(self.strings):
            raise FormatError("its dynamic section names a string outside the string table")
        return string_at(self.strings, index, 1 << 15)

    def needed_versions(self) -> dict[str, list[str]]:
        """Return the symbol versions that each library must have. A weak need does not stop the loader."""
        if Tag.VERNEED not in self.tags:
            return {}
        needed: dict[str, list[str]] = {}
        offset = self.offset_of(self.tags[Tag.VERNEED], "version table")
        for _ in range(min(self.tags.get(Tag.VERNEEDNUM, 0), _MOST_VERSIONS)):
            entries, library, step, following = self._layout("2xHIII").unpack_from(self.data, offset)
            versions = needed.setdefault(self.name(library), [])
            position = offset
            for _ in range(min(entries, _MOST_VERSIONS)):
                position += step
                flags, name, step = self._layout("4xH2xII").unpack_from(self.data, position)
                if not flags & _VER_FLG_WEAK:
                    versions.append(self.name(name))
            if not following:
                break
            offset += following
        return needed

    def symbols(self) -> Iterator[tuple[int, ...]]:
        """Return the dynamic symbols, each as its place in `strings`, its st_info and its section's index."""
        if Tag.SYMTAB not in self.tags:
            return iter(())
        offset = self.offset_of(self.tags[Tag.SYMTAB], "symbol table")
        return self._rows("IBxH16x" if self.bits == 64 else "I8xBxH", offset, self._symbol_count())

    def relocated_words(self, addresses: range) -> dict[int, int | None]:
        """Return the address that the loader writes to each of these places, in a 64-bit file loaded at 0.

        None stands for an address in another file. Places with no entry keep the value that the file has there.
        """
        if Tag.RELA not in self.tags:
            return {}
        table = self.offset_of(self.tags[Tag.RELA], "relocation table")
        words: dict[int, int | None] = {}
        for place, info, addend in self._rows("QQq", table, self.tags.get(Tag.RELASZ, 0) // 24):
            if place in addresses:
                base = self._symbol_address(info >> 32) if info >> 32 else 0
                words[place] = None if base is None else base + addend
        return words

    def _symbol_address(self, index: int) -> int | None:
        table = self.offset_of(self.tags.get(Tag.SYMTAB, 0), "symbol table")
        section, address = next(self._rows("6xHQ", table + 24 * index, 1))
        return address if section else None

    def _symbol_count(self) -> int:
        """Return the number of dynamic symbols. Without section headers, only a hash table tells it."""
        for section in self.sections:
            if section.kind == _SHT_DYNSYM:
                return section.size // (24 if self.bits == 64 else 16)
        if Tag.HASH in self.tags:
            return self._number_at(self.offset_of(self.tags[Tag.HASH], "hash table") + 4)
        if Tag.GNU_HASH not in self.tags:
            return 0
        start = self.offset_of(self.tags[Tag.GNU_HASH], "hash table")
        buckets, first_hashed, bloom_words = next(self._rows("III", start, 1))
        buckets_at = start + 16 + bloom_words * self.bits // 8
        chains_at = buckets_at + 4 * buckets
        last = max(self._rows("I", buckets_at, buckets), default=(0,))[0]
        while last >= first_hashed and not self._number_at(chains_at + 4 * (last - first_hashed)) & 1:
            last += 1  # the lowest bit marks the end of a chain
        return max(last + 1, first_hashed)

    def _number_at(self, offset: int) -> int:
        return next(self._rows("I", offset, 1))[0]

    def _layout(self, fields: str) -> struct.Struct:
        """Return a layout in the file's byte order. `W` stands for a word of the file's own width."""
        order = "<" if self.is_little_endian else ">"
        return struct.Struct(order + fields.replace("W", "Q" if self.bits == 64 else "I"))

    def _rows(self, fields: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        layout = self._layout(fields)
        if count and offset + count * layout.size > len(self.data):
            raise struct.error
        return layout.iter_unpack(self.data[offset : offset + count * layout.size])


def string_at(table: bytes, index: int, longest: int = 4096) -> str:
    """Return the zero-terminated string that starts at this index."""
    end = table.find(b"\0", index, index + longest)
    return table[index : end if end >= 0 else index + longest].decode(errors="replace")
