"""Tells what a file is from its first bytes, and what its name says that it should be."""

import re
from enum import Enum

_OTHER_SYSTEMS = (b"MZ\x90\x00", b"MZx\x00", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0\2")
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
_TAGGED_EXTENSION = re.compile(r"\.(abi3\.so|cpython-\w+-\w+-linux-\w+\.so|cp\d+-win\w+\.pyd)$")


class FileKind(Enum):
    """What a file that is not an ELF file holds. The value describes it in messages."""

    EMPTY = "empty"
    LFS_POINTER = "a Git LFS pointer"
    OTHER_SYSTEM = "a binary for Windows or macOS"
    OTHER = "not an ELF file"


def kind_of(start: bytes) -> FileKind:
    """Return the kind of a file that starts with these bytes, and is not an ELF file."""
    if not start:
        return FileKind.EMPTY
    if start.startswith(b"version https://git-lfs"):
        return FileKind.LFS_POINTER
    if start.startswith(_OTHER_SYSTEMS):
        return FileKind.OTHER_SYSTEM
    return FileKind.OTHER


def is_library_name(name: str) -> bool:
    """Return whether a name ends like that of a shared library: in .so, .so.1 or .so.1.2."""
    return _LIBRARY_NAME.search(name) is not None


def is_extension_name(name: str) -> bool:
    """Return whether a name has the tag of a Python extension module, such as .abi3.so."""
    return _TAGGED_EXTENSION.search(name) is not None
