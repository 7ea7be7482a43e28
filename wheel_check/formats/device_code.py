"""Reads GPU code inside a library: CUDA fatbins and HIP offload bundles, compressed or not."""

import re
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from wheel_check.formats.archs import Vendor
from wheel_check.formats.elf_tables import Buffer
from wheel_check.util.errors import FormatError

_CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, size
_FATBIN_MAGIC = 0xBA55ED50
# kind, header size, payload size, compressed size, architecture, flags
_ENTRY = struct.Struct("<H2xIQI8xI8xQ")
_KINDS = {1: "compute", 2: "sm"}
_LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x2000, 0x8000, 0x100000, 0x200000
_SMALL = 32 << 10  # an image with no kernel is a few KiB; a larger one is not worth unpacking

_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
# version -> method and total size, followed by the unpacked size and a hash
_COMPRESSED = {1: struct.Struct("<6xH12x"), 2: struct.Struct("<6xHI12x"), 3: struct.Struct("<6xHQ16x")}
_BUNDLE_ZSTD = 1  # the other method is zlib
_BUNDLE_HEAD = 64 << 10  # the list of targets comes first, so the rest stays packed
_NOT_PADDING = re.compile(rb"[^\0]")


class Fatbin(msgspec.Struct, frozen=True):
    """One translation unit's device code. The driver picks one of its images, or fails."""

    vendor: Vendor
    offset: int
    size: int
    images: tuple[str, ...]  # sm_90a, compute_80, gfx942
    has_kernels: bool


class _Image(NamedTuple):
    name: str
    start: int
    length: int
    unpacked: int
    flags: int


def read_fatbins(data: Buffer, start: int, end: int) -> list[Fatbin]:
    """Return the CUDA fatbins between two offsets."""
    return _read_all(_fatbin, data, start, end)


def read_bundles(data: Buffer, start: int, end: int) -> list[Fatbin]:
    """Return the HIP offload bundles between two offsets."""
    return _read_all(_bundle, data, start, end)


def _read_all(read_one: Callable[[Buffer, int, int], Fatbin], data: Buffer, start: int, end: int) -> list[Fatbin]:
    if end > len(data):
        raise FormatError("the section of device code reaches past the end of the file")
    found = []
    while start < end and (following := _NOT_PADDING.search(data, start, end)):
        try:
            found.append(read_one(data, following.start(), end))
        except (struct.error, OverflowError, FormatError) as error:
            cause = error if isinstance(error, FormatError) else "is cut short"
            raise FormatError(f"the device code at offset {following.start():#x} {cause}") from None
        start = following.start() + found[-1].size
    return found


def _fatbin(data: Buffer, start: int, limit: int) -> Fatbin:
    magic, _, header, size = _CONTAINER.unpack_from(data, start)
    end = start + header + size
    if magic != _FATBIN_MAGIC or header < _CONTAINER.size or end > limit:
        raise FormatError("has no valid fatbin header")
    images, position = [], start + header
    while position < end:
        kind, header, payload, compressed, arch, flags = _ENTRY.unpack_from(data, position)
        if header < _ENTRY.size or position + header + payload > end:
            raise FormatError("has an entry that does not fit in it")
        is_packed = flags & (_LZ4 | _ZSTD)
        unpacked = struct.unpack_from("<Q", data, position + 56)[0] if is_packed else payload
        if kind in _KINDS:
            name = f"{_KINDS[kind]}_{arch}{_suffix(flags)}"
            images.append(_Image(name, position + header, compressed if is_packed else payload, unpacked, flags))
        position += header + payload
    has_kernels = any(image.unpacked > _SMALL for image in images) or any(_has_kernel(data, i) for i in images)
    return Fatbin("cuda", start, end - start, tuple(image.name for image in images), has_kernels)


def _suffix(flags: int) -> str:
    if flags & _SUFFIX_A:
        return "a"
    return "f" if flags & _SUFFIX_F else ""


def _has_kernel(data: Buffer, image: _Image) -> bool:
    code = data[image.start : image.start + min(image.length, 2 * _SMALL)]
    if image.flags & _ZSTD:
        code = _unzstd(code, _SMALL)
    elif image.flags & _LZ4:
        import lz4.block

        try:
            code = lz4.block.decompress(code, uncompressed_size=_SMALL)
        except (lz4.block.LZ4BlockError, ValueError):
            return True  # nothing shows that it is empty, and only the driver can say that it is broken
    kernel_marker = b".text." if image.name.startswith("sm_") else b".entry"
    return kernel_marker in code


def _bundle(data: Buffer, start: int, limit: int) -> Fatbin:
    if data[start : start + 4] != b"CCOB":
        targets, size = _bundle_targets(data[start : min(limit, start + _BUNDLE_HEAD)])
    elif layout := _COMPRESSED.get(struct.unpack_from("<H", data, start + 4)[0]):
        method, *stated = layout.unpack_from(data, start)
        size = stated[0] if stated else _next_compressed(data, start, limit) - start
        if size <= layout.size:
            raise FormatError("has an impossible size")
        packed = data[start + layout.size : start + min(size, 16 * _BUNDLE_HEAD)]
        head = _unzstd(packed, _BUNDLE_HEAD) if method == _BUNDLE_ZSTD else _unzlib(packed)
        targets, _ = _bundle_targets(head)
    else:
        raise FormatError("is a compressed bundle of an unknown version")
    if start + size > limit:
        raise FormatError("does not fit in its section")
    return Fatbin("rocm", start, size, targets, has_kernels=bool(targets))


def _next_compressed(data: Buffer, start: int, limit: int) -> int:
    """Return where the next compressed bundle starts. Version 1 of the format does not state its size."""
    following = data.find(b"CCOB\1\0", start + 4, limit)
    return limit if following < 0 else following


def _bundle_targets(head: bytes) -> tuple[tuple[str, ...], int]:
    """Return the GPU targets of an uncompressed bundle, and its size."""
    if not head.startswith(_BUNDLE_MAGIC):
        raise FormatError("has no valid offload bundle header")
    (count,) = struct.unpack_from("<Q", head, len(_BUNDLE_MAGIC))
    targets, end = [], 0
    position = len(_BUNDLE_MAGIC) + 8
    for _ in range(count):
        offset, size, length = struct.unpack_from("<3Q", head, position)
        position += 24 + length
        end = max(end, offset + size)
        if size and (found := re.search(rb"amdgcn.*?-(gfx[\w-]+)", head[position - length : position][:200])):
            targets.append(found[1].decode())
    return tuple(targets), max(end, position)


def _unzstd(packed: bytes, length: int) -> bytes:
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(packed).read(length)
    except zstandard.ZstdError as error:
        raise FormatError(f"cannot be unpacked ({error})") from None


def _unzlib(packed: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(packed, _BUNDLE_HEAD)
    except zlib.error as error:
        raise FormatError(f"cannot be unpacked ({error})") from None
