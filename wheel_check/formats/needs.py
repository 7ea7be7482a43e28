"""Works out who supplies the libraries that a wheel needs and does not have."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from wheel_check.formats.libraries import family_of, is_renamed, stem
from wheel_check.formats.loader import Linkage, Unresolved, follow
from wheel_check.formats.platforms import linux_platforms, native_binaries
from wheel_check.formats.wheel import Wheel, installed_path

_PROVIDERS = {
    "torch": r"torch",
    "openmp": r"torch|intel-openmp",
    "cuda": r"torch|nvidia-.*|cuda-.*|cupy.*|tensorrt.*|jax|jax-cuda.*",
    "rocm": r"torch|rocm.*|hip-.*",
}
_TOO_COMMON = {"lib", "libs", "python", "core", "data", "base", "runtime", "bin", "tools", "utils", "torch"}


class Needs:
    """The libraries that a wheel needs and does not find inside itself or on its platform.

    `provided` names the packages that users have, although the wheel does not require them.
    """

    def __init__(self, wheel: Wheel, provided: Iterable[str], excluded: Sequence[str]) -> None:
        self.binaries = native_binaries(wheel)
        platform = linux_platforms(wheel)[0]
        self.linkage: Linkage = follow(self.binaries, inherit_runpath=platform.family == "musllinux")
        self.unmet = [need for need in self.linkage.unresolved if not platform.provides(need.library)]
        self._dependencies = {*wheel.metadata.required, *wheel.metadata.optional, *map(canonicalize_name, provided)}
        self._dependencies.discard(canonicalize_name(wheel.metadata.name))
        self._installed = set(map(installed_path, wheel.names))
        self._excluded = excluded
        self.links_torch = any(family_of(need.library) == "torch" for need in self.unmet)
        self.shipped = {name.rpartition("/")[2]: name for name in self.binaries}
        self.shipped |= {elf.soname: name for name, elf in self.binaries.items() if elf.soname not in self.shipped}

    def supplier(self, need: Unresolved) -> str:
        """Return who is known to supply the library, or "" if nobody is."""
        family = "" if is_renamed(need.library) else family_of(need.library)  # no package has a renamed copy
        if family == "driver":
            return "the GPU driver"
        if any(fnmatchcase(need.library, pattern) for pattern in self._excluded):
            return "repair.exclude"
        known = (name for name in self._dependencies if re.fullmatch(_PROVIDERS.get(family, ""), name))
        return min(known, key=lambda name: (name != "torch", name), default="")

    def likely_supplier(self, need: Unresolved) -> str:
        """Return a dependency that is named like the library, or like a folder on its search path, or ""."""
        foreign = [folder for folder in need.searched if f"{folder}/__init__.py" not in self._installed]
        clues = _words([stem(need.library), *(folder.partition("/")[0] for folder in foreign)]) - _TOO_COMMON
        return min((name for name in self._dependencies if clues & _words([name])), default="")


def _words(names: Iterable[str]) -> set[str]:
    words = {word for name in names for word in re.split(r"[-_.]", name.lower())}
    without_affixes = {re.sub(r"^(lib|py)|\d+$", "", word) for word in words}
    return {word for word in words | without_affixes if len(word) > 2}
