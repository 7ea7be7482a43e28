"""The facts about an ELF file that decide whether it loads, and on which systems."""

import mmap
import re
import struct
from pathlib import Path

import msgspec

from wheel_check.formats.archs import Vendor
from wheel_check.formats.device_code import Fatbin, cuda_major_of, read_bundles, read_fatbins, target_of_code_object
from wheel_check.formats.elf_tables import PAGE, Buffer, Section, SegmentKind, Tables, Tag, string_at
from wheel_check.formats.fatbin_pointers import check_pointers
from wheel_check.util.errors import FormatError

MAGIC = b"\x7fELF"
_ET_EXEC, _ET_DYN = 2, 3
_PF_X, _PF_W = 1, 2
_STB_LOCAL, _STB_GLOBAL = 0, 1
_DF_1_PIE = 0x08000000
_ISA_NEEDED = struct.pack("<2I", 0xC0008002, 4)  # GNU_PROPERTY_X86_ISA_1_NEEDED, and the size of its value
# Functions that only the core of libstdc++ defines. Templates and libstdc++_nonshared.a do not bring them in.
_LIBSTDCXX_CORE = ("_ZN9__gnu_cxx27__verbose_terminate_handlerEv", "_ZNSt6locale7classicEv", "_ZSt17__throw_bad_allocv")
_ALWAYS_LISTED = (b"Py", b"_Py", *(symbol.encode() for symbol in _LIBSTDCXX_CORE))
_CUDA_RUNTIME = re.compile(r"libcudart\b.*\.so\.(\d{1,3})")
_DEVICE_CODE_READERS = {".nv_fatbin": read_fatbins, ".hip_fatbin": read_bundles}
# (e_machine, bits, is little-endian) -> the name in platform tags
_CPUS = {
    (3, 32, True): "i686",
    (62, 64, True): "x86_64",
    (40, 32, True): "armv7l",
    (183, 64, True): "aarch64",
    (21, 64, True): "ppc64le",
    (21, 64, False): "ppc64",
    (22, 64, False): "s390x",
    (243, 64, True): "riscv64",
    (258, 64, True): "loongarch64",
}
_GPUS: dict[int, Vendor] = {190: "cuda", 224: "rocm"}
CPU_NAMES = frozenset(_CPUS.values())


class Elf(msgspec.Struct):
    """The facts about one ELF file."""

    cpu: str = ""  # as in platform tags; "cuda" or "rocm" for a file of device code
    gpu: str = ""  # of a file of device code, such as sm_90a, if it shows
    is_loadable: bool = False  # a program or a shared library, as opposed to an object file
    is_program: bool = False  # the loader refuses to open it as a library
    interpreter: str = ""
    is_dynamic: bool = False
    soname: str = ""
    needed: list[str] = []
    rpath: list[str] = []
    runpath: list[str] | None = None
    versions: dict[str, list[str]] = {}  # library -> the symbol versions needed from it
    imports: list[str] = []
    exports: list[str] = []  # only Python's and libstdc++'s, unless every one was asked for
    executable_stack: str = ""  # the evidence for it
    cpu_level: int = 0  # the x86-64 level that its notes demand
    largest_page: int = 0  # the largest page size that its segments are aligned for
    has_unwritable_dynamic: bool = False  # the loader writes to its dynamic section, which is read-only
    damage: list[str] = []
    sections: list[Section] = []
    fatbins: list[Fatbin] = []
    cuda_major: int = 0  # the major version of its CUDA runtime; 0 if unknown
    device_damage: str = ""

    @property
    def is_library(self) -> bool:
        """Whether the file can be loaded into another program."""
        return self.is_dynamic and (not self.interpreter or bool(self.soname))

    @property
    def search_path(self) -> list[str]:
        """The RUNPATH, or the RPATH if there is no RUNPATH."""
        return self.rpath if self.runpath is None else self.runpath

    @property
    def debug_bytes(self) -> int:
        """The size of the debug information."""
        return sum(s.size for s in self.sections if s.name.startswith((".debug_", ".zdebug_")))

    @property
    def libstdcxx_exports(self) -> list[str]:
        """The exported symbols which show that the file contains a copy of libstdc++."""
        return [symbol for symbol in _LIBSTDCXX_CORE if symbol in self.exports]

    def kernels(self, vendor: Vendor) -> list[Fatbin]:
        """Return this vendor's fatbins that have kernels. Linking with nvcc adds one that has none."""
        return [fatbin for fatbin in self.fatbins if fatbin.vendor == vendor and fatbin.has_kernels]


def images_of(*binaries: Elf) -> set[str]:
    """Return the names of the images that hold these binaries' kernels, such as sm_90a or gfx942."""
    return {image for elf in binaries for fatbin in elf.fatbins if fatbin.has_kernels for image in fatbin.images}


def read_elf(data: Buffer, *, every_export: bool = False) -> Elf:
    """Return the facts about an ELF file. This never raises: what cannot be read is listed in `damage`."""
    elf = Elf()
    try:
        tables = Tables(data)
        _read_host_code(tables, elf, every_export)
    except FormatError as error:
        elf.damage.append(str(error))
    except (struct.error, OverflowError):
        elf.damage.append("it is cut short, or one of its tables lies outside the file")
    try:
        if elf.is_loadable:
            _read_device_code(tables, elf)
    except FormatError as error:
        elf.device_damage = str(error)
    except (struct.error, OverflowError):
        elf.device_damage = "the relocations for its device code lie outside the file"
    return elf


def read_elf_file(path: Path, *, every_export: bool = False) -> Elf | None:
    """Return the facts about a file, or None if it is not an ELF file."""
    with path.open("rb") as file:
        if file.read(4) != MAGIC:
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return read_elf(data, every_export=every_export)


def _read_host_code(tables: Tables, elf: Elf, every_export: bool) -> None:
    """Fill in `elf` step by step, so that it keeps what was read before an error."""
    if tables.machine in _GPUS:
        elf.cpu = _GPUS[tables.machine]
        elf.gpu = target_of_code_object(tables.data, _GPUS[tables.machine])
        return
    elf.cpu = _CPUS.get((tables.machine, tables.bits, tables.is_little_endian), f"machine {tables.machine}")
    if tables.file_type not in (_ET_EXEC, _ET_DYN):
        return
    elf.sections = tables.sections
    # A file of separate debug information keeps the headers, but none of the code.
    if any(section.name == ".text" and not section.has_content for section in elf.sections):
        return
    elf.is_loadable = True
    _check_loads(tables)
    elf.largest_page = _largest_page(tables)
    elf.is_program = tables.file_type == _ET_EXEC or bool(tables.tags.get(Tag.FLAGS_1, 0) & _DF_1_PIE)
    if interpreter := tables.segment(SegmentKind.INTERP):
        elf.interpreter = string_at(tables.data[interpreter.offset : interpreter.offset + 256], 0)
    elf.executable_stack = _executable_stack(tables, elf.cpu)
    if elf.cpu == "x86_64":
        elf.cpu_level = _x86_level(tables)
    if tables.segment(SegmentKind.DYNAMIC):
        _read_dynamic(tables, elf)
        _read_symbols(tables, elf, every_export)
        elf.has_unwritable_dynamic = _has_unwritable_dynamic(tables, elf)


def _read_device_code(tables: Tables, elf: Elf) -> None:
    for section in elf.sections:
        if section.name in _DEVICE_CODE_READERS and section.has_content:
            read_all = _DEVICE_CODE_READERS[section.name]
            elf.fatbins += read_all(tables.data, section.offset, section.offset + section.size)
    elf.cuda_major = _cuda_major(tables.data, elf)
    if not elf.damage:
        check_pointers(tables, elf.fatbins)


def _cuda_major(data: Buffer, elf: Elf) -> int:
    """Return the major version of the CUDA runtime that the file needs. With a static runtime, ask the kernels."""
    for library in elf.needed:
        if found := _CUDA_RUNTIME.match(library):
            return int(found[1])
    if kernels := elf.kernels("cuda"):
        return cuda_major_of(data, min(kernels, key=lambda fatbin: fatbin.size))
    return 0


def _check_loads(tables: Tables) -> None:
    """Raise an error if the loader could not map the file's segments."""
    if not tables.loads:
        raise FormatError("it has no LOAD segment")
    previous_end = 0
    for number, load in enumerate(tables.loads):
        if (load.address - load.offset) % PAGE:
            raise FormatError(
                f"LOAD segment {number} is misaligned: address {load.address:#x}, offset {load.offset:#x}"
            )
        if load.file_size and load.offset + load.file_size > len(tables.data):
            raise FormatError(f"LOAD segment {number} reaches past the end of the file")
        if load.address < previous_end:
            raise FormatError(f"LOAD segment {number} overlaps the one before it")
        previous_end = load.address + load.memory_size


def _largest_page(tables: Tables) -> int:
    """Return the largest power of two that divides each segment's alignment, and its address minus its offset."""
    bits = 1 << 30
    for load in tables.loads:
        bits |= load.alignment | abs(load.address - load.offset)
    return bits & -bits  # the lowest bit that is set


def _has_unwritable_dynamic(tables: Tables, elf: Elf) -> bool:
    """Return whether glibc's loader would crash because it cannot write to the dynamic section.

    It stores a pointer in a program's DT_DEBUG entry. It also adds the load address to the entries of a
    position-independent file, except on RISC-V and where the DYNAMIC segment is itself marked read-only.
    """
    dynamic = tables.segment(SegmentKind.DYNAMIC)
    load = tables.load_at(dynamic.address) if dynamic else None
    if not dynamic or not load or load.flags & _PF_W:
        return False
    if elf.interpreter and Tag.DEBUG in tables.tags:
        return True
    return tables.file_type == _ET_DYN and bool(dynamic.flags & _PF_W) and elf.cpu != "riscv64"


def _executable_stack(tables: Tables, cpu: str) -> str:
    """Return why the file gets an executable stack, or "" if it does not."""
    stack = tables.segment(SegmentKind.GNU_STACK)
    if stack and stack.flags & _PF_X:
        return "its GNU_STACK segment is executable"
    if not stack and cpu in ("x86_64", "i686"):
        return "it has no GNU_STACK segment, which on x86 means an executable stack"
    return ""


def _x86_level(tables: Tables) -> int:
    """Return the x86-64 level that the file's notes demand: 3 for x86-64-v3, and 0 if they do not say."""
    notes = tables.segment(SegmentKind.GNU_PROPERTY)
    if not notes:
        return 0
    levels = tables.data[notes.offset : notes.offset + min(notes.file_size, 256)].partition(_ISA_NEEDED)[2]
    return levels[0].bit_length() if levels else 0


def _read_dynamic(tables: Tables, elf: Elf) -> None:
    tags = tables.tags
    elf.needed = [tables.name(value) for tag, value in tables.dynamic if tag == Tag.NEEDED]
    is_static_pie = elf.is_program and not elf.interpreter
    elf.is_dynamic = not is_static_pie
    if Tag.SONAME in tags:
        elf.soname = tables.name(tags[Tag.SONAME])
    if Tag.RUNPATH in tags:  # the loader then ignores an RPATH
        elf.runpath = tables.name(tags[Tag.RUNPATH]).split(":")
    elif Tag.RPATH in tags:
        elf.rpath = tables.name(tags[Tag.RPATH]).split(":")
    elf.versions = tables.needed_versions()


def _read_symbols(tables: Tables, elf: Elf, every_export: bool) -> None:
    strings = tables.strings
    wanted = b"" if every_export else _ALWAYS_LISTED
    for name, info, section in tables.symbols():
        binding = info >> 4
        if section == 0:
            if binding == _STB_GLOBAL:  # weak symbols may stay undefined
                elf.imports.append(string_at(strings, name))
        elif binding != _STB_LOCAL and strings.startswith(wanted, name):
            elf.exports.append(string_at(strings, name))
