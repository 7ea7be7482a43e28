"""Finds the Python to build with, and the one that a wheel is tagged for."""

import os
import posixpath
import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

from wheel_check.formats.policy import numbers
from wheel_check.formats.wheel import Wheel
from wheel_check.host.cache import uv_variables
from wheel_check.util.errors import RunnerError, UsageError
from wheel_check.util.process import GUEST, clean_env, query, tool


class Python(msgspec.Struct, frozen=True):
    """An interpreter, as guest/describe.py reports it."""

    executable: str
    build: str  # sys.version
    abi: str  # such as cp312 or cp313t
    markers: dict[str, str]  # for the markers of requirements
    path: list[str]  # sys.path
    stdlib: str
    include: str  # the folder of Python.h

    @property
    def version(self) -> str:
        """The full version, such as 3.12.1."""
        return self.markers["python_full_version"]

    def site_packages(self, environment: Path) -> Path:
        """Return the folder that packages are installed into, in an environment made from this Python."""
        return environment / "lib" / Path(self.stdlib).name / "site-packages"

    def bytecode_of(self, module: str) -> str:
        """Return the path of the file in which this Python caches a module's bytecode."""
        folder, name = posixpath.split(module)
        tag = "cpython-" + self.markers["python_version"].replace(".", "")
        return posixpath.join(folder, "__pycache__", f"{name.removesuffix('.py')}.{tag}.pyc")


@cache
def find_python(request: str | None) -> Python:
    """Return the Python at a path, or with a version such as 3.12. For None, return the one that runs wheel-check."""
    if request is None or "/" in request:
        executable = str(Path(request or sys.executable).absolute())
    else:
        executable = find_executable(re.sub(r"^(?:cp|py)3(\d+t?)$", r"3.\1", request))
    described = executable and query([executable, "-E", GUEST / "describe.py"])
    if not described:
        raise RunnerError(f"there is no Python {request} here", "Install it, or give its path with --python.")
    python = msgspec.json.decode(described.splitlines()[-1], type=Python)
    if python.markers["implementation_name"] != "cpython" or numbers(python.version) < (3, 9):
        raise UsageError(f"wheel-check validates wheels for CPython 3.9 and later, not {python.version}")
    return python


@cache
def find_executable(version: str) -> str:
    """Return the path of a Python with this version, or "" if the machine has none."""
    command = [tool("uv"), "python", "find", "--no-project", "--no-python-downloads", "--", version]
    variables = clean_env() | uv_variables()
    variables["PATH"] = ":".join(map(_without_pyenv_shims, variables.get("PATH", os.defpath).split(":")))
    return query(command, variables=variables).strip() or _from_pyenv(version) or _own(version)


@cache
def _without_pyenv_shims(folder: str) -> str:
    """Return a folder of PATH, or for pyenv's shims the folders that they lead to. Each shim that fails takes 0.2 s."""
    if not folder.endswith("pyenv/shims"):
        return folder
    prefixes = query(["pyenv", "prefix"]).strip()
    return ":".join(f"{prefix}/bin" for prefix in prefixes.split(":")) if prefixes else folder


def _own(version: str) -> str:
    """Return the Python that runs wheel-check, if it has this version. It need not be on PATH."""
    own = f"{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}"
    return sys.executable if version.removeprefix("python") == own else ""


def _from_pyenv(version: str) -> str:
    """Return the path of one of pyenv's Pythons, or "". uv sees only those that pyenv has made active."""
    prefix = query(["pyenv", "prefix", version.removeprefix("python")]).strip()
    return f"{prefix}/bin/python" if prefix else ""


def python_for(wheel: Wheel, request: str | None, built_with: str) -> Python:
    """Return the Python to install the wheel with.

    That is the requested one. Without a request it is the version that built the wheel, or else our own. If that
    cannot install the wheel, it is the version in the wheel's tag.
    """
    python = find_python(request)
    if request is not None and not _can_install(python, wheel):
        raise UsageError(f"{wheel.path.name} is not for Python {python.version}", "Leave --python out.")
    if request is None and built_with and numbers(built_with)[:2] != numbers(python.version)[:2]:
        python = find_python(request_for_build(built_with, [wheel.path.name]))
    if _can_install(python, wheel):
        return python
    tag = wheel.abis[0] if wheel.abis[0].startswith("cp") else wheel.pythons[-1]
    return find_python(tag)


def request_for_build(version: str, wheel_names: Iterable[str]) -> str:
    """Return how to ask for the Python that built these wheels, such as 3.12 or 3.14t. `version` is its full one."""
    is_free_threaded = any(re.search(r"-cp3\d+t-[^-]+$", name) for name in wheel_names)
    return ".".join(version.split(".")[:2]) + ("t" if version and is_free_threaded else "")


def tagged_minor_versions(wheel: Wheel) -> list[int]:
    """Return the minor versions of Python 3 in the wheel's tag: [9] for cp39, and [0] for py3."""
    matches = (re.fullmatch(r"(?:py|cp)3(\d*)", tag) for tag in wheel.pythons)
    return [int(match[1] or 0) for match in matches if match]


def _can_install(python: Python, wheel: Wheel) -> bool:
    minor = numbers(python.version)[1]
    if any(abi.startswith("cp") for abi in wheel.abis):
        return python.abi in wheel.abis
    if wheel.abis == ["abi3"] and python.abi.endswith("t"):
        return False  # a free-threaded Python does not have the stable ABI
    tagged = tagged_minor_versions(wheel)
    if wheel.abis == ["none"] and wheel.pythons[0].startswith("cp"):
        return minor in tagged  # cp311-none is for 3.11 only, but py311-none and cp311-abi3 are for later ones too
    return min(tagged, default=0) <= minor
