"""Compares a wheel's binaries with the Linux platforms that it is, or could be, tagged for."""

from wheel_check.formats.elf import Elf
from wheel_check.formats.policy import Platform, known_platforms, libc_family, numbers, parse_platform
from wheel_check.formats.wheel import Wheel


def linux_platforms(wheel: Wheel) -> list[Platform]:
    """Return the Linux platforms in the wheel's tag, oldest first. The wheel must work on all of them."""
    parsed = {platform for tag in wheel.platforms if (platform := parse_platform(tag))}
    return sorted(parsed, key=lambda platform: (not platform.version, platform))


def native_binaries(wheel: Wheel) -> dict[str, Elf]:
    """Return the binaries that a machine with the wheel's tag can load."""
    platforms = linux_platforms(wheel)
    return {
        name: elf
        for name, elf in wheel.binaries.items()
        if elf.is_loadable and any(is_built_for(elf, platform) for platform in platforms)
    }


def is_built_for(elf: Elf, platform: Platform) -> bool:
    """Return whether the binary is for the platform's CPU and C library."""
    same_cpu = elf.cpu == platform.cpu.replace("armv6l", "armv7l")
    return same_cpu and (platform.family == "linux" or libc_family(elf) in ("", platform.family))


def needs_beyond(binaries: dict[str, Elf], platform: Platform) -> dict[str, list[str]]:
    """Return, for each binary that has any, the symbol versions, symbols and processor that the platform lacks."""
    shipped = {name.rpartition("/")[2] for name in binaries}
    found = {}
    for name, elf in binaries.items():
        if is_built_for(elf, platform) and (needs := _needs_beyond(elf, platform, shipped)):
            found[name] = needs
    return found


def _needs_beyond(elf: Elf, platform: Platform, shipped: set[str]) -> list[str]:
    newest: dict[str, str] = {}  # GLIBC, GLIBCXX and so on -> the newest version that is needed
    for library, versions in elf.versions.items():
        if library in shipped and (elf.search_path or not platform.provides(library)):
            continue  # the wheel's own copy is used
        for version in sorted(versions, key=numbers):
            if not platform.allows(version):
                newest[version.partition("_")[0]] = version
    needs = list(newest.values())
    if elf.cpu_level > 1 and platform.family != "linux":
        needs.append(f"an x86-64-v{elf.cpu_level} processor")
    if forbidden := {symbol for library in elf.needed for symbol in platform.forbidden_symbols(library)}:
        needs += sorted(forbidden.intersection(elf.imports))
    return needs


def best_platform(binaries: dict[str, Elf], family: str, cpu: str) -> Platform | None:
    """Return the oldest platform that has all that the binaries need."""
    known = known_platforms(family, cpu)
    if not known:
        return None
    if family == "musllinux":
        return known[-1]  # musl has no symbol versions that could show that an older tag is safe
    from_system = {library for elf in binaries.values() for library in elf.needed if known[-1].provides(library)}
    for platform in known:
        if all(map(platform.provides, from_system)) and not needs_beyond(binaries, platform):
            return platform
    return None
