"""Small edits to single binaries."""

import mmap
import re
from collections.abc import Sequence
from pathlib import Path

from wheel_check.formats.elf import Elf
from wheel_check.util import process
from wheel_check.util.errors import Error
from wheel_check.util.text import join_truncated

_FILES_IN_A_COMMAND = 500
_NVCC_PROCESS = re.compile(rb"(?<=tmpxft_)[0-9a-f]{8}(?=_[0-9a-f]{8})")


def set_search_path(files: Sequence[Path], entries: list[str], *, is_runpath: bool, log: Path) -> None:
    """Set the RUNPATH or RPATH of these binaries, or remove it if there are no entries."""
    options = [] if is_runpath else ["--force-rpath"]
    options += ["--set-rpath", ":".join(entries)] if entries else ["--remove-rpath"]
    run_patchelf(options, files, log)


def run_patchelf(options: list[str], files: Sequence[Path], log: Path) -> None:
    """Make the same change in each of these binaries."""
    for start in range(0, len(files), _FILES_IN_A_COMMAND):
        some = files[start : start + _FILES_IN_A_COMMAND]
        result = process.run([process.tool("patchelf"), *options, *some], log, variables=process.tool_env())
        if result.status:
            raise Error(f"patchelf cannot change {join_truncated(file.name for file in some)}:\n{result.tail}")


def blank_nvcc_names(file: Path, elf: Elf) -> bool:
    """Replace nvcc's process id with zeros in a binary, and return whether it had any.

    nvcc names its temporary files after its process id, and the symbol table keeps those names. Only sections that
    are never loaded are changed. Unlike `strip`, this keeps the debug information.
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
