"""Writes a ZIP whose bytes depend on its content alone, compressing on all cores."""

import hashlib
import io
import stat
import struct
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import BinaryIO

from zlib_ng import zlib_ng

from wheel_check.formats.zip import CENTRAL, DEFLATED, END, END64, IN_ZIP64, LOCAL, LOCATOR, STORED, Archive, Member

_LEVEL = 7  # the lowest at which zlib-ng stays within 1% of zlib's default on CUDA libraries
_BLOCK = 2 << 20  # fixed, so that the number of cores cannot show in the output
_WINDOW = 32 << 10
_IN_FLIGHT = 32
_NEAR_LIMIT = IN_ZIP64 - (64 << 20)  # leaves room for data that deflate makes larger
_UTF8 = 0x800
_UNIX = 3 << 8
_YEAR_1980 = 315532800


class Writer:
    """Writes members to a file, all with the time `epoch` and with the mode 644 or 755.

    `digest` is updated with the bytes of the ZIP. The file must then be open for reading too.
    """

    def __init__(self, file: BinaryIO, epoch: int, threads: Executor, digest: "hashlib._Hash | None" = None) -> None:
        self._file = file
        self._digest = digest
        self._threads = threads
        self._members: list[Member] = []
        year, month, day, hour, minute, second = time.gmtime(max(epoch, _YEAR_1980))[:6]
        self._moment = (hour << 11 | minute << 5 | second // 2, (year - 1980) << 9 | month << 5 | day)

    def keep(self, member: Member) -> None:
        """List a member that a `Writer` with the same epoch has written before the file's present position."""
        self._members.append(member)

    def copy(self, archive: Archive, member: Member, name: str) -> None:
        """Copy a member of another archive, without compressing it again."""
        own = self._begin(name, member.mode, member.method, member.size)
        own.crc, own.packed = member.crc, member.packed
        self._write([self._local_header(own)])
        self._write(archive.packed_chunks(member, _BLOCK))

    def add(self, name: str, mode: int, size: int, chunks: Iterable[bytes], *, compress: bool = True) -> None:
        """Write a new member of `size` bytes."""
        own = self._begin(name, mode, DEFLATED if compress else STORED, size)

        def checksummed() -> Iterator[bytes]:
            for chunk in chunks:
                own.crc = zlib_ng.crc32(chunk, own.crc)
                yield chunk

        self._file.write(self._local_header(own))
        start = self._file.tell()
        self._file.writelines(self._deflate(checksummed()) if compress else checksummed())
        own.packed = self._file.tell() - start
        self._file.seek(own.header)
        self._file.write(self._local_header(own))
        if self._digest:  # the header comes first, and is known only now
            self._file.seek(own.header)
            while chunk := self._file.read(_BLOCK):
                self._digest.update(chunk)
        self._file.seek(0, io.SEEK_END)

    def finish(self) -> None:
        """Write the central directory, after the last member."""
        start = self._file.tell()
        self._write(map(self._central_header, self._members))
        end, count = self._file.tell(), len(self._members)
        if count >= 0xFFFF or end >= IN_ZIP64:
            self._write([END64.pack(b"PK\6\6", END64.size - 12, 45, 45, 0, 0, count, count, end - start, start)])
            self._write([LOCATOR.pack(b"PK\6\7", 0, end, 1)])
        count = min(count, 0xFFFF)
        self._write([END.pack(b"PK\5\6", 0, 0, count, count, end - start, min(start, IN_ZIP64), 0)])

    def _write(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self._file.write(chunk)
            if self._digest:
                self._digest.update(chunk)

    def _begin(self, name: str, mode: int, method: int, size: int) -> Member:
        mode = stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644)
        self._members.append(Member(name, 0 if name.isascii() else _UTF8, method, 0, 0, size, mode, self._file.tell()))
        return self._members[-1]

    def _deflate(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Compress blocks in parallel. Each ends on a byte boundary, so they join into one valid stream."""
        running: deque[Future[bytes]] = deque()
        pending, window = bytearray(), b""
        for chunk in chunks:
            pending += chunk
            while len(pending) > _BLOCK:
                block = bytes(pending[:_BLOCK])
                del pending[:_BLOCK]
                running.append(self._threads.submit(_deflate_block, block, window, zlib_ng.Z_SYNC_FLUSH))
                window = block[-_WINDOW:]
                if len(running) > _IN_FLIGHT:
                    yield running.popleft().result()
        last = _deflate_block(bytes(pending), window, zlib_ng.Z_FINISH)
        yield from (future.result() for future in running)
        yield last

    def _local_header(self, member: Member) -> bytes:
        wide = [member.size, member.packed] if member.size >= _NEAR_LIMIT else []
        fields, tail = self._shared_fields(member, wide)
        return LOCAL.pack(b"PK\3\4", *fields) + tail

    def _central_header(self, member: Member) -> bytes:
        is_wide = max(member.size, member.header) >= _NEAR_LIMIT
        fields, tail = self._shared_fields(member, [member.size, member.packed, member.header] if is_wide else [])
        place = IN_ZIP64 if is_wide else member.header
        return CENTRAL.pack(b"PK\1\2", _UNIX | fields[0], *fields, 0, 0, 0, member.mode << 16, place) + tail

    def _shared_fields(self, member: Member, wide: list[int]) -> tuple[tuple[int, ...], bytes]:
        name = member.name.encode()
        extra = struct.pack(f"<2H{len(wide)}Q", 1, 8 * len(wide), *wide) if wide else b""
        sizes = (IN_ZIP64, IN_ZIP64) if wide else (member.packed, member.size)
        start = (45 if wide else 20, member.flags, member.method, *self._moment, member.crc)
        return (*start, *sizes, len(name), len(extra)), name + extra


def _deflate_block(block: bytes, window: bytes, ending: int) -> bytes:
    deflater = zlib_ng.compressobj(_LEVEL, wbits=-15, zdict=window)
    return deflater.compress(block) + deflater.flush(ending)
