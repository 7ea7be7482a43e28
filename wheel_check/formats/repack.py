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
    """`changes` replaces or adds members. `stem` renames NAME-VERSION.dist-info and .data.

    Where RECORD was wrong about a member it stays wrong: repacking hides nothing from the audit.
    """
    with Archive(source) as archive, target.open("xb") as file, pool() as threads:
        dist_info = dist_info_of([member.name for member in archive.members], source.name)
        record = f"{dist_info}/RECORD"
        members = {member.name: member for member in archive.members}
        if record not in members:
            raise FormatError(f"{source.name} has no .dist-info/RECORD")
        if len(members) < len(archive.members):
            twice = next(member.name for member in archive.members if members[member.name] is not member)
            raise FormatError(f"{source.name} holds {twice} twice")
        rows = {row[0]: row[1:] for row in record_rows(archive.read(members[record])) if row}
        old_stem = re.compile(rf"^{re.escape(dist_info.removesuffix('.dist-info'))}(?=\.(dist-info|data)/)")

        def renamed(name: str) -> str:
            return old_stem.sub(stem, name) if stem else name

        def in_order(name: str) -> tuple[bool, bool, str]:
            return name == record, name.startswith(f"{dist_info}/"), renamed(name)

        writer = Writer(file, epoch, threads)
        for name in sorted({*members, *changes} - {record}, key=in_order):
            if name in changes:
                mode = members[name].mode if name in members else 0o755 if _is_program(changes[name]) else 0
                row = _add(writer, renamed(name), mode, changes[name])
                if name not in members or _was_listed_truly(archive, members[name], rows.get(name, [])):
                    rows[name] = row
            elif not members[name].is_folder:
                writer.copy(archive, members[name], renamed(name))
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([renamed(n), *rows[n]] for n in sorted(rows, key=in_order))
        _add(writer, renamed(record), 0, text.getvalue().encode())
        writer.finish()


def extract(archive: Archive, member: Member, target: Path) -> Path:
    with target.open("wb") as file:
        file.writelines(archive.chunks(member))
    return target


def with_platforms(wheel_file: bytes, platforms: list[str]) -> bytes:
    """A WHEEL file with the same Python and ABI tags, for other platforms."""
    tag_line = re.compile(r"^Tag: *(\S+-\S+)-\S+\s*?(?:\n|$)", re.MULTILINE)
    text = wheel_file.decode(errors="replace")
    tags = [f"Tag: {start}-{end}\n" for start in dict.fromkeys(tag_line.findall(text)) for end in platforms]
    return (tag_line.sub("", text).rstrip() + "\n" + "".join(tags)).encode()


def name_with_platforms(name: str, platforms: list[str]) -> str:
    return f"{name.rpartition('-')[0]}-{'.'.join(sorted(platforms))}.whl"


def _was_listed_truly(archive: Archive, member: Member, row: list[str]) -> bool:
    if not row or (algorithm := row[0].partition("=")[0]) not in HASHES:
        return False
    digest = hashlib.new(algorithm)
    for chunk in archive.chunks(member):
        digest.update(chunk)
    return row[0].rstrip("=") == record_hash(algorithm, digest.digest())


def _is_program(content: Content) -> bool:
    return next(_chunks(content), b"").startswith(b"\x7fELF")


def _add(writer: Writer, name: str, mode: int, content: Content) -> list[str]:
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
