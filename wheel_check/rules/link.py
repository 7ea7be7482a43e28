"""Whether every needed library will be there on a user's machine."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from wheel_check.config import Config
from wheel_check.findings import Finding, Rule
from wheel_check.formats.elf import Elf
from wheel_check.formats.libraries import family_of, is_renamed, stem
from wheel_check.formats.loader import Linkage, Unresolved, follow, is_relative
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.rules.elf import linux_platforms, native_binaries
from wheel_check.text import some

MISSING = Rule(
    "link-missing-library",
    "error",
    "A needed library is not in the wheel, not on the platform's list, and not supplied by a dependency or "
    "the GPU driver. That it exists on the build machine does not help users.",
    "Let the repair stage graft it, or depend on the package that ships it.",
)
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
    "The smoke stage settles it. If it does, list the library in `repair.exclude`.",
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

_PROVIDERS = {
    "torch": r"torch",
    "openmp": r"torch|intel-openmp",
    "cuda": r"torch|nvidia-.*|cuda-.*|cupy.*|tensorrt.*|jax|jax-cuda.*",
    "rocm": r"torch|rocm.*|hip-.*",
}
_SYSTEM_FOLDER = re.compile(r"/(usr/)?lib(32|64)?(/[\w-]+-linux-\w+)?/?")
_TOO_COMMON = {"lib", "libs", "python", "core", "data", "base", "runtime", "bin", "tools", "utils", "torch"}


class Needs:
    """Sorts out the libraries that a wheel needs and cannot reach inside itself."""

    def __init__(self, wheel: Wheel, config: Config) -> None:
        from packaging.utils import canonicalize_name

        self.binaries = native_binaries(wheel)
        platform = linux_platforms(wheel)[0]
        self.linkage: Linkage = follow(self.binaries, inherit_runpath=platform.family == "musllinux")
        self.unmet = [need for need in self.linkage.unresolved if not platform.provides(need.library)]
        hosted = map(canonicalize_name, config.environment.host_packages)
        self._dependencies = {*wheel.metadata.required, *wheel.metadata.optional, *hosted}
        self._dependencies.discard(canonicalize_name(wheel.metadata.name))
        self._installed = set(map(installed_path, wheel.names))
        self._excluded = config.repair.exclude
        self.links_torch = any(family_of(need.library) == "torch" for need in self.unmet)
        self.shipped = {name.rpartition("/")[2]: name for name in self.binaries}
        self.shipped |= {elf.soname: name for name, elf in self.binaries.items() if elf.soname not in self.shipped}

    def supplier(self, need: Unresolved) -> str:
        """Who is known to bring the library; empty if nobody is."""
        family = "" if is_renamed(need.library) else family_of(need.library)
        if family == "driver":
            return "the GPU driver"
        if any(fnmatchcase(need.library, pattern) for pattern in self._excluded):
            return "repair.exclude"
        known = (name for name in self._dependencies if re.fullmatch(_PROVIDERS.get(family, ""), name))
        return min(known, key=lambda name: (name != "torch", name), default="")

    def likely_supplier(self, need: Unresolved) -> str:
        """A dependency that is named like the library, as tbb is, or like a folder on its search path."""
        foreign = [folder for folder in need.searched if f"{folder}/__init__.py" not in self._installed]
        clues = _words([stem(need.library), *(folder.partition("/")[0] for folder in foreign)]) - _TOO_COMMON
        return min((name for name in self._dependencies if clues & _words([name])), default="")


def _words(names: Iterable[str]) -> set[str]:
    words = {word for name in names for word in re.split(r"[-_.]", name.lower())}
    return {word for word in words | {re.sub(r"^(lib|py)|\d+$", "", word) for word in words} if len(word) > 2}


def check(wheel: Wheel, config: Config) -> Iterator[Finding]:
    if not linux_platforms(wheel) or not wheel.binaries:
        return
    needs = Needs(wheel, config)
    external: dict[str, set[str]] = {}
    reached = needs.linkage.reached
    for need in needs.unmet:
        library, holder = need.library, needs.shipped.get(need.library.rpartition("/")[2])
        if holder and "/" not in library:
            is_plugin = need.member not in {*reached, *wheel.extensions} and "dlopen" in needs.binaries[holder].imports
            is_loaded_otherwise = (
                is_plugin or holder in {*reached, *wheel.extensions} or stem(library) in wheel.named_in_loaders
            )
            rule = LOAD_ORDER if is_loaded_otherwise else UNREACHABLE
            yield rule.at(need.member, f"it needs {library}, and its search path does not lead to {holder}")
        elif family_of(library) == "python":
            yield LIBPYTHON.at(need.member, f"it needs {library}")
        elif supplier := needs.supplier(need):
            external.setdefault(supplier, set()).add(library)
        elif likely := needs.likely_supplier(need):
            yield PRESUMED.at(need.member, f"it needs {library}, which the dependency {likely} may supply")
        else:
            yield missing(need)
    for supplier, libraries in external.items():
        yield EXTERNAL.at(wheel.path.name, f"expected from {supplier}: {some(sorted(libraries), 8)}")
    for name, elf in needs.binaries.items():
        yield from _one_binary(wheel, name, elf)


def missing(need: Unresolved) -> Finding:
    is_framework = family_of(need.library) in ("torch", "cuda", "rocm")
    hint = "Add torch, or the package with this GPU runtime, to the dependencies." if is_framework else ""
    return MISSING.at(need.member, f"it needs {need.library}, which nothing supplies", hint=hint)


def _one_binary(wheel: Wheel, name: str, elf: Elf) -> Iterator[Finding]:
    paths = [entry for entry in elf.search_path if not is_relative(entry) and not _SYSTEM_FOLDER.fullmatch(entry)]
    if paths and elf.search_path != [""]:
        yield BUILD_PATH.at(name, f"its search path has {some(entry or 'an empty entry' for entry in paths)}")
    family = family_of(name) or family_of(elf.soname)
    is_namesake = stem(name) == "libshm" and "torch" not in map(family_of, elf.needed)
    is_torch_itself = family == "torch" and name.startswith("torch/")
    is_portable = stem(name).startswith(("libdrm", "libze_"))  # not tied to the kernel module's version
    if (
        family in ("driver", "torch", "python")
        and elf.is_library
        and not (is_torch_itself or is_namesake or is_portable)
    ):
        yield BUNDLED.at(name, f"it is a copy of {stem(elf.soname or name)}")
