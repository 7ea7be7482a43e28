"""Small edits to single binaries."""

import mmap
import re
from pathlib import Path

from wheel_check.formats.elf import Elf
from wheel_check.util import process
from wheel_check.util.errors import Error

_NVCC_PROCESS = re.compile(rb"(?<=tmpxft_)[0-9a-f]{8}(?=_[0-9a-f]{8})")


def set_search_path(file: Path, entries: list[str], *, is_runpath: bool, log: Path) -> None:
    change = ["--set-rpath", ":".join(entries)] if entries else ["--remove-rpath"]
    command: process.Command = [process.tool("patchelf"), *([] if is_runpath else ["--force-rpath"]), *change, file]
    result = process.run(command, log, variables=process.tool_env())
    if result.status:
        raise Error(f"patchelf cannot set the search path of {file.name}:\n{result.tail}")


def blank_nvcc_names(file: Path, elf: Elf) -> bool:
    """nvcc names its temporary files after its process id, and the symbol table keeps those names.

    Zeroing the digits in sections that are never loaded keeps the debug information, unlike `strip`.
    """
    changed = False
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as data:
        for section in elf.sections:
            if section.name in (".strtab", ".debug_str", ".debug_line_str", ".debug_line") and not section.is_mapped:
                spans = [
                    found.span()
                    for found in _NVCC_PROCESS.finditer(data, section.offset, section.offset + section.size)
                ]
                for start, end in spans:
                    data[start:end] = b"00000000"
                    changed = True
    return changed
