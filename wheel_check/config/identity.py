"""The name and version that a nightly is published under."""

import datetime
import re
import tomllib
from dataclasses import dataclass

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from wheel_check.config.schema import Nightly
from wheel_check.util.errors import UsageError


@dataclass(frozen=True)
class Identity:
    """A project's name and version."""

    name: str
    version: str

    @property
    def stem(self) -> str:
        """The name and version as they are written in file names."""
        return f"{canonicalize_name(self.name).replace('-', '_')}-{self.version}"


@dataclass(frozen=True)
class Naming:
    """The templates of `[nightly]`, and the values for their placeholders."""

    templates: Nightly
    variant: str
    date: str  # of the run, as 2027-01-02
    commit: str
    commit_time: int

    def apply(self, own: Identity) -> Identity:
        """Return the identity to publish under, given the project's own."""
        values = {
            "name": own.name,
            "base": _parse_version(own.version).base_version,
            "today": self.date.replace("-", ""),
            "variant": self.variant,
        }
        if self.commit:
            moment = datetime.datetime.fromtimestamp(self.commit_time, datetime.UTC)
            values |= {"commit_time": f"{moment:%Y%m%d%H%M%S}", "sha": self.commit[:7]}
        try:
            name = self.templates.name.format_map(values) or own.name
            version = self.templates.version.format_map(values) or own.version
            canonicalize_name(name, validate=True)
        except KeyError as error:
            raise UsageError(f"[nightly] uses {{{error.args[0]}}}, but the project is not in a git commit") from None
        except InvalidName:
            raise UsageError(f"nightly.name gives '{name}', which is not a valid project name") from None
        return Identity(name, str(_parse_version(version)))


def _parse_version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        hint = "A typical nightly version is {base}.dev{commit_time}; {sha} and {variant} can only follow a +."
        raise UsageError(f"'{text}' is not a valid version", hint) from None


def pyproject_for(text: bytes, own: Identity, wanted: Identity) -> bytes | None:
    """Return a pyproject.toml that builds under the wanted identity, or None if it has no plain values to change."""
    document = text.decode("utf-8-sig")
    for key, old, new in (("name", own.name, wanted.name), ("version", own.version, wanted.version)):
        if old != new:
            value = rf"""(?ms)(^\[project\].*?^{key}\s*=\s*)(["'])[^"'\n]*\2"""
            document = re.sub(value, rf'\g<1>"{new}"', document, count=1)
            if tomllib.loads(document).get("project", {}).get(key) != new:
                return None
    return document.encode()
