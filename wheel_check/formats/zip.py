"""Reads a ZIP file record by record, and notes each irregularity that `zipfile` would accept."""

import os
import struct
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from zlib_ng import zlib_ng

from wheel_check.util.errors import FormatError, LimitError
from wheel_check.util.process import check_cancelled
from wheel_check.util.text import size

MOST_MEMBERS = 1_000_000
MOST_UNPACKED = 64 << 30
MOST_EXPANSION = 200  # applies from FREE_EXPANSION unpacked bytes on
FREE_EXPANSION = 1 << 30
LARGEST_TEXT = 128 << 20
STORED, DEFLATED = 0, 8
IN_ZIP64 = 0xFFFFFFFF  # stands in a field whose value is in the ZIP64 extra

LOCAL = struct.Struct("<4s5H3I2H")
CENTRAL = struct.Struct("<4s6H3I5H2I")
END = struct.Struct("<4s4H2IH")
END64 = struct.Struct("<4sQ2H2I4Q")
LOCATOR = struct.Struct("<4sIQI")
_PACKED_CHUNK = 256 << 10
_CHUNK = 1 << 20
_ENCRYPTED, _DATA_DESCRIPTOR, _UTF8_NAME = 0x01, 0x08, 0x800  # a member's flags
_ZIP64_EXTRA, _UNICODE_NAME_EXTRA = 0x0001, 0x7075


class IrregularityKind(Enum):
    """How much an irregularity matters."""

    AMBIGUOUS = auto()  # two installers can see different contents
    UNUSUAL = auto()  # all installers read it in the same way, and only PyPI refuses it


class Irregularity(NamedTuple):
    """Something that a strict reader refuses and a lenient one accepts."""

    member: str  # empty if it is about the whole archive
    description: str
    kind: IrregularityKind


class Member(msgspec.Struct, gc=False):
    """One entry of the archive. `header` and `data` are offsets in the file."""

    name: str
    flags: int
    method: int
    crc: int
    packed: int
    size: int
    mode: int
    header: int
    data: int = 0
    moment: tuple[int, int] = (0, 0)  # date and time, in DOS form

    @property
    def is_folder(self) -> bool:
        """Whether the entry stands for a folder."""
        return self.name.endswith("/")


class Archive:
    """An open ZIP file. Several threads may read its members at once."""

    def __init__(self, path: Path) -> None:
        self.members: list[Member] = []
        self.irregular: list[Irregularity] = []
        self._descriptor = os.open(path, os.O_RDONLY)
        self.size = os.fstat(self._descriptor).st_size
        try:
            self._read_directory()
        except BaseException as error:
            os.close(self._descriptor)
            if isinstance(error, struct.error):
                raise FormatError("a ZIP record is cut short") from None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def packed_chunks(self, member: Member, length: int = _PACKED_CHUNK) -> Iterator[bytes]:
        """Yield a member's bytes as they are stored."""
        for start in range(0, member.packed, length):
            check_cancelled()
            yield self._at(member.data + start, min(length, member.packed - start))

    def chunks(self, member: Member) -> Iterator[bytes]:
        """Yield a member's content, and check it against its stated size and CRC."""
        crc = total = 0
        for chunk in self._unpack(member):
            total += len(chunk)
            if total > member.size:
                raise FormatError(f"it unpacks to more than the {member.size} bytes that its header states")
            crc = zlib_ng.crc32(chunk, crc)
            yield chunk
        if total != member.size or crc != member.crc:
            raise FormatError("its content does not match the size and CRC in its header")

    def read(self, member: Member, limit: int = LARGEST_TEXT) -> bytes:
        """Return a member's whole content."""
        if member.size > limit:
            raise LimitError(f"{member.name} is {size(member.size)}; the limit is {size(limit)}")
        return b"".join(self.chunks(member))

    def _unpack(self, member: Member) -> Iterator[bytes]:
        if member.flags & _ENCRYPTED or member.method not in (STORED, DEFLATED):
            raise FormatError("it is encrypted, or neither stored nor deflated")
        if member.method == STORED:
            yield from self.packed_chunks(member)
            return
        inflater = zlib_ng.decompressobj(-15)
        try:
            for packed in self.packed_chunks(member):
                while not inflater.eof and (chunk := inflater.decompress(packed, _CHUNK)):
                    yield chunk
                    packed = inflater.unconsumed_tail
        except zlib_ng.error as error:  # type: ignore[misc]  # its stub has the wrong type
            raise FormatError(f"its compressed data is corrupt ({error})") from None

    def _note(self, member: str, description: str, kind: IrregularityKind = IrregularityKind.AMBIGUOUS) -> None:
        self.irregular.append(Irregularity(member, description, kind))

    def _at(self, offset: int, length: int) -> bytes:
        if not 0 <= offset <= self.size:
            raise FormatError("a ZIP record points outside the file")
        return os.pread(self._descriptor, min(length, self.size - offset), offset)

    def _read_directory(self) -> None:
        count, start, length, shift = self._read_end()
        if count > MOST_MEMBERS or length > 2 * LARGEST_TEXT:
            raise LimitError(f"it lists {count} members in {size(length)}; the limit is {MOST_MEMBERS}")
        directory = self._at(start, length)
        position, names = 0, []
        while position < length:
            member, name, position = self._read_central(directory, position)
            member.header += shift
            self.members.append(member)
            names.append(name)
            if len(names) > MOST_MEMBERS:
                raise LimitError(f"it has more than {MOST_MEMBERS} members, which is the limit")
        if count != len(self.members):
            self._note("", f"the end record counts {count} members, not {len(self.members)}")
        unpacked = sum(member.size for member in self.members)
        if unpacked > min(MOST_UNPACKED, max(FREE_EXPANSION, MOST_EXPANSION * self.size)):
            raise LimitError(
                f"it unpacks from {size(self.size)} to {size(unpacked)}; the limit is {size(MOST_UNPACKED)}, "
                f"or {MOST_EXPANSION} times its size once past {size(FREE_EXPANSION)}"
            )
        for member, name in zip(self.members, names, strict=True):
            self._read_local(member, name)
        self._check_layout(start)

    def _read_end(self) -> tuple[int, int, int, int]:
        """Return the member count, the directory's start and length, and how far leading bytes shift offsets."""
        tail_start = max(0, self.size - END.size - 0xFFFF)
        tail = self._at(tail_start, self.size)
        if (found := tail.rfind(b"PK\5\6")) < 0:
            raise FormatError("it has no ZIP end record: the file is cut short, or is not a ZIP file")
        _, _, _, here, count, length, start, comment = END.unpack_from(tail, found)
        end = tail_start + found
        if end + END.size + comment != self.size:
            self._note("", "bytes follow the end record, or its comment is cut short")
        if end >= LOCATOR.size and self._at(end - LOCATOR.size, 4) == b"PK\6\7":
            _, _, end, _ = LOCATOR.unpack(self._at(end - LOCATOR.size, LOCATOR.size))
            short = (count, length, start)
            magic, record, *_, here, count, length, start = END64.unpack(self._at(end, END64.size))
            if magic != b"PK\6\6":
                raise FormatError("its ZIP64 locator does not point at a ZIP64 end record")
            if record != END64.size - 12:
                self._note("", "the ZIP64 end record has extensible data", IrregularityKind.UNUSUAL)
            allowed = ((count, 0xFFFF), (length, IN_ZIP64), (start, IN_ZIP64))
            if any(value not in pair for value, pair in zip(short, allowed, strict=True)):
                self._note("", "the end record and the ZIP64 end record disagree")
        if here != count:
            self._note("", "the end record's two member counts differ")
        if (shift := end - length - start) < 0:
            raise FormatError("its end record puts the directory outside the file (bad or missing ZIP64?)")
        return count, start + shift, length, shift

    def _read_central(self, directory: bytes, position: int) -> tuple[Member, bytes, int]:
        magic, _, _, flags, method, time, date, crc, packed, unpacked, *lengths, _, _, attributes, header = (
            CENTRAL.unpack_from(directory, position)
        )
        name_length, extra_length, comment_length = lengths
        if magic != b"PK\1\2":
            raise FormatError("its central directory is corrupt")
        name_end = position + CENTRAL.size + name_length
        raw_name = directory[position + CENTRAL.size : name_end]
        encoding = "utf-8" if flags & _UTF8_NAME or raw_name.isascii() else "cp437"
        name = raw_name.decode(encoding, "replace")
        if IN_ZIP64 in (unpacked, packed, header):
            extra = dict(_extras(directory[name_end : name_end + extra_length])).get(_ZIP64_EXTRA) or b""
            wide = list(struct.unpack_from(f"<{len(extra) // 8}Q", extra))
            if len(wide) < (unpacked, packed, header).count(IN_ZIP64):
                raise FormatError(f"{name}: its ZIP64 field is missing or too short")
            unpacked, packed, header = (wide.pop(0) if v == IN_ZIP64 else v for v in (unpacked, packed, header))
        if comment_length:
            self._note(name, "its directory entry has a comment", IrregularityKind.UNUSUAL)
        if not _is_clean_name(raw_name):
            self._note(name, "its name has control bytes or is not UTF-8")
        member = Member(name, flags, method, crc, packed, unpacked, attributes >> 16, header, 0, (date, time))
        return member, raw_name, name_end + extra_length + comment_length

    def _read_local(self, member: Member, name: bytes) -> None:
        header = self._at(member.header, LOCAL.size + len(name))
        magic, _, flags, _, _, _, _, packed, unpacked, name_length, extra_length = LOCAL.unpack_from(header)
        if magic != b"PK\3\4" or name_length != len(name) or header[LOCAL.size :] != name:
            raise FormatError(f"{member.name}: the directory and the local header disagree on its name or place")
        member.data = member.header + len(header) + extra_length
        member.flags |= flags & _DATA_DESCRIPTOR
        extras = _extras(self._at(member.data - extra_length, extra_length)) if extra_length else []
        faults = []
        kinds = [kind for kind, _ in extras]
        for kind, value in extras:
            if value is None or (kind in (_ZIP64_EXTRA, _UNICODE_NAME_EXTRA) and kinds.count(kind) > 1):
                faults.append(f"its extra field 0x{kind:04x} is cut short or repeated")
            elif kind == _UNICODE_NAME_EXTRA and not _is_clean_name(value[5:]):
                faults.append("its Unicode name has control bytes or is not UTF-8")
            elif kind == _ZIP64_EXTRA:
                if len(value) in (16, 24, 28):
                    unpacked, packed = struct.unpack_from("<2Q", value)
                elif len(value) == 8 and member.method == STORED:
                    unpacked = packed = int.from_bytes(value, "little")
                elif value or IN_ZIP64 in (packed, unpacked):
                    faults.append("its local ZIP64 field is malformed")
        for fault in faults:
            self._note(member.name, fault)
        if member.flags & _DATA_DESCRIPTOR:
            self._note(member.name, "it uses a data descriptor, as streaming ZIP writers do", IrregularityKind.UNUSUAL)
        elif not faults and (packed, unpacked) != (member.packed, member.size):
            self._note(member.name, "its sizes differ between the local header and the directory")

    def _check_layout(self, directory: int) -> None:
        ordered = sorted(self.members, key=lambda member: member.header)
        starts = [*(member.header for member in ordered), directory]
        if starts[0] > 0:
            self._note("", "bytes come before the first member")
        for member, next_start in zip(ordered, starts[1:], strict=True):
            gap = next_start - member.data - member.packed
            if gap < 0:
                raise FormatError(f"{member.name} overlaps the record after it")
            if gap and not member.flags & _DATA_DESCRIPTOR:
                self._note(member.name, f"{gap} bytes after it belong to no listed member")


def _extras(data: bytes) -> list[tuple[int, bytes | None]]:
    """Return each extra field's kind and value. The value is None for a field that is cut short."""
    fields: list[tuple[int, bytes | None]] = []
    position = 0
    while position < len(data):
        kind, length = struct.unpack("<2H", data[position : position + 4].ljust(4, b"\0"))
        position += 4 + length
        fields.append((kind, data[position - length : position] if position <= len(data) else None))
    return fields


def _is_clean_name(name: bytes) -> bool:
    try:
        text = name.decode()
    except UnicodeDecodeError:
        return False
    return text.isprintable() or not any(byte < 32 or byte == 127 for byte in name)
