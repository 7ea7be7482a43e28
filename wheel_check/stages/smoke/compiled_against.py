"""Works out which of its dependencies a wheel's binaries were compiled against."""

import mmap
import posixpath
from collections.abc import Iterable
from pathlib import Path

from wheel_check.formats.elf import Elf
from wheel_check.formats.libraries import family_of
from wheel_check.formats.platforms import native_binaries
from wheel_check.formats.torch_abi import unstable_symbol
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.installed_files import InstalledPackage

_CYTHON_C_API = b"__pyx_capi__"
_CYTHON_TYPE_CHECK = b"size changed, may indicate binary incompatibility"  # Cython compares the types that it imports
_USES_OF_NUMPY = ([b"_ARRAY_API"], [_CYTHON_TYPE_CHECK, b"numpy\0"])  # import_array() reads the first


def compiled_against(wheel: Wheel, site_packages: Path, dependencies: Iterable[InstalledPackage]) -> list[str]:
    """Return the names of the dependencies whose other versions may or may not suit the wheel's binaries.

    torch counts only with its stable ABI. With the unstable one no other minor release works, as the audit says.
    """
    binaries = native_binaries(wheel)
    shipped = {posixpath.basename(name) for name in binaries}
    needed = {library for elf in binaries.values() for library in elf.needed} - shipped
    # A library that calls Python may do that for an extension module.
    for_python = [name for name, elf in binaries.items() if name in wheel.extensions or _calls_python(elf)]
    extensions = [site_packages / installed_path(name) for name in for_python]
    names = []
    for package in dependencies:
        if package.name == "torch":
            imports = (symbol for elf in binaries.values() for symbol in elf.imports)
            uses_torch = "torch" in map(family_of, needed) or any(name.startswith("aoti_torch_") for name in imports)
            is_used = uses_torch and not any(map(unstable_symbol, binaries.values()))
        elif package.name == "numpy":
            is_used = any(_has_all(file, words) for file in extensions for words in _USES_OF_NUMPY)
        else:
            is_used = _links_to(package, needed) or _cimports(package, extensions)
        if is_used:
            names.append(package.name)
    return sorted(names)


def _calls_python(elf: Elf) -> bool:
    return any(symbol.startswith("PyImport_") for symbol in elf.imports)


def _links_to(package: InstalledPackage, needed: set[str]) -> bool:
    """Return whether the package ships a needed library. GPU toolkits are left out, since each version is gigabytes."""
    libraries = needed.intersection(map(posixpath.basename, package.hashes))
    return any(family_of(library) not in ("cuda", "rocm") for library in libraries)


def _cimports(package: InstalledPackage, extensions: list[Path]) -> bool:
    """Return whether a Cython module takes C functions or types from a module of the package, such as cython_blas."""
    declared = {path.removesuffix(".pxd") for path in package.hashes if path.endswith(".pxd")}
    compiled = {path.partition(".")[0] for path in package.hashes if path.endswith(".so")}
    modules = [f"\0{module.replace('/', '.')}\0".encode() for module in declared & compiled]
    uses = [[marker, module] for module in modules for marker in (_CYTHON_C_API, _CYTHON_TYPE_CHECK)]
    return any(_has_all(file, words) for file in extensions for words in uses)


def _has_all(file: Path, words: list[bytes]) -> bool:
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return all(data.find(word) >= 0 for word in words)
