"""Whether each binary keeps the promises of the wheel's tags."""

import re
from collections.abc import Iterator

from wheel_check.formats.elf import CPU_NAMES, Elf
from wheel_check.formats.platforms import is_built_for, linux_platforms, native_binaries
from wheel_check.formats.policy import libc_family
from wheel_check.formats.wheel import Wheel
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.common import binary_rules
from wheel_check.util.text import join_truncated, size

ANY_TAG = Rule(
    "elf-any-tag",
    "error",
    "A wheel tagged `any` holds a Linux binary. With binaries for several systems or CPUs, among which "
    "the package evidently chooses, it is a warning.",
    "Make the backend build a platform wheel.",
)
NO_BINARIES = Rule(
    "elf-no-binaries",
    "warning",
    "A wheel for one Python's ABI holds no binary, as happens when an optional extension fails to compile.",
    "Look in the build's log. If the package is pure Python, tag it py3-none-any.",
)
WRONG_CPU = Rule(
    "elf-wrong-cpu",
    "error",
    "A binary is for another CPU or C library than the tag says. A spare helper beside native binaries is a warning.",
    "Correct the cross-compilation, or leave the file out.",
)
WRONG_PYTHON = Rule(
    "elf-wrong-python",
    "error",
    "An extension module is named for another Python than the tag says, so that Python cannot import it.",
    "Clear out stale build output, and build with the Python that the tag names.",
)
ABI3 = Rule(
    "elf-abi3",
    "error",
    "An abi3 wheel uses a symbol outside the stable ABI, or one that joined it after the tagged Python.",
    "Define Py_LIMITED_API as the oldest supported Python, or raise or drop the abi3 tag.",
)
EXECUTABLE_STACK = Rule(
    "elf-executable-stack",
    "error",
    "A library asks for an executable stack. glibc 2.41 and later refuse to load it, as SELinux does.",
    "Link with -Wl,-z,noexecstack, and give assembly files a .note.GNU-stack section.",
)
DAMAGED = Rule(
    "elf-damaged",
    "error",
    "The loader would refuse a binary or crash on it, as happens after stripping a patched file.",
    "Strip before patching, never after, and use a current patchelf.",
)
DEBUG_INFO = Rule(
    "elf-debug-info",
    "warning",
    "A binary carries debug information.",
    "Compile with -g0 or link with -s, unless you ship it on purpose.",
)

_CPU_SPELLINGS = ("i386", "arm", "powerpc64le", "powerpc64")  # where Python's name is not the tag's


def check(wheel: Wheel) -> Iterator[Finding]:
    native = native_binaries(wheel)
    yield from _foreign(wheel, native)
    if linux_platforms(wheel) and wheel.abis != ["none"] and not wheel.binaries and not wheel.unreadable:
        yield NO_BINARIES.at(wheel.path.name, f"it is tagged {wheel.name_parts[3]}, but holds no binary")
    for platform in linux_platforms(wheel) if native else ():
        if not any(is_built_for(elf, platform) for elf in native.values()):
            yield WRONG_CPU.at(next(iter(native)), f"the wheel is also tagged {platform}, but no binary is for that")
    for name, kind in wheel.not_elf.items():
        if linux_platforms(wheel) and not name.endswith(".pyd"):
            yield DAMAGED.at(name, f"it is named like a shared library, but is {kind}")
        elif "any" in wheel.platforms and not wheel.binaries and kind == "no ELF file":
            yield ANY_TAG.at(name, "it is an extension module for one system, but the tag is 'any'")
    for name, elf in wheel.binaries.items():
        if name in native or ".so" in name.rpartition("/")[2]:
            yield from (DAMAGED.at(name, damage) for damage in elf.damage)
    for name, elf in native.items():
        if elf.executable_stack and elf.is_library:
            yield EXECUTABLE_STACK.at(name, elf.executable_stack)
    if debug := sorted(((elf.debug_bytes, name) for name, elf in native.items() if elf.debug_bytes), reverse=True):
        listed = join_truncated(f"{name} ({size(amount)})" for amount, name in debug)
        yield DEBUG_INFO.at(debug[0][1], f"{size(sum(amount for amount, _ in debug))} of debug information: {listed}")
    for family in ("manylinux", "musllinux"):
        if oldest := next((p for p in linux_platforms(wheel) if p.family == family), None):
            yield from binary_rules.check_not_too_new(native, oldest)
    yield from _wrong_python(wheel)
    if "abi3" in wheel.abis or (wheel.extensions and wheel.abis == ["none"] and "py3" in wheel.pythons):
        yield from _abi3(wheel, native)


def _foreign(wheel: Wheel, native: dict[str, Elf]) -> Iterator[Finding]:
    foreign = {n: elf for n, elf in wheel.binaries.items() if elf.is_loadable and n not in native}
    is_any = "any" in wheel.platforms
    has_choice = wheel.has_other_systems or len({elf.cpu for elf in foreign.values()}) > 1
    needed = {library for elf in native.values() for library in elf.needed}
    supplied = {name.rpartition("/")[2] for name in native}
    for name, elf in foreign.items():
        kind = f"{elf.cpu} {'musl' if libc_family(elf) == 'musllinux' else 'Linux'}"
        if is_any:
            finding, is_spare = (ANY_TAG.at(name, f"it is a binary for {kind}, but the tag is 'any'"), has_choice)
        else:
            finding = WRONG_CPU.at(name, f"it is built for {kind}, but the tag is {wheel.name_parts[4]}")
            file = name.rpartition("/")[2]
            is_used = (name in wheel.extensions or file in needed) and file not in supplied
            is_spare = bool(native) and not is_used
        if is_spare or (elf.cpu not in CPU_NAMES and name not in wheel.extensions):  # firmware, test data
            finding.severity = "warning"
        yield finding


def _wrong_python(wheel: Wheel) -> Iterator[Finding]:
    by_module: dict[str, dict[str, str]] = {}
    for name, suffix in wheel.extensions.items():
        by_module.setdefault(name.removesuffix(".so").removesuffix(suffix).rstrip("."), {})[name] = suffix
    abis = wheel.pythons if wheel.abis == ["none"] else wheel.abis
    for builds in by_module.values():
        if not all(any(_can_import(abi, suffix, wheel) for suffix in builds.values()) for abi in abis):
            name, suffix = min(builds.items())
            yield WRONG_PYTHON.at(name, f"it is built for {suffix}, but the tag is {'-'.join(wheel.name_parts[2:])}")


def _can_import(abi: str, suffix: str, wheel: Wheel) -> bool:
    if not (built := re.fullmatch(r"cpython-(\d+[a-z]*)-(\w+)-linux-(\w+)", suffix)):
        return not (suffix == "abi3" and abi.endswith("t")) and suffix.startswith("pypy") <= abi.startswith("pypy")
    families = {"linux", "musllinux"} if "musl" in built[3] else {"linux", "manylinux", "musllinux"}
    fits = (p.family in families and built[2] in (p.cpu, *_CPU_SPELLINGS) for p in linux_platforms(wheel))
    return abi == f"cp{built[1]}" and ("any" in wheel.platforms or any(fits))


def _abi3(wheel: Wheel, native: dict[str, Elf]) -> Iterator[Finding]:
    import abi3info

    oldest = min((int(found[1]) for tag in wheel.pythons if (found := re.fullmatch(r"cp3(\d+)", tag))), default=98)
    since = {symbol.name: item.added.minor for symbol, item in (*abi3info.FUNCTIONS.items(), *abi3info.DATAS.items())}
    own = {symbol for elf in native.values() for symbol in elf.exports}
    for name, elf in native.items():
        used = sorted({symbol for symbol in elf.imports if re.match(r"_?Py[A-Z_]", symbol)} - own)
        faults = [
            f"{symbol} (since 3.{since[symbol]})" if symbol in since else f"{symbol} (not in the stable ABI)"
            for symbol in used
            if since.get(symbol, 99) > oldest
        ]
        if faults and not wheel.extensions.get(name, "").startswith("cpython-"):
            tag = "-".join(wheel.name_parts[2:4])
            yield ABI3.at(name, f"the tag {tag} promises the stable ABI, but it needs {join_truncated(faults)}")
