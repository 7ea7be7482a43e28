"""Checks that the extension modules suit the Pythons that the wheel is tagged for."""

import re
from collections.abc import Iterator

from wheel_check.formats.platforms import linux_platforms, native_binaries
from wheel_check.formats.wheel import Wheel
from wheel_check.run.findings import Finding, Rule
from wheel_check.util.text import join_truncated

NO_BINARIES = Rule(
    "elf-no-binaries",
    "error",
    "A wheel with a CPython ABI tag, such as cp311 or abi3, holds no binary. That happens when an "
    "optional extension fails to compile.",
    "Look in the build's log. If the package is pure Python, tag it py3-none-any.",
)
WRONG_PYTHON = Rule(
    "elf-wrong-python",
    "error",
    "An extension module is named for another Python than the tag says, so that Python cannot import it.",
    "Clear out stale build output, and build with the Python that the tag names.",
)
STALE = Rule(
    "elf-stale-extension",
    "warning",
    "The wheel has several builds of one extension module, usually because old ones lay in the source folder. It is "
    "an error if the Pythons of an abi3 tag would load different builds, since the tests run only one of them.",
    "Delete the old builds from the source and from build/, or narrow the package data pattern.",
)
ABI3 = Rule(
    "elf-abi3",
    "error",
    "An abi3 wheel uses a symbol outside the stable ABI, or one that joined it after the tagged Python.",
    "Define Py_LIMITED_API as the oldest supported Python, or raise or drop the abi3 tag.",
)

_CPYTHON_SUFFIX = re.compile(r"cpython-(?P<version>\d+[a-z]*)-(?P<cpu>\w+)-linux-(?P<libc>\w+)")
_CPU_SPELLINGS = ("i386", "arm", "powerpc64le", "powerpc64")  # where Python's name is not the tag's
_C_API = re.compile(r"_?Py[A-Z_]")


def check(wheel: Wheel) -> Iterator[Finding]:
    """Check the extension modules against the wheel's Python and ABI tags."""
    runs_on_linux = linux_platforms(wheel) or "any" in wheel.platforms
    has_cpython_abi = any(abi.startswith(("cp", "abi3")) for abi in wheel.abis)
    has_binary = any(not name.endswith(".o") for name in wheel.binaries)
    if runs_on_linux and has_cpython_abi and not has_binary and not wheel.unreadable:
        yield NO_BINARIES.at(wheel.path.name, f"it is tagged {wheel.name_parts[3]}, but holds no binary")
    for builds in _builds_by_module(wheel):
        yield from _wrong_python(wheel, builds)
        yield from _stale_builds(wheel, builds)
    is_for_every_python = wheel.abis == ["none"] and "py3" in wheel.pythons
    if "abi3" in wheel.abis or (wheel.extensions and is_for_every_python):
        yield from _abi3(wheel)


def _builds_by_module(wheel: Wheel) -> list[dict[str, str]]:
    """Return, for each extension module, its files and the ABI tag in the name of each."""
    by_module: dict[str, dict[str, str]] = {}
    for name, suffix in wheel.extensions.items():
        module = name.removesuffix(".so").removesuffix(suffix).rstrip(".")
        by_module.setdefault(module, {})[name] = suffix
    return list(by_module.values())


def _wrong_python(wheel: Wheel, builds: dict[str, str]) -> Iterator[Finding]:
    for abi in _abis(wheel):
        if not any(_can_import(abi, suffix, wheel) for suffix in builds.values()):
            name, suffix = min(builds.items())
            yield WRONG_PYTHON.at(name, f"it is built for {suffix}, but the tag is {'-'.join(wheel.name_parts[2:])}")
            return


def _stale_builds(wheel: Wheel, builds: dict[str, str]) -> Iterator[Finding]:
    """Report the builds of one module that no Python of the tag loads, or that only some of them load."""
    # Python looks first for the name with its own tag, then for .abi3.so, then for a plain .so.
    in_search_order = sorted(builds, key=lambda name: (builds[name] == "", builds[name] == "abi3", name))
    loaded = set()
    for abi in _abis(wheel):
        importable = [name for name in in_search_order if _can_import(abi, builds[name], wheel)]
        loaded.update(importable[:1])
    spare = [name for name in in_search_order if name not in loaded]
    if not loaded or not spare:
        return
    overriding = [name for name in spare if _overrides_abi3(builds[name], wheel)]
    if overriding:
        message = f"some Pythons load {join_truncated(overriding)} in place of {min(loaded)}"
        yield STALE.at(overriding[0], message, severity="error")
    else:
        yield STALE.at(spare[0], f"Python loads {min(loaded)}, and never {join_truncated(spare)}")


def _overrides_abi3(suffix: str, wheel: Wheel) -> bool:
    """Return whether a build is for one of the Pythons that the wheel's abi3 tag covers."""
    built = _CPYTHON_SUFFIX.fullmatch(suffix)
    if "abi3" not in wheel.abis or not built or not built["version"].isdigit():
        return False
    return int(built["version"][1:] or 0) >= min(_minor_versions(wheel), default=0) and _suits_platform(built, wheel)


def _abis(wheel: Wheel) -> list[str]:
    return wheel.pythons if wheel.abis == ["none"] else wheel.abis


def _minor_versions(wheel: Wheel) -> list[int]:
    return [int(found[1]) for tag in wheel.pythons if (found := re.fullmatch(r"cp3(\d+)", tag))]


def _can_import(abi: str, suffix: str, wheel: Wheel) -> bool:
    """Return whether every Python with this ABI tag imports a module that has this tag in its name."""
    if suffix == "abi3":
        return not abi.endswith("t")  # free-threaded Pythons have no abi3
    if suffix.startswith("pypy"):
        return abi.startswith("pypy")
    built = _CPYTHON_SUFFIX.fullmatch(suffix)
    return built is None or (abi == f"cp{built['version']}" and _suits_platform(built, wheel))


def _suits_platform(built: re.Match[str], wheel: Wheel) -> bool:
    if "any" in wheel.platforms:
        return True  # elf-any-tag reports this
    for platform in linux_platforms(wheel):
        has_wrong_libc = "musl" in built["libc"] and platform.family == "manylinux"
        if built["cpu"] in (platform.cpu, *_CPU_SPELLINGS) and not has_wrong_libc:
            return True
    return False


def _abi3(wheel: Wheel) -> Iterator[Finding]:
    import abi3info

    since = {symbol.name: item.added.minor for symbol, item in (*abi3info.FUNCTIONS.items(), *abi3info.DATAS.items())}
    minors = _minor_versions(wheel)
    native = native_binaries(wheel)
    own = {symbol for elf in native.values() for symbol in elf.exports}
    for name, elf in native.items():
        if wheel.extensions.get(name, "").startswith("cpython-"):
            continue  # only the Python in its name loads it
        faults = []
        for symbol in sorted(set(filter(_C_API.match, elf.imports)) - own):
            if symbol not in since:
                faults.append(f"{symbol} (not in the stable ABI)")
            elif minors and since[symbol] > min(minors):
                faults.append(f"{symbol} (since 3.{since[symbol]})")
        if faults:
            tag = "-".join(wheel.name_parts[2:4])
            yield ABI3.at(name, f"the tag {tag} allows only the stable ABI, but it needs {join_truncated(faults)}")
