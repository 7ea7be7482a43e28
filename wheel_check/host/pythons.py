"""Finds the Python to build with, and the one that a wheel is tagged for."""

import re
import sys
from functools import cache
from pathlib import Path

import msgspec

from wheel_check.formats.policy import numbers
from wheel_check.formats.wheel import Wheel
from wheel_check.util.errors import RunnerError, UsageError
from wheel_check.util.process import GUEST, query, tool


class Python(msgspec.Struct, frozen=True):
    executable: str
    build: str
    abi: str
    markers: dict[str, str]
    path: list[str]
    stdlib: str

    @property
    def version(self) -> str:
        return self.markers["python_full_version"]

    def site_packages(self, environment: Path) -> Path:
        return environment / "lib" / Path(self.stdlib).name / "site-packages"


@cache
def find_python(request: str | None) -> Python:
    """`request` is a path, or a version such as 3.12; None is the Python that runs us."""
    if request is None or "/" in request:
        executable = str(Path(request or sys.executable).absolute())
    else:
        version = re.sub(r"^(?:cp|py)3(\d+t?)$", r"3.\1", request)
        command = [tool("uv"), "python", "find", "--no-project", "--no-python-downloads", "--", version]
        executable = query(command).strip() or _from_pyenv(version)
    described = executable and query([executable, "-E", GUEST / "describe.py"])
    if not described:
        raise RunnerError(f"there is no Python {request} here", "Install it, or give its path with --python.")
    python = msgspec.json.decode(described.splitlines()[-1], type=Python)
    if python.markers["implementation_name"] != "cpython" or numbers(python.version) < (3, 9):
        raise UsageError(f"wheel-check validates wheels for CPython 3.9 and later, not {python.version}")
    return python


def _from_pyenv(version: str) -> str:
    """uv sees only the versions that pyenv has made active."""
    prefix = query(["pyenv", "prefix", version.removeprefix("python")]).strip()
    return prefix and f"{prefix}/bin/python"


def python_for(wheel: Wheel, request: str | None, built_with: str) -> Python:
    """The one asked for; else the version that built the wheel, our own, or the one in its tag."""
    python = find_python(request)
    if request is not None and not _can_install(python, wheel):
        raise UsageError(f"{wheel.path.name} is not for Python {python.version}", "Leave --python out.")
    if request is None and built_with and numbers(built_with)[:2] != numbers(python.version)[:2]:
        python = find_python(".".join(built_with.split(".")[:2]))
    if _can_install(python, wheel):
        return python
    return find_python(wheel.abis[0] if wheel.abis[0].startswith("cp") else wheel.pythons[-1])


def _can_install(python: Python, wheel: Wheel) -> bool:
    minor = numbers(python.version)[1]
    if any(abi.startswith("cp") for abi in wheel.abis):
        return python.abi in wheel.abis
    oldest = [int(found[1] or 0) for tag in wheel.pythons if (found := re.fullmatch(r"(?:py|cp)3(\d*)", tag))]
    is_exact = wheel.abis == ["none"] and wheel.pythons[0].startswith("cp")
    return minor in oldest if is_exact else min(oldest, default=0) <= minor
