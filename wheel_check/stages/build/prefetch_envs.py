"""Makes the smoke and test environments while the compiler runs.

The wheel's requirements are only a guess at that time. The later stages resolve what the wheel really declares, and
find the environment in the cache if the guess was right.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from wheel_check.config.project import Project
from wheel_check.host import cache
from wheel_check.host.environments import Environments, Request
from wheel_check.host.venv import Environment
from wheel_check.stages.common.probe_server import with_probe_server
from wheel_check.util import process
from wheel_check.util.errors import Error
from wheel_check.util.files import sha256, write_atomically

_RELEVANT_LINE = re.compile(rb"^(?:Name|Requires-Dist|Provides-Extra):.*\n", re.MULTILINE)
_DECLARATIONS = ("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*.txt")


def expected_metadata(project: Project, tree: Path) -> bytes:
    """Return metadata with the name and requirements that the wheel will probably have, or b"" if they are unknown."""
    # setuptools has written an egg-info by now, when it was asked for its requirements.
    for pattern in ("*.egg-info/PKG-INFO", "*/*.egg-info/PKG-INFO"):
        for file in tree.glob(pattern):
            return file.read_bytes()
    if not project.name:
        return b""
    lines = [f"Name: {project.name}"]
    lines += (f"Requires-Dist: {line}" for line in project.setting("project", "dependencies") or ())
    for extra, requirements in (project.setting("project", "optional-dependencies") or {}).items():
        lines.append(f"Provides-Extra: {extra}")
        for line in requirements:
            separator = " and" if ";" in line else " ;"
            lines.append(f"Requires-Dist: {line}{separator} extra == '{extra}'")
    return "\n".join(lines).encode()


class Guesses:
    """Passes on guesses at the wheel's metadata. The first is that of the last build, since it is known much sooner."""

    def __init__(self, project: Path, tree: Path, cell: str, on_expected: Callable[[bytes], object]) -> None:
        name = hashlib.sha256(os.fsencode(project / cell)).hexdigest()[:24]
        self._file, self._on_expected = cache.folder("requirements") / name, on_expected
        files = sorted(file for pattern in _DECLARATIONS for file in tree.glob(pattern) if file.is_file())
        self._declarations = " ".join(map(sha256, files))
        self._last = b""

    def repeat_last_build(self, torch: str) -> None:
        """Guess the requirements of the last build, if it had the same torch and the same files that declare them."""
        with suppress(OSError):
            last = self._file.read_bytes()
            if last.startswith(self._heading(torch)):
                self._last = last
                self._on_expected(last)

    def add(self, metadata: bytes, torch: str) -> None:
        """Pass on this build's metadata and keep it for the next one, unless it has the same requirements."""
        guess = self._heading(torch) + b"".join(_RELEVANT_LINE.findall(metadata.partition(b"\n\n")[0] + b"\n"))
        if metadata and guess != self._last:
            self._on_expected(metadata)
            with suppress(OSError):
                write_atomically(self._file, guess, inside=self._file.parent)

    def _heading(self, torch: str) -> bytes:
        """Return the first line of a stored guess: a field of metadata that says when the guess applies."""
        return f"Summary: torch {torch}, declared in {self._declarations}\n".encode()


def prefetch(environments: Environments, requests: Iterable[Request], log: Path) -> None:
    """Put these environments into the cache. Ignore errors, which the stage itself will meet again and report."""
    with suppress(Error, OSError):
        for request in requests:
            if request.purpose == "smoke":
                environments.open_ahead(request, partial(with_probe_server, log))
                continue
            with environments.open(request) as environment:
                _write_bytecode(environment, log)


def _write_bytecode(environment: Environment, log: Path) -> None:
    """Import the slowest packages once, which writes the bytecode of just the modules that will be needed."""
    folders = (environment.site_packages / name for name in ("torch", "pytest"))
    names = [folder.name for folder in folders if folder.is_dir() and not (folder / "__pycache__").exists()]
    if names:
        command: process.Command = [environment.executable, "-c", f"import {', '.join(names)}"]
        process.run(command, log, variables=environment.variables(), cwd=environment.path, timeout=60)
