"""Reads which files each package of an environment has installed, and shares them with another environment."""

import os
import posixpath
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from wheel_check.formats.wheel import record_rows
from wheel_check.host.venv import Environment
from wheel_check.util.errors import FormatError
from wheel_check.util.files import remove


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


def share_package(dist_info: str, source: Environment, target: Environment) -> None:
    """Give `target` a package of `source` and its bytecode, through links. Both must have the same Python."""
    names = _hashes(source.site_packages / dist_info / "RECORD")
    for folder in {posixpath.dirname(name) for name in names}:
        (target.site_packages / folder).mkdir(parents=True, exist_ok=True)
    scripts = target.executable.parent
    for name in names:
        old, new = (Path(os.path.normpath(f"{each.site_packages}/{name}")) for each in (source, target))
        if os.path.lexists(new):  # a dependency has this path too
            remove(new, inside=target.path)
        if name.startswith("..") and new.parent == scripts:  # a script names its environment's Python
            text = old.read_bytes()
            new.write_bytes(text.replace(bytes(source.path), bytes(target.path), 1) if text.startswith(b"#!") else text)
            shutil.copymode(old, new)
        else:
            new.hardlink_to(old)
    for package in (posixpath.dirname(name) for name in names if name.endswith("/__init__.py")):
        old, new = (each.site_packages / package / "__pycache__" for each in (source, target))
        if not os.path.lexists(new):
            old.mkdir(exist_ok=True)
            new.symlink_to(old)


def _hashes(record: Path) -> dict[str, str]:
    try:
        rows = record_rows(record.read_bytes())
    except FormatError:
        return {}
    return {posixpath.normpath(row[0]): row[1] for row in rows if len(row) > 1}
