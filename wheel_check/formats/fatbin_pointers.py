"""Follows the pointers through which a binary hands its fatbins to the CUDA or HIP runtime.

Tools find device code by its section, but the runtime finds it only through these pointers. A tool that moves the
section and does not update them leaves a binary that looks sound, and fails when its first kernel is launched.
"""

import struct

from wheel_check.formats.device_code import Fatbin, read_bundle, read_fatbin
from wheel_check.formats.elf_tables import Section, Tables
from wheel_check.util.errors import FormatError

# The section of the registration records -> a record's magic number, and the reader for what it points at
_RECORDS = {".nvFatBinSegment": (0x466243B1, read_fatbin), ".hipFatBinSegment": (0x48495046, read_bundle)}
_WORDS = struct.Struct("<Q")
_POINTER_AT = 8  # after the magic number and a version


def check_pointers(tables: Tables, fatbins: list[Fatbin]) -> None:
    """Raise an error if a registration record does not point at a fatbin. `fatbins` are known to be sound."""
    if tables.bits != 64 or not tables.is_little_endian:
        return  # neither runtime exists there
    known = {fatbin.offset for fatbin in fatbins}
    for section in tables.sections:
        if section.name not in _RECORDS:
            continue
        magic, read_one = _RECORDS[section.name]
        for address in _pointers(tables, section, magic):
            try:
                offset = tables.offset_of(address, "device code")
                if offset not in known:  # separate compilation also registers fatbins in another section
                    read_one(tables.data, offset, len(tables.data))
            except (FormatError, struct.error, OverflowError):
                raise FormatError(f"a record in {section.name} points at {address:#x}, where no fatbin is") from None


def _pointers(tables: Tables, section: Section, magic: int) -> list[int]:
    """Return the address that each record holds once the loader has applied the relocations."""
    start = tables.offset_of(section.address, section.name)
    words = [word for (word,) in _WORDS.iter_unpack(tables.data[start : start + section.size // 8 * 8])]
    relocated = tables.relocated_words(range(section.address, section.address + section.size))
    pointers = []
    for index, word in enumerate(words[:-1]):
        if word & 0xFFFFFFFF == magic:
            pointer = relocated.get(section.address + 8 * index + _POINTER_AT, words[index + 1])
            if pointer is not None:
                pointers.append(pointer)
    return pointers
