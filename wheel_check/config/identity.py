"""The name and version that a wheel is published under."""

import datetime
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from wheel_check.config.schema import Channel
from wheel_check.config.tags import own_tags, parse_tags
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
    """The templates of a channel, and the values for their placeholders."""

    channel: str
    templates: Channel
    variant: str
    run_time: str  # as 20270102031700
    commit: str
    commit_time: int
    tags: Sequence[str]

    def apply(self, own: Identity) -> Identity:
        """Return the identity to publish under, given the project's own."""
        values = self._values(own)
        try:
            name = self.templates.name.format_map(values) or own.name
            version = self.templates.version.format_map(values) or own.version
            canonicalize_name(name, validate=True)
        except KeyError as error:
            key = error.args[0]
            reason = "the commit has no tag such as v1.2.0rc1" if key == "rc" else "the project is not in a git commit"
            raise UsageError(f"[{self.channel}] uses {{{key}}}, but {reason}") from None
        except InvalidName:
            raise UsageError(f"{self.channel}.name gives '{name}', which is not a valid project name") from None
        return Identity(name, str(_parse_version(version)))

    def _values(self, own: Identity) -> dict[str, str]:
        version = _parse_version(own.version)
        values = {
            "name": own.name,
            "version": version.public if "+" in self.templates.version else str(version),  # one local label at most
            "base": version.base_version,
            "variant": self.variant,
            **clock_values(self.run_time),
        }
        if self.commit:
            moment = datetime.datetime.fromtimestamp(self.commit_time, datetime.UTC)
            values |= {"commit_time": f"{moment:%Y%m%d%H%M%S}", "sha": self.commit[:7]}
        tags = parse_tags(self.tags)
        prereleases = [tag.version.pre for tag in own_tags(tags, [own.name]) or tags if tag.version.pre]
        if numbers := [number for kind, number in prereleases if kind == "rc"]:
            values["rc"] = str(max(numbers))
        return values


def clock_values(run_time: str) -> dict[str, str]:
    """Return the values of the placeholders that follow from the run's time."""
    year, month, day = int(run_time[:4]), int(run_time[4:6]), int(run_time[6:8])
    return {"run_time": run_time, "today": run_time[:8], "calver": f"{year}.{month}.{day}"}


def _parse_version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        hint = "A typical nightly version is {base}.dev{run_time}; {sha} and {variant} can only follow a +."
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
