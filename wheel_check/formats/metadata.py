"""Core metadata (METADATA, PKG-INFO) and entry points."""

import configparser
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from wheel_check.util.errors import FormatError

_REQUIRES_DIST = re.compile(r"(?i)(\r?\nRequires-Dist:[ \t]*)([^\r\n]*(?:\r?\n[ \t][^\r\n]*)*)")
_DEVELOPERS_EXTRA = re.compile(r'extra == "(test|dev|doc|lint|bench|typing)')


class Metadata:
    """Parsed core metadata. Invalid input raises no error here: the audit reports it."""

    def __init__(self, data: bytes) -> None:
        self.raw, self.unparsed = parse_email(data)
        self.name = self.raw.get("name", "")
        self.version = self.raw.get("version", "")
        self.extras = self.raw.get("provides_extra", [])

    @property
    def release(self) -> tuple[str, str]:
        """The normalized name and version."""
        return canonicalize_name(self.name), canonicalize_version(self.version)

    @cached_property
    def requirements(self) -> list[Requirement]:
        """The Requires-Dist lines that are valid."""
        parsed = []
        for line in self.raw.get("requires_dist", ()):
            with suppress(InvalidRequirement):
                parsed.append(Requirement(line))
        return parsed

    @cached_property
    def required(self) -> set[str]:
        """The names of the dependencies that need no extra."""
        return {canonicalize_name(r.name) for r in self.requirements if "extra" not in str(r.marker or "")}

    @cached_property
    def optional(self) -> set[str]:
        """The names of the dependencies that only extras need, apart from extras for developers."""
        for_users = (r for r in self.requirements if not _DEVELOPERS_EXTRA.search(str(r.marker)))
        return {str(canonicalize_name(r.name)) for r in for_users} - self.required


def with_identity(data: bytes, name: str, version: str) -> bytes:
    """Return the metadata under another name and version. Requirements on the project itself get the new name."""
    head, rest = _split_headers(data)
    own = canonicalize_name(Metadata(data).name)

    def rename_self(line: re.Match[str]) -> str:
        return line[1] + name if canonicalize_name(line[2]) == own else line[0]

    head = re.sub(r"(?im)^(Name: *|Requires-Dist: *)([\w.-]+)", rename_self, head)
    head = re.sub(r"(?im)^Version: *\S+", f"Version: {version}", head)
    return (head + rest).encode(errors="surrogateescape")


def with_requirements(data: bytes, changes: Mapping[Requirement, Requirement | None]) -> bytes:
    """Return the metadata with some requirements replaced by others, or removed."""
    head, rest = _split_headers(data)

    def replace(line: re.Match[str]) -> str:
        try:
            new = changes[Requirement(" ".join(line[2].split()))]
        except (InvalidRequirement, KeyError):
            return line[0]
        return f"{line[1]}{new}" if new else ""

    return (_REQUIRES_DIST.sub(replace, head) + rest).encode(errors="surrogateescape")


def with_dynamic(data: bytes, field: str) -> bytes:
    """Return an sdist's metadata with a field marked as one that may be different in its wheels (PEP 643)."""
    raw = Metadata(data).raw
    is_always_dynamic = raw.get("metadata_version") in ("1.0", "1.1", "1.2", "2.0", "2.1")
    if is_always_dynamic or field.lower() in map(str.lower, raw.get("dynamic", ())):
        return data
    head, rest = _split_headers(data)
    newline = "\r\n" if "\r\n" in head else "\n"
    return f"{head}{newline}Dynamic: {field}{rest}".encode(errors="surrogateescape")


def _split_headers(data: bytes) -> tuple[str, str]:
    """Return the headers and what follows them. They are edited as text, so that all other bytes stay as they are."""
    text = data.decode(errors="surrogateescape")
    head = re.split(r"\r?\n\r?\n", text, maxsplit=1)[0].rstrip("\r\n")
    return head, text[len(head) :]


def scripts_of(entry_points: bytes) -> dict[str, str]:
    """Return the `module:function` of each console and GUI script, by its name."""

    class CaseSensitive(configparser.RawConfigParser):
        def optionxform(self, optionstr: str) -> str:
            return optionstr

    parser = CaseSensitive(delimiters="=")
    try:
        parser.read_string(entry_points.decode())
    except (UnicodeDecodeError, configparser.Error) as error:
        raise FormatError(" ".join(str(error).split())) from None
    groups = [group for group in ("console_scripts", "gui_scripts") if group in parser]
    return {name: target for group in groups for name, target in parser[group].items()}
