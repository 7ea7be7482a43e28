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
# kind, header size, payload size, compressed size, minor and major version, architecture, flags
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ")
_KINDS = {1: "compute", 2: "sm"}
_LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x2000, 0x8000, 0x100000, 0x200000
_SMALL = 32 << 10  # an image with no kernel is a few KiB; a larger one is not worth unpacking
_LARGEST_CUBIN_READ = 4 << 20  # when looking for the toolkit's version
_ET_REL = b"\1\0"  # the type in the ELF header of a cubin that is not linked yet
_FIRST_ARCH_AFTER_ZSTD = 100  # a driver that knows these GPUs also knows zstd
_TOOLKIT_NOTE = re.compile(rb"Cuda compilation tools, release (\d{1,3})\.")
_CUBIN_TARGET = re.compile(rb"-arch (sm_\d{2,3}[af]?) ")
_FIRST_WIDE_ABI = 8

_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
# version -> method and total size, followed by the unpacked size and a hash
_COMPRESSED = {1: struct.Struct("<6xH12x"), 2: struct.Struct("<6xHI12x"), 3: struct.Struct("<6xHQ16x")}
_BUNDLE_ZSTD = 1  # the other method is zlib
_BUNDLE_HEAD = 64 << 10  # the list of targets comes first, so the rest stays packed
_BUNDLE_TARGET = re.compile(rb"-((?:gfx[\w-]+|amdgcnspirv)(?::\w+[+-])*)")
_CODE_OBJECT_TARGET = re.compile(rb"amdgcn-amd-amdhsa-\w*-(gfx(?:[\d-]+generic|[0-9a-f]{3,4})(?::\w+[+-])*)")
_NOT_PADDING = re.compile(rb"[^\0]")


class Fatbin(msgspec.Struct, frozen=True):
    """One translation unit's device code. The driver picks one of its images, or fails."""

    vendor: Vendor
    offset: int
    size: int
    images: tuple[str, ...]  # sm_90a, compute_80, gfx90a:xnack-, gfx11-generic, amdgcnspirv
    has_kernels: bool
    has_zstd: bool = False  # an image for a GPU that older drivers support is compressed with zstd
    ptx_release: tuple[int, int] = (0, 0)  # the CUDA release that introduced the version of its PTX


class _Image(NamedTuple):
    name: str
    start: int
    length: int
    unpacked: int
    flags: int
    arch: int
    version: tuple[int, int]


def read_fatbins(data: Buffer, start: int, end: int) -> list[Fatbin]:
    """Return the CUDA fatbins between two offsets."""
    return _read_all(read_fatbin, data, start, end)


def read_bundles(data: Buffer, start: int, end: int) -> list[Fatbin]:
    """Return the HIP offload bundles between two offsets."""
    return _read_all(read_bundle, data, start, end)


def find_fatbins(data: Buffer) -> list[Fatbin]:
    """Return the whole fatbins and bundles that a search finds, for a file whose sections are not known."""
    found: list[Fatbin] = []
    for magic, read_one in (
        (struct.pack("<IH", _FATBIN_MAGIC, 1), read_fatbin),
        (_BUNDLE_MAGIC, read_bundle),
        (b"CCOB", read_bundle),
    ):
        start = 0
        while (start := data.find(magic, start)) >= 0:
            try:
                fatbin = read_one(data, start, len(data))
                if fatbin.vendor != "cuda" or not _is_for_linking(data, fatbin):
                    found.append(fatbin)
                start += fatbin.size
            except (struct.error, OverflowError, FormatError):
                start += len(magic)
    return found


def _is_for_linking(data: Buffer, fatbin: Fatbin) -> bool:
    """Return whether a fatbin has relocatable cubins, as those in __nv_relfatbin do. The driver never loads them."""
    cubins = [image for image in _images_of(data, fatbin) if image.name.startswith("sm_")]
    if not cubins:
        return False
    cubin = _unpack(data, min(cubins, key=lambda image: image.unpacked), _LARGEST_CUBIN_READ)
    return not cubin or cubin[16:18] == _ET_REL


def _images_of(data: Buffer, fatbin: Fatbin) -> list[_Image]:
    header = _CONTAINER.unpack_from(data, fatbin.offset)[2]
    return _images(data, fatbin.offset + header, fatbin.offset + fatbin.size)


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


def read_fatbin(data: Buffer, start: int, limit: int) -> Fatbin:
    """Return the CUDA fatbin that starts at an offset and ends before `limit`."""
    magic, _, header, size = _CONTAINER.unpack_from(data, start)
    end = start + header + size
    if magic != _FATBIN_MAGIC or header < _CONTAINER.size or end > limit:
        raise FormatError("has no valid fatbin header")
    images = _images(data, start + header, end)
    ptx_versions = [image.version for image in images if image.name.startswith("compute_")]
    return Fatbin(
        "cuda",
        start,
        end - start,
        tuple(image.name for image in images),
        has_kernels=any(image.unpacked > _SMALL for image in images) or any(_has_kernel(data, i) for i in images),
        has_zstd=any(image.flags & _ZSTD and image.arch < _FIRST_ARCH_AFTER_ZSTD for image in images),
        ptx_release=_release_of_ptx(*max(ptx_versions, default=(0, 0))),
    )


def target_of_code_object(data: Buffer, vendor: Vendor) -> str:
    """Return the GPU of a cubin or an AMD code object that is a file of its own, or "" if it does not show."""
    if vendor == "rocm":
        found = _CODE_OBJECT_TARGET.search(data)
        return found[1].decode() if found else ""
    if found := _CUBIN_TARGET.search(data):
        return found[1].decode()
    # Older cubins have no such note. The number is in the ELF flags, at a place that depends on the ABI version.
    abi, flags = struct.unpack_from("<8xB39xI", data)
    number = (flags >> 8 if abi >= _FIRST_WIDE_ABI else flags) & 0xFF
    return f"sm_{number}" if number else ""


def cuda_major_of(data: Buffer, fatbin: Fatbin) -> int:
    """Return the major version of the toolkit that compiled a fatbin with kernels, or 0 if it does not show."""
    if fatbin.ptx_release[0]:
        return fatbin.ptx_release[0]
    smallest = min(_images_of(data, fatbin), key=lambda image: image.unpacked)
    cubin = _unpack(data, smallest, _LARGEST_CUBIN_READ) or b""
    if found := _TOOLKIT_NOTE.search(cubin):
        return int(found[1])
    # Older cubins have no such note. Their ELF version field holds the release: 124 for CUDA 12.4.
    return int.from_bytes(cubin[20:21], "little") // 10


def _images(data: Buffer, position: int, end: int) -> list[_Image]:
    images = []
    while position < end:
        kind, header, payload, compressed, minor, major, arch, flags = _ENTRY.unpack_from(data, position)
        if header < _ENTRY.size or position + header + payload > end:
            raise FormatError("has an entry that does not fit in it")
        length = unpacked = payload
        if flags & (_LZ4 | _ZSTD):
            length, unpacked = compressed, struct.unpack_from("<Q", data, position + 56)[0]
        if kind in _KINDS:
            name = f"{_KINDS[kind]}_{arch}{_suffix(flags)}"
            images.append(_Image(name, position + header, length, unpacked, flags, arch, (major, minor)))
        position += header + payload
    return images


def _release_of_ptx(major: int, minor: int) -> tuple[int, int]:
    """Return the CUDA release that introduced a PTX version: 11.x has 7.x, 12.x has 8.x, and so on."""
    if major < 7:
        return 0, 0
    if major == 8 and minor > 5:
        minor += 1  # CUDA 12.6 kept PTX 8.5
    return major + 4, minor


def _suffix(flags: int) -> str:
    if flags & _SUFFIX_A:
        return "a"
    return "f" if flags & _SUFFIX_F else ""


def _unpack(data: Buffer, image: _Image, most: int) -> bytes | None:
    """Return the first `most` bytes of an image. None stands for LZ4 data that is longer than that, or corrupt."""
    code = data[image.start : image.start + min(image.length, 2 * most)]
    if image.flags & _ZSTD:
        return _unzstd(code, most)
    if image.flags & _LZ4:
        import lz4.block

        try:
            return bytes(lz4.block.decompress(code, uncompressed_size=most))
        except (lz4.block.LZ4BlockError, ValueError):
            return None
    return code


def _has_kernel(data: Buffer, image: _Image) -> bool:
    code = _unpack(data, image, _SMALL)
    if code is None:
        return True  # nothing shows that it is empty, and only the driver can say that it is broken
    kernel_marker = b".text." if image.name.startswith("sm_") else b".entry"
    return kernel_marker in code


def read_bundle(data: Buffer, start: int, limit: int) -> Fatbin:
    """Return the HIP offload bundle that starts at an offset and ends before `limit`."""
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
        if size and (found := _BUNDLE_TARGET.search(head[position - length : position][:200])):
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
