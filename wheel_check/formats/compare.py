"""Explains how two wheels differ, from what users would notice down to why the bytes are not the same."""

import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from wheel_check.formats.elf_tables import Buffer
from wheel_check.formats.sdist import hashes_of
from wheel_check.formats.wheel import Wheel, read_wheel
from wheel_check.formats.wheel_changes import changes, set_changes
from wheel_check.formats.wheel_facts import read_local_facts
from wheel_check.formats.zip import Archive, Member
from wheel_check.util.files import sha256
from wheel_check.util.text import join_truncated

_CAUSES = {
    "nvcc's temporary names": rb"tmpxft_[0-9a-f]{8}_[\w.-]+",
    "an embedded path": rb"(?<![\w.])/[\w.+-]+(?:/[\w.+-]+)+",
    "a timestamp": rb"\d\d:\d\d:\d\d(?:\.\d+)?|\d{4}-\d\d-\d\d|[A-Z][a-z]{2} [ \d]\d \d{4}|\b1\d{9}(?:\.\d+|\d{9})?\b",
    "the compiler": rb"GCC: \([^\0]{1,100}|clang version [\d.]+",
}
_MOST_SEARCHED = 64 << 20
_MOST_EXPLAINED = 50
_BLOCK = 1 << 20


class Difference(NamedTuple):
    """One way in which two files differ."""

    where: str
    what: str


def differences(one: Path, other: Path) -> list[Difference]:
    """Return how two wheels, or two sdists, differ. The list is empty only if the bytes are the same."""
    if sha256(one) == sha256(other):
        return []
    if one.name.endswith(".tar.gz"):
        old, new = hashes_of(one), hashes_of(other)
        found = list(_sets("files", old, new))
        found += [Difference(name, "changed") for name in old if name in new and new[name] != old[name]]
    else:
        found = [*_for_users(one, other), *_members(read_wheel(one), read_wheel(other))]
    return found or [Difference("archive", "the contents are the same, but they are packed differently")]


def _for_users(one: Path, other: Path) -> Iterator[Difference]:
    new = read_local_facts(other)
    for change in changes(read_local_facts(one, known=new), new):
        yield Difference(f"{change.topic} of {change.member}" if change.member else change.topic, change.what)


def _sets(topic: str, old: Iterable[str], new: Iterable[str]) -> Iterator[Difference]:
    return (Difference(topic, change.what) for change in set_changes(topic, old, new))


def _by_name(wheel: Wheel) -> dict[str, Member]:
    """Return the files by name, without the version in .dist-info and .data, which would make them all look new."""
    return {re.sub(r"^[^/]+(?=\.(dist-info|data)/)", "*", m.name): m for m in wheel.members if not m.is_folder}


def _members(old: Wheel, new: Wheel) -> Iterator[Difference]:
    before, after = _by_name(old), _by_name(new)
    yield from _sets("files", before, after)
    common = [(before[name], after[name]) for name in before if name in after]
    changed = [(a, b) for a, b in common if old.hashes.get(a.name, "unreadable") != new.hashes.get(b.name)]
    if len(changed) > 1:  # RECORD then differs only because the others do
        changed = [(a, b) for a, b in changed if a.name != f"{old.dist_info}/RECORD"]
    with Archive(old.path) as old_archive, Archive(new.path) as new_archive:
        for a, b in changed[:_MOST_EXPLAINED]:
            with ExitStack() as held:
                one, other = _content(old_archive, a, held), _content(new_archive, b, held)
                yield Difference(b.name, "\n".join(_explain(one, other, _parts(old, a), _parts(new, b))))
    yield from (Difference(b.name, "changed") for _, b in changed[_MOST_EXPLAINED:])
    for what, differing in (
        ("the permissions", [b.name for a, b in common if a.mode != b.mode]),
        ("the ZIP timestamp", [b.name for a, b in common if a.moment != b.moment]),
    ):
        if differing:
            yield Difference("archive", f"{what} changed for {join_truncated(differing, 3)}")
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield Difference("archive", "the members are in another order")


def _content(archive: Archive, member: Member, held: ExitStack) -> Buffer:
    if member.size < _BLOCK:
        return archive.read(member)
    file = held.enter_context(TemporaryFile())  # noqa: SIM115
    file.writelines(archive.chunks(member))
    file.flush()
    return held.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _parts(wheel: Wheel, member: Member) -> dict[str, range]:
    """Return the sections of an ELF file. Any other file is one part with no name."""
    sections = wheel.binaries[member.name].sections if member.name in wheel.binaries else []
    named = {s.name: range(s.offset, min(s.offset + s.size, member.size)) for s in sections if s.name and s.has_content}
    return named or {"": range(member.size)}


def _explain(one: Buffer, other: Buffer, old: dict[str, range], new: dict[str, range]) -> Iterator[str]:
    spans = {name: (old.get(name, range(0)), new.get(name, range(0))) for name in old | new}
    differing = {name: pair for name, pair in spans.items() if not _is_same(one, other, *pair)}
    yield "changed" if len(one) == len(other) else f"changed from {len(one):,} to {len(other):,} bytes"
    if sections := [name for name in differing if name]:
        yield f"in the ELF sections {join_truncated(sections, 12)}"
    has_cause = False
    for cause, pattern in _CAUSES.items():
        for name, (a, b) in differing.items():
            was, now = _found(pattern, one, a), _found(pattern, other, b)
            if was - now and now - was:
                has_cause = True
                place = f" in {name}" if name else ""
                yield f"{cause}{place}: {min(was - now)} -> {min(now - was)}"
                break
    if not has_cause and "" in differing and b"\0" not in one[:_BLOCK] + other[:_BLOCK]:
        yield from _first_changed_line(one[:_BLOCK], other[:_BLOCK])


def _first_changed_line(one: bytes, other: bytes) -> Iterator[str]:
    old_lines, new_lines = one.decode(errors="replace").splitlines(), other.decode(errors="replace").splitlines()
    for number, (old, new) in enumerate(zip_longest(old_lines, new_lines, fillvalue=""), 1):
        if old != new:
            yield f"line {number}: {old[:80]!r} -> {new[:80]!r}"
            return


def _is_same(one: Buffer, other: Buffer, a: range, b: range) -> bool:
    starts = zip(a[::_BLOCK], b[::_BLOCK], strict=False)
    return len(a) == len(b) and all(
        one[i : min(i + _BLOCK, a.stop)] == other[j : min(j + _BLOCK, b.stop)] for i, j in starts
    )


def _found(pattern: bytes, data: Buffer, span: range) -> set[str]:
    matches = re.compile(pattern).findall(data, span.start, min(span.stop, span.start + _MOST_SEARCHED))
    return {match[:200].decode(errors="replace") for match in matches}
