"""Checks that each binary loads on every system that the wheel's platform tag stands for."""

from collections.abc import Iterator

from wheel_check.formats.elf import CPU_NAMES, Elf
from wheel_check.formats.file_kinds import is_extension_name
from wheel_check.formats.libraries import stem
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
    "the package chooses at run time, it is a warning.",
    "Make the backend build a platform wheel.",
)
WRONG_CPU = Rule(
    "elf-wrong-cpu",
    "error",
    "A binary is for another CPU or C library than the tag says. "
    "It is a warning if no native binary of the wheel uses it.",
    "Correct the cross-compilation, or leave the file out.",
)
EXECUTABLE_STACK = Rule(
    "elf-executable-stack",
    "error",
    "A library asks for an executable stack. glibc 2.41 and later refuse to load it, as SELinux does.",
    "Link with -Wl,-z,noexecstack, and give assembly files a .note.GNU-stack section.",
)
PAGE_SIZE = Rule(
    "elf-page-size",
    "error",
    "An aarch64 or ppc64le binary is not aligned to 64 KiB. It does not load on a kernel with pages of that size, "
    "such as that of RHEL 8.",
    "Link with -Wl,-z,max-page-size=65536, and use a current patchelf.",
)
STATIC_LIBSTDCXX = Rule(
    "elf-static-libstdcxx",
    "warning",
    "A library exports its own copy of libstdc++. The loader can mix that copy with the shared one that other "
    "libraries use, which crashes in streams, locales and exceptions.",
    "Link with -Wl,--exclude-libs,ALL, or drop -static-libstdc++.",
)
DEBUG_INFO = Rule(
    "elf-debug-info",
    "warning",
    "A binary carries debug information.",
    "Compile with -g0 or link with -s, unless you ship it on purpose.",
)

_LARGEST_PAGE = {"aarch64": 64 << 10, "ppc64le": 64 << 10}  # that kernels for this CPU use


def check(wheel: Wheel) -> Iterator[Finding]:
    """Check each binary for damage, and against the wheel's platform tags."""
    native = native_binaries(wheel)
    foreign = {name: elf for name, elf in wheel.binaries.items() if elf.is_loadable and name not in native}
    if "any" in wheel.platforms:
        yield from _any_tag(wheel, foreign)
    else:
        yield from _wrong_cpu(wheel, native, foreign)
    yield from _damage(wheel, native)
    for name, elf in native.items():
        yield from _check_native(name, elf)
    yield from _debug_info(native)
    for family in ("manylinux", "musllinux"):
        if oldest := next((platform for platform in linux_platforms(wheel) if platform.family == family), None):
            yield from binary_rules.check_not_too_new(native, oldest)


def _check_native(name: str, elf: Elf) -> Iterator[Finding]:
    if elf.executable_stack and elf.is_library:
        yield EXECUTABLE_STACK.at(name, elf.executable_stack)
    if elf.has_unwritable_dynamic and (elf.interpreter or libc_family(elf) != "musllinux"):
        message = "its dynamic section is in a read-only segment, so the loader crashes when it writes to it"
        yield binary_rules.DAMAGED.at(
            name, message, hint="patchelf can cause this. Set the RPATH when linking instead."
        )
    if 0 < elf.largest_page < (page := _LARGEST_PAGE.get(elf.cpu, 0)):
        message = f"its segments are aligned to {elf.largest_page >> 10} KiB, but {elf.cpu} needs {page >> 10} KiB"
        yield PAGE_SIZE.at(name, message)
    is_libstdcxx_itself = "libstdc++" in (stem(name), stem(elf.soname))
    if elf.is_library and elf.libstdcxx_exports and not is_libstdcxx_itself:
        yield STATIC_LIBSTDCXX.at(name, f"it exports a static copy of libstdc++, such as {elf.libstdcxx_exports[0]}")


def _any_tag(wheel: Wheel, foreign: dict[str, Elf]) -> Iterator[Finding]:
    has_choice = wheel.has_other_systems or len({elf.cpu for elf in foreign.values()}) > 1
    for name, elf in foreign.items():
        is_harmless = has_choice or _is_data(wheel, name)
        message = f"it is a binary for {_system_of(elf)}, but the tag is 'any'"
        yield ANY_TAG.at(name, message, severity="warning" if is_harmless else "error")
    if not wheel.binaries:
        for name in wheel.not_elf:
            if is_extension_name(name):
                yield ANY_TAG.at(name, "it is an extension module for one system, but the tag is 'any'")


def _wrong_cpu(wheel: Wheel, native: dict[str, Elf], foreign: dict[str, Elf]) -> Iterator[Finding]:
    needed = {library for elf in native.values() for library in elf.needed}
    supplied = {name.rpartition("/")[2] for name in native}
    for name, elf in foreign.items():
        file = name.rpartition("/")[2]
        is_used = (name in wheel.extensions or file in needed) and file not in supplied
        is_harmless = (native and not is_used) or _is_data(wheel, name)
        message = f"it is built for {_system_of(elf)}, but the tag is {wheel.name_parts[4]}"
        yield WRONG_CPU.at(name, message, severity="warning" if is_harmless else "error")
    if native:
        for platform in linux_platforms(wheel):
            if not any(is_built_for(elf, platform) for elf in native.values()):
                message = f"the wheel is also tagged {platform}, but no binary is for that"
                yield WRONG_CPU.at(next(iter(native)), message)


def _is_data(wheel: Wheel, name: str) -> bool:
    """Return whether a binary is for a CPU that no wheel tag names, as firmware and test data are."""
    return wheel.binaries[name].cpu not in CPU_NAMES and name not in wheel.extensions


def _system_of(elf: Elf) -> str:
    return f"{elf.cpu} musl" if libc_family(elf) == "musllinux" else f"{elf.cpu} Linux"


def _damage(wheel: Wheel, native: dict[str, Elf]) -> Iterator[Finding]:
    for name, elf in wheel.binaries.items():
        if name in native or ".so" in name.rpartition("/")[2]:
            for damage in elf.damage:
                yield binary_rules.DAMAGED.at(name, damage)


def _debug_info(native: dict[str, Elf]) -> Iterator[Finding]:
    amounts = {name: elf.debug_bytes for name, elf in native.items() if elf.debug_bytes}
    if largest_first := sorted(amounts, key=lambda name: -amounts[name]):
        listed = join_truncated(f"{name} ({size(amounts[name])})" for name in largest_first)
        total = f"{size(sum(amounts.values()))} of debug information"
        yield DEBUG_INFO.at(largest_first[0], f"{total}: {listed}" if len(amounts) > 1 else total)
