"""Compares the facts of two wheels. `diff` shows all changes, and the dry run warns about those for the worse."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from wheel_check.formats.archs import SPIRV, support
from wheel_check.formats.cuda_driver import describe_driver
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.operators import lacking
from wheel_check.formats.policy import Platform, numbers, parse_platform
from wheel_check.formats.wheel_facts import WheelFacts, without_hash
from wheel_check.util.text import join_truncated, size

SIZE, MODULES, OPERATORS, ARCHITECTURES = "size", "modules", "operators", "GPU architectures"
PLATFORM, DRIVER, REQUIREMENTS = "platform floor", "driver floor", "requirements"
_LARGE_GROWTH, _LEAST_GROWTH = 0.2, 100 << 10  # a share of the old size, and bytes
_MOST_NAMED = 30


class Change(NamedTuple):
    """One way in which a wheel differs from an earlier one."""

    topic: str
    what: str
    needs_attention: bool = False  # it can hurt those who upgrade
    member: str = ""  # the library, if the change is about just that one


def changes(old: WheelFacts, new: WheelFacts) -> Iterator[Change]:
    """Yield the changes that the facts prove. What was not read of the old wheel gives none."""
    yield from _names(old.name, new.name)
    if old.size and new.size and old.size != new.size:
        growth = new.size - old.size
        is_large = growth > max(_LEAST_GROWTH, _LARGE_GROWTH * old.size)
        yield Change(SIZE, f"{size(old.size)} -> {size(new.size)} ({growth:+,} bytes)", is_large)
    if not old.metadata or not new.metadata:
        return
    yield from _requirements(old.metadata, new.metadata)
    yield from set_changes(MODULES, old.modules, new.modules, lost=old.modules - new.modules)
    yield from _architectures(old, new)
    yield from _drivers(old, new)
    if lost := lacking(old.operators, new.operators):
        yield Change(OPERATORS, f"removed {join_truncated(lost, _MOST_NAMED)}", needs_attention=True)
    if not old.unread:
        if added := lacking(new.operators, old.operators):
            yield Change(OPERATORS, f"added {join_truncated(added, _MOST_NAMED)}")
        yield from _value("symbol versions", _newest_symbol_versions, old, new)
        yield from set_changes("needed libraries", *(_needed_libraries(facts) for facts in (old, new)))


def set_changes(topic: str, old: Iterable[str], new: Iterable[str], lost: Iterable[str] = ()) -> Iterator[Change]:
    """Yield what was removed and what was added. The removal of those in `lost` needs attention."""
    before, after, harmful = set(old), set(new), set(lost)
    for verb, names, is_harmful in (
        ("removed", harmful, True),
        ("removed", before - after - harmful, False),
        ("added", after - before, False),
    ):
        if names:
            yield Change(topic, f"{verb} {join_truncated(sorted(names), _MOST_NAMED)}", is_harmful)


def oldest_platform(wheel: str) -> Platform | None:
    """Return the oldest Linux platform in a wheel's file name."""
    tags = wheel.removesuffix(".whl").rpartition("-")[2].split(".")
    platforms = filter(None, map(parse_platform, tags))
    return min(platforms, key=lambda platform: (not platform.version, platform), default=None)


def _value(topic: str, fact: Callable[[WheelFacts], str], old: WheelFacts, new: WheelFacts) -> Iterator[Change]:
    if fact(old) != fact(new):
        yield Change(topic, f"{fact(old) or 'none'} -> {fact(new) or 'none'}")


def _names(old: str, new: str) -> Iterator[Change]:
    before, after = (name.removesuffix(".whl").split("-") for name in (old, new))
    for topic, part in (("name", slice(1)), ("version", slice(1, 2)), ("Python", slice(-3, -1))):
        if before[part] != after[part]:
            yield Change(topic, f"{'-'.join(before[part])} -> {'-'.join(after[part])}")
    was, now = oldest_platform(old), oldest_platform(new)
    if (was or before[-1]) != (now or after[-1]):
        # A plain linux tag promises no C library at all, and "any" needs none.
        is_higher = bool(now and (not was or (was.version and (not now.version or now.version > was.version))))
        yield Change(PLATFORM, f"{was or before[-1]} -> {now or after[-1]}", is_higher)


def _requirements(old: Metadata, new: Metadata) -> Iterator[Change]:
    before, after = _requirement_lines(old), _requirement_lines(new)
    for verb, ours, others in (("removed", before, after), ("added", after, before)):
        if lines := sorted(line for key, line in ours.items() if key not in others and line not in others.values()):
            yield Change(REQUIREMENTS, f"{verb} {join_truncated(lines, _MOST_NAMED)}", needs_attention=True)


def _requirement_lines(metadata: Metadata) -> dict[str, str]:
    """Return each requirement under a key that leaves out its spelling, and the wheel's own version in a pin."""
    lines = {}
    own = re.compile(rf"==\s*{re.escape(metadata.version.partition('+')[0])}(\+[\w.]+)?(?![\w.])")
    for requirement in metadata.requirements:
        key = re.sub(r"^[\w.-]+", lambda name: re.sub(r"[-_.]+", "-", name[0].lower()), str(requirement))
        lines[own.sub("==", key)] = str(requirement)
    if python := "".join(metadata.raw.get("requires_python", "").split()):
        lines[f"Python {sorted(python.split(','))}"] = f"Python {python}"
    return lines


def _architectures(old: WheelFacts, new: WheelFacts) -> Iterator[Change]:
    """Compare the GPU images of the whole wheels, and then what each library has lost besides."""
    lost = _lost_images(old.images, new.images)
    known_before = new.images | old.images if old.unread else old.images
    yield from set_changes(ARCHITECTURES, known_before, new.images, lost)
    libraries = {without_hash(name): (name, code) for name, code in new.code.items() if code.images}
    for name, before in sorted(old.code.items()):
        if without_hash(name) in libraries and len(libraries) > 1:
            member, after = libraries[without_hash(name)]
            images = (before.images - lost) | (frozenset() if before.is_whole else after.images)
            own = set_changes(ARCHITECTURES, images, after.images, _lost_images(images, after.images))
            yield from (change._replace(member=member) for change in own)


def _lost_images(old: Iterable[str], new: Iterable[str]) -> set[str]:
    """Return the old images whose GPUs have no code of their own now. sm_90a replaces sm_90, and later PTX earlier."""
    images = set(new)
    has_portable_ptx = any(re.fullmatch(r"compute_\d+", image) for image in images)

    def is_lost(image: str) -> bool:
        if image.startswith("compute_"):
            is_portable = image[-1].isdigit()
            return (is_portable and not has_portable_ptx) or support(images, f"sm_{numbers(image)[0]}") == "missing"
        if image.startswith("sm_"):
            return support(images, f"sm_{numbers(image)[0]}") != "native"
        return image == SPIRV or support(images, image) not in ("native", "compatible")

    return set(filter(is_lost, set(old) - images))


def _drivers(old: WheelFacts, new: WheelFacts) -> Iterator[Change]:
    """Compare the oldest driver for each library. A wheel can also have one library for each CUDA version."""
    before, after = (
        {without_hash(name): code.driver for name, code in facts.code.items() if code.driver} for facts in (old, new)
    )
    if not before or not after:
        return
    pairs = {(before[name], after[name]) for name in before.keys() & after.keys()}
    if not old.unread or not pairs:
        pairs.add((min(before.values()), min(after.values())))
    if not old.unread and len({release[0] for release in (*before.values(), *after.values())}) == 1:
        pairs.add((max(before.values()), max(after.values())))  # of one CUDA version, all libraries are needed
    for was, now in sorted(pairs):
        if was != now:
            yield Change(DRIVER, f"{describe_driver(was)} -> {describe_driver(now)}", now > was)


def _newest_symbol_versions(facts: WheelFacts) -> str:
    versions = {version for code in facts.code.values() for version in code.symbol_versions}
    newest = {version.partition("_")[0]: version for version in sorted(versions, key=numbers)}
    return ", ".join(newest[name] for name in ("GLIBC", "GLIBCXX", "CXXABI") if name in newest)


def _needed_libraries(facts: WheelFacts) -> set[str]:
    return {library for code in facts.code.values() for library in code.needed}
