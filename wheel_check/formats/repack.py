"""Writes a wheel again with some members changed, in a canonical order and with fixed timestamps."""

import csv
import dataclasses
import hashlib
import io
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from wheel_check.formats.elf import read_elf_file
from wheel_check.formats.wheel import HASHES, Wheel, dist_info_of, record_hash, record_rows
from wheel_check.formats.zip import Archive, Member
from wheel_check.formats.zip_writer import Writer
from wheel_check.util.errors import FormatError
from wheel_check.util.files import replace
from wheel_check.util.threads import pool

Content = bytes | Path


@dataclass(frozen=True)
class Head:
    """The start of a repacked wheel, up to its .dist-info. It is the same in a wheel with other metadata."""

    names: list[str]
    size: int
    epoch: int
    digest: "hashlib._Hash"  # has been given these bytes


@dataclass(frozen=True)
class Repacked:
    """What `repack` has written."""

    sha256: str
    head: Head
    hashes: dict[str, str]  # those of the changed members that RECORD now states


def repack(
    source: Path,
    target: Path,
    *,
    epoch: int,
    changes: Mapping[str, Content],
    stem: str = "",
    hashes: Mapping[str, str] = {},
    head: Head | None = None,
) -> Repacked:
    """Write `source` again as `target`. `changes` replaces or adds members. `stem` renames .dist-info and .data.

    A wrong line in RECORD stays wrong, and a duplicate member stays, so that the audit still finds them. `hashes` are
    those of the source's members, as far as they are known.

    `head` is the source's own. If the changes leave it as it is, only the rest is written, and the source becomes the
    target: it is gone afterwards.
    """
    with Archive(source) as archive, target.open("x+b") as file, pool() as threads:
        dist_info = dist_info_of([member.name for member in archive.members], source.name)
        record = f"{dist_info}/RECORD"
        members: dict[str, list[Member]] = {}
        for member in archive.members:
            members.setdefault(member.name, []).append(member)
        if record not in members:
            raise FormatError(f"{source.name} has no .dist-info/RECORD")
        rows = {row[0]: row[1:] for row in record_rows(archive.read(members[record][-1])) if row}
        old_stem = re.compile(rf"^{re.escape(dist_info.removesuffix('.dist-info'))}(?=\.(dist-info|data)/)")
        new_hashes: dict[str, str] = {}

        def renamed(name: str) -> str:
            return old_stem.sub(stem, name) if stem else name

        def in_order(name: str) -> tuple[bool, bool, str]:
            return name == record, name.startswith(f"{dist_info}/"), renamed(name)

        def write(name: str) -> None:
            if name not in members:
                mode = 0o755 if _is_elf(changes[name]) else 0o644
                rows[name] = _add(writer, renamed(name), mode, changes[name])
                new_hashes[name] = rows[name][0]
            for member in members.get(name, ()):
                if name in changes:
                    row = _add(writer, renamed(name), member.mode, changes[name])
                    known = hashes.get(name, "") if len(members[name]) == 1 else ""
                    if _has_correct_hash(archive, member, rows.get(name, []), known):
                        rows[name], new_hashes[name] = row, row[0]
                elif not member.is_folder:
                    writer.copy(archive, member, renamed(name))

        names = sorted({*members, *changes} - {record}, key=in_order)
        first = [name for name in names if not name.startswith(f"{dist_info}/")]
        kept = head if head and not stem and (head.names, head.epoch) == (first, epoch) else None
        kept = kept if changes.keys().isdisjoint(first) else None
        digest = kept.digest.copy() if kept else hashlib.sha256()
        writer = Writer(file, epoch, threads, digest)
        if kept:
            file.seek(kept.size)
            for name in first:
                for member in members[name]:
                    writer.keep(member)
        else:
            for name in first:
                write(name)
        new_head = Head([renamed(name) for name in first if not name.endswith("/")], file.tell(), epoch, digest.copy())
        for name in names[len(first) :]:
            write(name)
        text = io.StringIO()
        new_rows = [[renamed(name), *rows[name]] for name in sorted(rows, key=in_order)]
        csv.writer(text, lineterminator="\n").writerows(new_rows)
        _add(writer, renamed(record), 0o644, text.getvalue().encode())
        writer.finish()
    if kept:
        _join(source, kept.size, target)
    return Repacked(digest.hexdigest(), new_head, new_hashes)


def known_after(wheel: Wheel, changes: Mapping[str, Content], repacked: Repacked, *, every_export: bool) -> Wheel:
    """Return the facts about the members of a repacked wheel that `read_wheel` does not have to read again."""
    outside = (name for name in wheel.hashes if not name.startswith(f"{wheel.dist_info}/"))
    hashes = {name: wheel.hashes[name] for name in outside if name not in changes}
    binaries = dict(wheel.binaries)
    for name, digest in repacked.hashes.items():
        file, had_other_kind = changes[name], name in wheel.hashes and name not in wheel.binaries
        if isinstance(file, Path) and not had_other_kind and (elf := read_elf_file(file, every_export=every_export)):
            hashes[name], binaries[name] = digest, elf
    return dataclasses.replace(wheel, hashes=hashes, binaries=binaries)


def extract(archive: Archive, member: Member, target: Path) -> Path:
    """Write a member's content to `target`, and return `target`."""
    with target.open("wb") as file:
        file.writelines(archive.chunks(member))
    return target


def name_with_platforms(name: str, platforms: list[str]) -> str:
    """Return a wheel's file name with other platform tags."""
    return f"{name.rpartition('-')[0]}-{'.'.join(sorted(platforms))}.whl"


def _join(source: Path, size: int, target: Path) -> None:
    """Put what `target` has from `size` on into `source`, and move that to `target`, in or below the same folder."""
    old_size = source.stat().st_size
    source.chmod(0o644)
    try:  # a full disk must show before a byte of the source is lost
        with source.open("ab") as whole:
            whole.write(bytes(max(0, target.stat().st_size - old_size)))
    except OSError:
        os.truncate(source, old_size)
        raise
    with source.open("r+b") as whole, target.open("rb") as rest:
        whole.seek(size)
        rest.seek(size)
        shutil.copyfileobj(rest, whole)
        whole.truncate()
    replace(source, target, inside=source.parent)


def _has_correct_hash(archive: Archive, member: Member, row: list[str], known: str) -> bool:
    if not row or (algorithm := row[0].partition("=")[0]) not in HASHES:
        return False
    if known.startswith(f"{algorithm}="):
        return row[0].rstrip("=") == known
    digest = hashlib.new(algorithm)
    for chunk in archive.chunks(member):
        digest.update(chunk)
    return row[0].rstrip("=") == record_hash(algorithm, digest.digest())


def _is_elf(content: Content) -> bool:
    return next(_chunks(content), b"").startswith(b"\x7fELF")


def _add(writer: Writer, name: str, mode: int, content: Content) -> list[str]:
    """Write a member, and return its hash and size for RECORD."""
    digest = hashlib.sha256()
    size = len(content) if isinstance(content, bytes) else content.stat().st_size

    def hashed() -> Iterator[bytes]:
        for chunk in _chunks(content):
            digest.update(chunk)
            yield chunk

    writer.add(name, mode, size, hashed())
    return [record_hash("sha256", digest.digest()), str(size)]


def _chunks(content: Content) -> Iterator[bytes]:
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        yield from iter(lambda: file.read(1 << 20), b"")
