"""Tells what a file is from its first bytes, and what its name says that it should be."""

import re
from enum import Enum

_OTHER_SYSTEMS = (b"MZ\x90\x00", b"MZx\x00", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0\2")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LARGEST_POINTER = 1024  # by the specification of Git LFS
_LIBRARY_NAME = re.compile(r"[^/]\.so(\.\d+)*$")
_TAGGED_EXTENSION = re.compile(r"\.(abi3\.so|cpython-\w+-\w+-linux-\w+\.so|cp\d+-win\w+\.pyd)$")
_LINKER_COMMAND = re.compile(rb"(?m)^\s*(?:INPUT|GROUP)\s*\((.*)")


class FileKind(Enum):
    """What a file that is not an ELF file holds. The value describes it in messages."""

    EMPTY = "empty"
    LFS_POINTER = "a Git LFS pointer"
    OTHER_SYSTEM = "a binary for Windows or macOS"
    STATIC_LIBRARY = "a static library"
    LINKER_SCRIPT = "a linker script, which the loader cannot read"
    LINK_AS_TEXT = "a symbolic link that became a text file"
    WEB_PAGE = "a web page, probably from a failed download"
    OTHER = "not an ELF file"


def kind_of(start: bytes) -> FileKind:
    """Return the kind of a file that starts with these bytes, and is not an ELF file."""
    if not start:
        return FileKind.EMPTY
    if is_lfs_pointer(start):
        return FileKind.LFS_POINTER
    if is_for_other_system(start):
        return FileKind.OTHER_SYSTEM
    if start.startswith(b"!<arch>\n"):
        return FileKind.STATIC_LIBRARY
    if linker_script_inputs(start):
        return FileKind.LINKER_SCRIPT
    if re.fullmatch(rb"[\w./+-]{1,300}\.so[\w.]*\n?", start):
        return FileKind.LINK_AS_TEXT
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return FileKind.WEB_PAGE
    return FileKind.OTHER


def is_lfs_pointer(start: bytes) -> bool:
    """Return whether a file is the pointer that git checks out when Git LFS is not set up."""
    return start.startswith(_LFS_POINTER) and len(start) < _LARGEST_POINTER


def is_for_other_system(start: bytes) -> bool:
    """Return whether a file is a binary for Windows or macOS."""
    return start.startswith(_OTHER_SYSTEMS)


def linker_script_inputs(start: bytes) -> list[str]:
    """Return the file names of the libraries that a linker script, such as INPUT(libfoo.so.1), stands for."""
    commands = b" ".join(_LINKER_COMMAND.findall(start[:4096])).decode(errors="replace")
    words = [word.rpartition("/")[2] for word in re.findall(r"[\w./+-]+", commands) if word != "AS_NEEDED"]
    return [f"lib{word[2:]}.so" if word.startswith("-l") else word for word in words]


def is_library_name(name: str) -> bool:
    """Return whether a name ends like that of a shared library: in .so, .so.1 or .so.1.2."""
    return ".so" in name and _LIBRARY_NAME.search(name) is not None


def is_extension_name(name: str) -> bool:
    """Return whether a name has the tag of a Python extension module, such as .abi3.so."""
    return _TAGGED_EXTENSION.search(name) is not None
