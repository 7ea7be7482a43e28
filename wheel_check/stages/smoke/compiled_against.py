"""Works out which of its dependencies a wheel's binaries were compiled against."""

import mmap
import posixpath
from collections.abc import Iterable
from pathlib import Path

from wheel_check.formats.libraries import family_of
from wheel_check.formats.platforms import native_binaries
from wheel_check.formats.torch_abi import unstable_symbol
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.installed_files import InstalledPackage

_NUMPY_C_API = b"_ARRAY_API"  # the attribute that import_array() reads
_CYTHON_C_API = b"__pyx_capi__"


def compiled_against(wheel: Wheel, site_packages: Path, dependencies: Iterable[InstalledPackage]) -> list[str]:
    """Return the names of the dependencies whose other versions may or may not suit the wheel's binaries.

    torch counts only with its stable ABI. With the unstable one no other minor release works, as the audit says.
    """
    binaries = native_binaries(wheel)
    shipped = {posixpath.basename(name) for name in binaries}
    needed = {library for elf in binaries.values() for library in elf.needed} - shipped
    extensions = [site_packages / installed_path(name) for name in wheel.extensions]
    names = []
    for package in dependencies:
        if package.name == "torch":
            imports = (symbol for elf in binaries.values() for symbol in elf.imports)
            uses_torch = "torch" in map(family_of, needed) or any(name.startswith("aoti_torch_") for name in imports)
            is_used = uses_torch and not any(map(unstable_symbol, binaries.values()))
        elif package.name == "numpy":
            is_used = any(_has_all(file, [_NUMPY_C_API]) for file in extensions)
        else:
            is_used = _links_to(package, needed) or _cimports(package, extensions)
        if is_used:
            names.append(package.name)
    return sorted(names)


def _links_to(package: InstalledPackage, needed: set[str]) -> bool:
    """Return whether the package ships a needed library. GPU toolkits are left out, since each version is gigabytes."""
    libraries = needed.intersection(map(posixpath.basename, package.hashes))
    return any(family_of(library) not in ("cuda", "rocm") for library in libraries)


def _cimports(package: InstalledPackage, extensions: list[Path]) -> bool:
    """Return whether a Cython module takes C functions from one of the package's modules, such as cython_blas."""
    declared = {path.removesuffix(".pxd") for path in package.hashes if path.endswith(".pxd")}
    compiled = {path.partition(".")[0] for path in package.hashes if path.endswith(".so")}
    modules = [f"\0{module.replace('/', '.')}\0".encode() for module in declared & compiled]
    return any(_has_all(file, [_CYTHON_C_API, module]) for file in extensions for module in modules)


def _has_all(file: Path, words: list[bytes]) -> bool:
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return all(data.find(word) >= 0 for word in words)
