"""Tells whether a binary uses torch's unstable C++ ABI, and which torch requirement such a binary needs."""

import itertools
import re
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from wheel_check.formats.elf import CPU_NAMES, Elf
from wheel_check.formats.policy import numbers

# A name in one of torch's namespaces, at any place in a mangled symbol: the function, an argument or a template.
_TORCH_NAME = re.compile(r"N[rVK]*[RO]?(?:2at|3c10|5torch|6caffe2)(?=[\dL]|[a-z]{2})")
# What torch/csrc/stable and torch/headeronly define. These are part of the stable ABI.
_STABLE_NAME = re.compile(
    r"\d+(?:stable|headeronly|Half|BFloat16|Float[48]_|ScalarType|DeviceType|Layout|MemoryFormat|complex|qu?int|bits"
    r"|HeaderOnly)"
)
_LIBTORCH_PYTHON = re.compile(r"(?:_Z\d+)?THC?P[A-Z][a-z]")  # such as THPVariableClass
_HARDWARE_LABEL = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")


def unstable_symbol(elf: Elf) -> str:
    """Return a symbol that the binary needs from torch's unstable ABI, or "" if it needs none."""
    return next(filter(is_unstable, elf.imports), "")


def is_unstable(symbol: str) -> bool:
    """Return whether a symbol belongs to torch's C++ ABI, or has one of its types in its signature."""
    if _LIBTORCH_PYTHON.match(symbol):
        return True
    if not symbol.startswith("_Z"):
        return False  # the stable ABI is plain C
    return any(not _STABLE_NAME.match(symbol, name.end()) for name in _TORCH_NAME.finditer(symbol))


def accepts_several_minors(requirement: Requirement) -> bool:
    """Return whether a requirement accepts more than one minor release of torch."""
    if requirement.url:
        return False
    candidates = {(major, minor, patch) for major in (1, 2, 3) for minor in range(40) for patch in (0, 99)}
    for clause in requirement.specifier:
        major, minor, patch = (*numbers(clause.version), 0, 0, 0)[:3]
        candidates.add((major, minor, patch))
    accepted = {each[:2] for each in candidates if ".".join(map(str, each)) in requirement.specifier}
    return len(accepted) > 1


def can_apply_on_linux(requirement: Requirement, extras: Iterable[str]) -> bool:
    """Return whether the requirement's marker is true on Linux, for some Python, CPU and extra."""
    if not requirement.marker:
        return True
    pythons = [f"3.{minor}" for minor in range(8, 20)]
    for python, cpu, extra in itertools.product(pythons, CPU_NAMES, ["", *extras]):
        values = {"python_version": python, "python_full_version": f"{python}.0", "platform_machine": cpu}
        try:
            if requirement.marker.evaluate(values | {"extra": extra}):  # the other values are this machine's
                return True
        except ValueError:  # it compares values that cannot be compared
            return True
    return False


def narrowed(requirement: Requirement, built_with: Version) -> Requirement | None:
    """Return the requirement with only the versions that have the ABI of `built_with`.

    Return None if there is nothing to take away, or if nothing would be left.
    """
    if requirement.url or not requirement.specifier.contains(built_with, prereleases=True):
        return None
    clauses = list(requirement.specifier)
    if built_with.is_prerelease:  # the ABI of a nightly or of a build from source can change with every commit
        if any(clause.operator in ("==", "===") and "*" not in clause.version for clause in clauses):
            return None
        pin = Specifier(f"=={_without_hardware_label(built_with)}")
        kept = [clause for clause in clauses if "+" in clause.version]
    elif accepts_several_minors(requirement):
        pin = Specifier(f"=={built_with.major}.{built_with.minor}.*")
        # The other clauses accept the whole of this minor release, so the pin replaces them.
        kept = [clause for clause in clauses if (*numbers(clause.version), 0)[:2] == built_with.release[:2]]
    else:
        return None
    result = Requirement(str(requirement))
    result.specifier = SpecifierSet(",".join(sorted(map(str, [pin, *kept]))))
    return result


def _without_hardware_label(version: Version) -> str:
    """Drop a label such as +cu128. Keep one such as +git1a2b3c, which alone tells two builds of 2.11.0a0 apart."""
    return version.public if _HARDWARE_LABEL.fullmatch(version.local or "") else str(version)
