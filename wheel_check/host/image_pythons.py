"""Finds a Python inside an image: where manylinux images keep them, or else on PATH."""

import re
import sys
from contextlib import suppress
from pathlib import Path

from wheel_check.host.pythons import Python, find_python
from wheel_check.util.errors import RunnerError, UsageError

MANYLINUX_PYTHONS = Path("/opt/python")
_VERSION = re.compile(r"(?:python|cp|py)?3\.?(?P<minor>\d+)(?P<patch>\.\d+)?(?P<threads>t?)")
_OLDEST_MINOR = 9


def portable_request(request: str | None) -> str | None:
    """Return a request for a Python as a version, such as 3.12 or 3.13.1t. A path stands for its Python's version."""
    if request is None:
        return None
    found = _VERSION.fullmatch(request) or _VERSION.match(find_python(request).abi)
    assert found
    return f"3.{found['minor']}{found['patch'] or ''}{found['threads']}"


def abi_of(version: str) -> str:
    """Return the ABI of a version: cp313t for 3.13.1t."""
    return _VERSION.sub(r"cp3\g<minor>\g<threads>", version)


def find_image_python(version: str | None, image: str) -> Python:
    """Return this system's Python of that version. For None, return the nearest to the one that runs wheel-check."""
    listed = _manylinux_pythons()
    own = f"3.{sys.version_info.minor}{'t' * ('t' in sys.abiflags)}"
    wanted = _VERSION.fullmatch(version or own)
    assert wanted
    in_opt = listed.get(f"3.{wanted['minor']}{wanted['threads']}")
    candidates = [in_opt, wanted[0]]
    if version is None:
        others = (name for name in listed if not name.endswith("t"))
        nearest = min(others, key=lambda name: abs(int(name[2:]) - sys.version_info.minor - 0.1), default="")
        candidates += [listed.get(nearest), f">=3.{_OLDEST_MINOR}"]
    for candidate in filter(None, candidates):
        with suppress(RunnerError, UsageError):
            python = find_python(candidate)
            if not wanted["patch"] or python.version.endswith(wanted["patch"]):
                return python
    hint = f"Under {MANYLINUX_PYTHONS} it has {', '.join(listed) or 'none'}. Choose another Python or another image."
    raise RunnerError(f"the image {image} has no Python {version or f'3.{_OLDEST_MINOR} or later'}", hint)


def _manylinux_pythons() -> dict[str, str]:
    """Return the path of each supported Python in a folder such as cp313-cp313t, by its version, oldest first."""
    found = {}
    for executable in sorted(MANYLINUX_PYTHONS.glob("cp3*/bin/python"), key=lambda path: path.parts[-3].zfill(20)):
        version = _VERSION.fullmatch(executable.parts[-3].partition("-")[2])
        if version and int(version["minor"]) >= _OLDEST_MINOR:
            found[f"3.{version['minor']}{version['threads']}"] = str(executable)
    return found
