"""Core metadata (METADATA, PKG-INFO) and entry points."""

import configparser
import re
from contextlib import suppress
from functools import cached_property

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheel_check.util.errors import FormatError

_DEVELOPERS_EXTRA = re.compile(r'extra == "(test|dev|doc|lint|bench|typing)')


class Metadata:
    """Takes whatever it is given; the rules say what is wrong with it."""

    def __init__(self, data: bytes) -> None:
        self.raw, self.unparsed = parse_email(data)
        self.name = self.raw.get("name", "")
        self.version = self.raw.get("version", "")
        self.extras = self.raw.get("provides_extra", [])

    @cached_property
    def requirements(self) -> list[Requirement]:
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
        """Those of extras that are meant for users."""
        for_users = (r for r in self.requirements if not _DEVELOPERS_EXTRA.search(str(r.marker)))
        return {str(canonicalize_name(r.name)) for r in for_users} - self.required


def with_identity(data: bytes, name: str, version: str) -> bytes:
    """The same metadata for another name and version. Extras that name the project follow it."""
    head, separator, body = re.split(r"(\r?\n\r?\n|$)", data.decode(errors="surrogateescape"), maxsplit=1)
    own = canonicalize_name(Metadata(data).name)

    def rename_self(line: re.Match[str]) -> str:
        return line[1] + name if canonicalize_name(line[2]) == own else line[0]

    head = re.sub(r"(?im)^(Name: *|Requires-Dist: *)([\w.-]+)", rename_self, head)
    head = re.sub(r"(?im)^Version: *\S+", f"Version: {version}", head)
    return (head + separator + body).encode(errors="surrogateescape")


def scripts_of(entry_points: bytes) -> dict[str, str]:
    """Name -> module:function, for the console and GUI scripts."""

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
