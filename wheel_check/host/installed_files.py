"""Reads which files each package of an environment has installed."""

import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from wheel_check.formats.wheel import record_rows
from wheel_check.host.venv import Environment
from wheel_check.util.errors import FormatError


class InstalledPackage(NamedTuple):
    """One package, as its RECORD describes it."""

    name: str  # normalized
    hashes: dict[str, str]  # path relative to site-packages -> its hash, or "" for bytecode and RECORD
    is_from_host: bool


def installed_packages(environment: Environment) -> Iterator[InstalledPackage]:
    """Yield the environment's packages that have a readable RECORD, including the host's."""
    for folder in (environment.site_packages, environment.host_packages):
        for record in sorted(folder.glob("*.dist-info/RECORD")):
            name = canonicalize_name(record.parent.name.partition("-")[0])
            yield InstalledPackage(name, _hashes(record), is_from_host=folder == environment.host_packages)


def _hashes(record: Path) -> dict[str, str]:
    try:
        rows = record_rows(record.read_bytes())
    except FormatError:
        return {}
    return {posixpath.normpath(row[0]): row[1] for row in rows if len(row) > 1}
