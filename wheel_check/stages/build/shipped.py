"""Tells whether a file that the build made, or the code in it, is in a wheel."""

import mmap
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheel_check.formats.elf import MAGIC, read_elf_file
from wheel_check.formats.elf_tables import Section, Tables
from wheel_check.formats.repack import extract
from wheel_check.formats.wheel import Wheel
from wheel_check.formats.zip import Archive
from wheel_check.util.errors import FormatError

_SAMPLE_SIZE = 16  # bytes of machine code
_MOST_SAMPLES = 24
_LEAST_FOUND = 3


class ShippedFiles:
    """The members of the built wheels, and the libraries from the build that will be grafted into them.

    Members are unpacked into `scratch` only when they have to be compared.
    """

    def __init__(self, wheels: Sequence[Wheel], to_graft: Sequence[Path], scratch: Path) -> None:
        self._scratch = scratch
        self._wheel_of = {name: wheel for wheel in wheels for name in wheel.names}
        self._files = {name: file for wheel in wheels for name, file in wheel.unpacked.items()}
        self._files |= {file.name: file for file in to_graft}
        self.binaries = {name: elf for wheel in wheels for name, elf in wheel.binaries.items()}
        self.binaries |= {file.name: elf for file in to_graft if (elf := read_elf_file(file))}
        self._by_file_name = {name.rpartition("/")[2]: name for name in (*self._wheel_of, *self._files)}

    def copy_of(self, output: Path) -> str:
        """Return the name of the shipped file that is a copy of `output`, or "" if there is none.

        Binaries are compared by their code, which stays the same if they are renamed, stripped or given an RPATH.
        """
        elf = read_elf_file(output) if output.is_file() else None
        if elf and (sections := _code_sections(elf.sections)):
            sizes = [section.size for section in sections]
            for name, shipped in self.binaries.items():
                has_same_sizes = [section.size for section in _code_sections(shipped.sections)] == sizes
                if has_same_sizes and _code(self._unpacked(name)) == _code(output):
                    return name
            return ""
        if output.name in self._by_file_name:
            return self._by_file_name[output.name]
        if ".so" in output.suffixes:  # it was moved, and may have got an ABI tag, or lost a version or its "lib"
            stem = output.name.partition(".")[0]
            for start in (f"{stem}.", f"{stem.removeprefix('lib')}."):
                if same := [name for name in self.binaries if Path(name).name.startswith(start)]:
                    return same[0]
        return ""

    def with_code_of(self, object_file: Path) -> str:
        """Return the name of a shipped binary that has this object file's code in it, or "" if there is none."""
        code = _code(object_file)
        step = max(_SAMPLE_SIZE, len(code) // _MOST_SAMPLES)
        pieces = (code[start : start + _SAMPLE_SIZE] for start in range(0, len(code) - _SAMPLE_SIZE + 1, step))
        samples = {piece for piece in pieces if len(set(piece)) > _SAMPLE_SIZE // 2}  # not padding
        needed = max(_LEAST_FOUND, len(samples) // 2)  # the linker changes the samples that hold an address
        if len(samples) >= needed:
            for name in self.binaries:
                with self.content(name) as data:
                    if sum(data.find(sample) >= 0 for sample in samples) >= needed:
                        return name
        return ""

    @contextmanager
    def content(self, name: str) -> Iterator[mmap.mmap]:
        """Return the bytes of a shipped binary."""
        with self._unpacked(name).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data

    def _unpacked(self, name: str) -> Path:
        if name not in self._files:
            with Archive(self._wheel_of[name].path) as archive:
                member = next(member for member in archive.members if member.name == name)
                self._files[name] = extract(archive, member, self._scratch / f"shipped-{len(self._files)}")
        return self._files[name]


def _code_sections(sections: list[Section]) -> list[Section]:
    names = (".text", ".nv_fatbin", ".hip_fatbin")
    return [section for section in sections if section.name.startswith(names) and section.size]


def _code(path: Path) -> bytes:
    """Return the machine code of a binary or an object file, and nothing if it is neither."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            sections = _code_sections(Tables(data).sections) if data[:4] == MAGIC else []
            return b"".join(data[section.offset : section.offset + section.size] for section in sections)
    except (OSError, ValueError, OverflowError, struct.error, FormatError):
        return b""
