"""The name and version that a nightly is published under."""

import datetime
import re
import tomllib
from dataclasses import dataclass

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from wheel_check.config import Nightly
from wheel_check.errors import UsageError
from wheel_check.record import Record


@dataclass(frozen=True)
class Identity:
    name: str
    version: str

    @property
    def stem(self) -> str:
        """As it stands in file names."""
        return f"{canonicalize_name(self.name).replace('-', '_')}-{self.version}"


def nightly(settings: Nightly, own: Identity, record: Record) -> Identity:
    values = {
        "name": own.name,
        "base": _version(own.version).base_version,
        "today": record.date.replace("-", ""),
        "variant": record.variant,
    }
    if record.source.commit:
        moment = datetime.datetime.fromtimestamp(record.source.time, datetime.UTC)
        values |= {"commit_time": f"{moment:%Y%m%d%H%M%S}", "sha": record.source.commit[:7]}
    try:
        name = settings.name.format_map(values) or own.name
        version = settings.version.format_map(values) or own.version
        canonicalize_name(name, validate=True)
    except KeyError as error:
        raise UsageError(f"[nightly] uses {{{error.args[0]}}}, but the project is in no git commit") from None
    except InvalidName:
        raise UsageError(f"nightly.name gives '{name}', which is no project name") from None
    return Identity(name, str(_version(version)))


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        hint = "A nightly's is typically {base}.dev{commit_time}; {sha} and {variant} can only follow a +."
        raise UsageError(f"'{text}' is no valid version", hint) from None


def pyproject_for(text: bytes, own: Identity, wanted: Identity) -> bytes | None:
    """A pyproject.toml that builds under the wanted identity; None if it states these some other way."""
    document = text.decode("utf-8-sig")
    for key, old, new in (("name", own.name, wanted.name), ("version", own.version, wanted.version)):
        if old != new:
            value = rf"""(?ms)(^\[project\].*?^{key}\s*=\s*)(["'])[^"'\n]*\2"""
            edited = re.sub(value, rf'\g<1>"{new}"', document, count=1)
            if tomllib.loads(edited).get("project", {}).get(key) != new:
                return None
            document = edited
    return document.encode()
