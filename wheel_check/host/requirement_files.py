"""Prepares a resolution for requirement lists that have `-r FILE` or `-c FILE` lines."""

import json
import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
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
    lines = (line for file in files for line in _lines_of(file))
    return any(_ARCHIVE.search(line) or not _BY_NAME_OR_URL.fullmatch(line) for line in lines)


def requirements_in(files: Iterable[Path]) -> Iterator[str]:
    """Yield the named requirements in these files, and in the local files that they include."""
    queue = [file.resolve() for file in files]  # grows during the loop
    for file in queue:
        for line in map(os.path.expandvars, _lines_of(file)):
            if found := FILE_LINE.fullmatch(line):
                included = (file.parent / found["file"]).resolve()
                if included.is_file() and included not in queue:
                    queue.append(included)
            else:
                with suppress(InvalidRequirement):  # an option or a path; uv reports a line that is neither
                    yield str(Requirement(line.partition(" --")[0]))


def _lines_of(file: Path) -> list[str]:
    """Return the lines of a requirements file, without comments and hashes."""
    data = file.read_bytes()
    text = data.decode("utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig", errors="replace")
    lines = (_COMMENT_OR_HASH.sub("", line).strip() for line in re.sub(r"\\\r?\n", " ", text).splitlines())
    return list(filter(None, lines))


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
