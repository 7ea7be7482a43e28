"""Prepares a resolution for requirement lists that have `-r FILE` or `-c FILE` lines."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from wheel_check.config.schema import FILE_LINE
from wheel_check.formats.metadata import Metadata
from wheel_check.host.pythons import Python
from wheel_check.host.requirements import dependencies
from wheel_check.util.errors import UsageError
from wheel_check.util.files import write_atomically

_COMMENT_OR_HASH = re.compile(r"(^|\s)#.*|\s--hash[= ]\S+")
_BY_NAME_OR_URL = re.compile(r"[A-Za-z0-9][^/@$]*|(-i|-f|--(extra-)?index-url|--find-links)[= ]+https?://\S+")
_ARCHIVE = re.compile(r"\.(whl|zip|tar|t[gbxl]z)\b", re.IGNORECASE)


@dataclass
class SplitList:
    """A requirement list, sorted into plain lines, `-r` files and `-c` files."""

    plain: list[str] = field(default_factory=list)
    requirement_files: list[Path] = field(default_factory=list)
    constraint_files: list[Path] = field(default_factory=list)


def split_list(lines: Iterable[str], project: Path) -> SplitList:
    """Sort the lines of a requirement list. Files are named relative to the project."""
    result = SplitList()
    for line in lines:
        if not (found := FILE_LINE.fullmatch(line)):
            result.plain.append(line)
            continue
        file = project / found["file"]
        if not file.is_file():
            raise UsageError(f"there is no file {file}, which '{line}' names")
        is_constraints = found["option"] in ("-c", "--constraint")
        (result.constraint_files if is_constraints else result.requirement_files).append(file)
    return result


def may_name_local_paths(files: Iterable[Path]) -> bool:
    """Return False if these requirements files have nothing but packages by name, and indexes by URL."""
    text = "\n".join(file.read_text("utf-8", errors="replace") for file in files).replace("\\\n", " ")
    lines = (_COMMENT_OR_HASH.sub("", line).strip() for line in text.splitlines())
    return any(line and (_ARCHIVE.search(line) or not _BY_NAME_OR_URL.fullmatch(line)) for line in lines)


def replace_with_stub(copy: Path, name: str, metadata: Metadata, python: Python) -> str:
    """Give a copy of the project a pyproject.toml with just the wheel's extras. Return the requirement for it.

    Requirements files often name the project itself, as `-e .[test]` or `NAME[test]`. With the stub, uv finds what
    those extras need without building the project, and without looking for it on an index.
    """
    lines = [
        "[project]",
        f"name = {json.dumps(name)}",
        f'version = "{Version(metadata.version).base_version}"',
        "dependencies = []",
        "[project.optional-dependencies]",
    ]
    for extra in metadata.extras:
        needs = dependencies(metadata, python, [f"{name}[{extra}]"], [name, metadata.name])
        lines.append(f"{json.dumps(extra)} = {json.dumps(needs)}")
    write_atomically(copy / "pyproject.toml", "\n".join(lines).encode(), inside=copy)
    return f"{name} @ {copy.as_uri()}"
