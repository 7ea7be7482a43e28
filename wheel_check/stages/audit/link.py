"""Checks that every needed library will be there on a user's machine."""

import re
from collections.abc import Iterator

from wheel_check.config.schema import Config
from wheel_check.formats.elf import Elf
from wheel_check.formats.libraries import family_of, stem
from wheel_check.formats.loader import is_relative
from wheel_check.formats.needs import Needs
from wheel_check.formats.platforms import linux_platforms
from wheel_check.formats.wheel import Wheel
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.common import binary_rules
from wheel_check.util.text import join_truncated

UNREACHABLE = Rule(
    "link-unreachable-library",
    "error",
    "A needed library is in the wheel, but no RPATH or RUNPATH leads to it. RUNPATH is not inherited.",
    "Link with -Wl,-rpath,'$ORIGIN/...' to its folder.",
)
LOAD_ORDER = Rule(
    "link-load-order",
    "warning",
    "A needed library is in the wheel and out of reach, but other code in the wheel loads it. "
    "That works only in the right order, which the smoke stage tries.",
    "Add an $ORIGIN entry to the RPATH, so that the order does not matter.",
)
EXTERNAL = Rule(
    "link-external",
    "note",
    "These libraries are expected from a dependency, the GPU driver or `repair.exclude`.",
    "The smoke stage confirms where they come from.",
)
PRESUMED = Rule(
    "link-presumed",
    "warning",
    "Only a dependency's name suggests that it supplies a needed library.",
    "The smoke stage checks this. If it does, list the library in `repair.exclude`.",
)
BUILD_PATH = Rule(
    "link-build-path",
    "warning",
    "An RPATH names a folder of the build machine, or the working folder. Whoever can create that folder "
    "on a user's machine can have their code loaded.",
    "Keep only $ORIGIN entries. In CMake, set INSTALL_RPATH and leave INSTALL_RPATH_USE_LINK_PATH off.",
)
BUNDLED = Rule(
    "link-bundled-runtime",
    "error",
    "The wheel ships a GPU driver library, libtorch or libpython. A copy of the driver does not match the "
    "user's kernel module, and a second torch or Python in one process crashes.",
    "Leave it out, and repair with wheel-check, which does not graft these.",
)
LIBPYTHON = Rule(
    "link-libpython",
    "error",
    "A library needs libpython, which many Pythons do not have as a shared library.",
    "Do not link extension modules to libpython; in CMake use Development.Module.",
)

_SYSTEM_FOLDER = re.compile(r"/(usr/(local/)?)?lib(32|64)?(/[\w-]+-linux-\w+)?/?")


def check(wheel: Wheel, config: Config) -> Iterator[Finding]:
    """Check that something supplies each needed library, and that no search path or bundled library does harm."""
    if not linux_platforms(wheel) or not wheel.binaries:
        return
    needs = Needs(wheel, config.environment.provided_names, config.repair.exclude)
    external: dict[str, set[str]] = {}
    loaded = {*needs.linkage.reached, *wheel.extensions}
    for need in needs.unmet:
        library, holder = need.library, needs.shipped.get(need.library.rpartition("/")[2])
        if holder and "/" not in library:
            is_plugin = need.member not in loaded and "dlopen" in needs.binaries[holder].imports
            is_loaded_otherwise = is_plugin or holder in loaded or stem(library) in wheel.named_in_loaders
            rule = LOAD_ORDER if is_loaded_otherwise else UNREACHABLE
            yield rule.at(need.member, f"it needs {library}, and its search path does not lead to {holder}")
        elif family_of(library) == "python":
            yield LIBPYTHON.at(need.member, f"it needs {library}")
        elif supplier := needs.supplier(need):
            external.setdefault(supplier, set()).add(library)
        elif likely := needs.likely_supplier(need):
            yield PRESUMED.at(need.member, f"it needs {library}, which the dependency {likely} may supply")
        else:
            yield binary_rules.missing_library(need)
    for supplier, libraries in external.items():
        yield EXTERNAL.at(wheel.path.name, f"expected from {supplier}: {join_truncated(sorted(libraries), 8)}")
    for name, elf in needs.binaries.items():
        yield from _build_paths(name, elf)
        if _is_bundled_runtime(name, elf):
            yield BUNDLED.at(name, f"it is a copy of {stem(elf.soname or name)}")


def _build_paths(name: str, elf: Elf) -> Iterator[Finding]:
    if elf.search_path == [""]:  # the loader ignores a search path that is empty as a whole
        return
    paths = [
        entry
        for entry in dict.fromkeys(elf.search_path)
        if not is_relative(entry) and not _SYSTEM_FOLDER.fullmatch(entry)
    ]
    if paths:
        yield BUILD_PATH.at(name, f"its search path has {join_truncated(entry or 'an empty entry' for entry in paths)}")


def _is_bundled_runtime(name: str, elf: Elf) -> bool:
    """Return whether the binary is a copy of the GPU driver, libtorch or libpython."""
    family = family_of(name) or family_of(elf.soname)
    if family not in ("driver", "torch", "python") or not elf.is_library:
        return False
    is_torch_itself = family == "torch" and name.startswith("torch/")
    is_another_libshm = stem(name) == "libshm" and "torch" not in map(family_of, elf.needed)
    is_portable = stem(name).startswith(("libdrm", "libze_"))  # not tied to the kernel module's version
    return not (is_torch_itself or is_another_libshm or is_portable)
