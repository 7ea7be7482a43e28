"""Collects settings and writes them as a TOML file with comments."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from wheel_check.util.text import printable

Key = tuple[str, ...]  # such as ("build", "env", "CFLAGS")


@dataclass
class Draft:
    """A configuration in the making."""

    settings: dict[Key, Any] = field(default_factory=dict)
    suggestions: dict[Key, Any] = field(default_factory=dict)  # written as comments
    comments: dict[Key, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the user, on the terminal
    not_carried: list[str] = field(default_factory=list)  # cibuildwheel's settings, each with the reason

    def set(self, key: str, value: Any, comment: str = "") -> None:
        """Set a key such as "build.sdist"."""
        self.settings[_split(key)] = value
        self.comments[_split(key)] = comment

    def suggest(self, key: str, value: Any, comment: str) -> None:
        """Show a setting as a comment, unless the key is set."""
        if _split(key) not in self.settings:
            self.suggestions[_split(key)] = value
            self.comments[_split(key)] = comment

    def extend(self, key: str, items: list[Any]) -> None:
        """Add to the list under a key what it does not have yet."""
        for item in items:
            if item not in self.settings.setdefault(_split(key), []):
                self.settings[_split(key)].append(item)

    def as_toml(self) -> str:
        """Return the text of the file."""
        tables: dict[Key, list[str]] = {}
        for key, value in (self.settings | self.suggestions).items():
            depth = 2 if key[0] == "variants" else 1
            if key[-1] == "check":
                tables[key] = list(_entries(key, value))
                continue
            lines = tables.setdefault(key[:depth], ["", f"[{_dotted(key[:depth])}]"])
            if comment := self.comments.get(key):
                lines.append(f"# {comment}")
            lines.append(f"{'# ' if key in self.suggestions else ''}{_dotted(key[depth:])} = {_value(value)}")
        lines = ["# Every key is optional. `wheel-check run` builds, checks and rehearses; it never uploads."]
        for _, table in sorted(tables.items(), key=lambda item: (item[0][0] == "variants", item[0][-1] == "check")):
            lines += table
        if self.not_carried:
            lines += ["", "# Not carried over from cibuildwheel:"]
            lines += [f"# - {' '.join(printable(line).split())}" for line in self.not_carried]
        return "\n".join(lines) + "\n"


def _split(key: str) -> Key:
    return tuple(key.split("."))


def _entries(key: Key, entries: list[dict[str, str]]) -> Iterator[str]:
    for entry in entries:
        yield from ("", f"[[{_dotted(key)}]]")
        yield from (f"{name} = {_value(value)}" for name, value in entry.items())


def _dotted(key: Key) -> str:
    return ".".join(part if re.fullmatch(r"[\w-]+", part, re.ASCII) else _value(part) for part in key)


def _value(value: Any) -> str:
    """Return text, a number or a list as TOML, which spells them as JSON does but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
