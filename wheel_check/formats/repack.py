"""Writes a wheel again with some members changed, in a canonical order and with fixed timestamps."""

import csv
import hashlib
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheel_check.formats.wheel import HASHES, dist_info_of, record_hash, record_rows
from wheel_check.formats.zip import Archive, Member
from wheel_check.formats.zip_writer import Writer
from wheel_check.util.errors import FormatError
from wheel_check.util.threads import pool

Content = bytes | Path


def repack(source: Path, target: Path, *, epoch: int, changes: Mapping[str, Content], stem: str = "") -> None:
    """Write `source` again as `target`. `changes` replaces or adds members. `stem` renames .dist-info and .data.

    A wrong line in RECORD stays wrong, and a duplicate member stays, so that the audit still finds them.
    """
    with Archive(source) as archive, target.open("xb") as file, pool() as threads:
        dist_info = dist_info_of([member.name for member in archive.members], source.name)
        record = f"{dist_info}/RECORD"
        members: dict[str, list[Member]] = {}
        for member in archive.members:
            members.setdefault(member.name, []).append(member)
        if record not in members:
            raise FormatError(f"{source.name} has no .dist-info/RECORD")
        rows = {row[0]: row[1:] for row in record_rows(archive.read(members[record][-1])) if row}
        old_stem = re.compile(rf"^{re.escape(dist_info.removesuffix('.dist-info'))}(?=\.(dist-info|data)/)")

        def renamed(name: str) -> str:
            return old_stem.sub(stem, name) if stem else name

        def in_order(name: str) -> tuple[bool, bool, str]:
            return name == record, name.startswith(f"{dist_info}/"), renamed(name)

        writer = Writer(file, epoch, threads)
        for name in sorted({*members, *changes} - {record}, key=in_order):
            if name not in members:
                mode = 0o755 if _is_elf(changes[name]) else 0o644
                rows[name] = _add(writer, renamed(name), mode, changes[name])
            for member in members.get(name, ()):
                if name in changes:
                    row = _add(writer, renamed(name), member.mode, changes[name])
                    if _has_correct_hash(archive, member, rows.get(name, [])):
                        rows[name] = row
                elif not member.is_folder:
                    writer.copy(archive, member, renamed(name))
        text = io.StringIO()
        new_rows = [[renamed(name), *rows[name]] for name in sorted(rows, key=in_order)]
        csv.writer(text, lineterminator="\n").writerows(new_rows)
        _add(writer, renamed(record), 0o644, text.getvalue().encode())
        writer.finish()


def extract(archive: Archive, member: Member, target: Path) -> Path:
    """Write a member's content to `target`, and return `target`."""
    with target.open("wb") as file:
        file.writelines(archive.chunks(member))
    return target


def name_with_platforms(name: str, platforms: list[str]) -> str:
    """Return a wheel's file name with other platform tags."""
    return f"{name.rpartition('-')[0]}-{'.'.join(sorted(platforms))}.whl"


def _has_correct_hash(archive: Archive, member: Member, row: list[str]) -> bool:
    if not row or (algorithm := row[0].partition("=")[0]) not in HASHES:
        return False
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
