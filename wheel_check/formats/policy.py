"""What every system with a Linux platform tag has, from auditwheel's policy data."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from wheel_check.formats.elf import Elf

_LEGACY = {"manylinux1": "manylinux_2_5", "manylinux2010": "manylinux_2_12", "manylinux2014": "manylinux_2_17"}
_LOADER = re.compile(r"ld-linux.*|ld64\.so\.\d|ld-musl-.*")
_MUSL = re.compile(r"libc\.musl-.*|libc\.so|ld-musl-.*")


class Platform(NamedTuple):
    """A Linux platform tag, such as manylinux_2_28_x86_64."""

    family: str  # manylinux, musllinux or linux
    version: tuple[int, ...]
    cpu: str

    def __str__(self) -> str:
        return "_".join([self.family, *map(str, self.version), self.cpu])

    @property
    def tags(self) -> list[str]:
        """The tag, and its older spelling where there is one."""
        return [str(self), *(f"{old}_{self.cpu}" for old, new in _LEGACY.items() if f"{new}_{self.cpu}" == str(self))]

    def provides(self, library: str) -> bool:
        """Return whether every system with this tag has the library."""
        if _LOADER.fullmatch(library) or (self.family != "manylinux" and _MUSL.fullmatch(library)):
            return True
        # libX11 cannot be installed without libxcb, which is why auditwheel never grafts that.
        return library.replace("libxcb.so.1", "libX11.so.6") in self._policy()["lib_whitelist"]

    def forbidden_symbols(self, library: str) -> list[str]:
        """Return the symbols of a system library that some systems with this tag lack."""
        return list(self._policy()["blacklist"].get(library, ()))

    def allows(self, version: str) -> bool:
        """Return whether every system with this tag has a symbol version, such as GLIBCXX_3.4.29."""
        name, _, number = version.partition("_")
        if self.family != "manylinux":
            return True
        if name == "GLIBC" and number[:1].isdigit():
            return numbers(number)[:2] <= self.version
        is_beyond_data = self.version > _policies(self.family)[-1][0]
        known = self._policy()["symbol_versions"].get(self.cpu, {})
        return is_beyond_data or name not in known or number in known[name]

    def _policy(self) -> Any:
        """Return auditwheel's policy. Between two policies the newer one applies, which cannot give a false error."""
        policies = _policies("musllinux" if self.family == "musllinux" else "manylinux")
        for version, policy in policies:
            if self.version and version >= self.version:
                return policy
        return policies[-1][1]


@cache
def parse_platform(tag: str, cpu: str = "") -> Platform | None:
    """Return the Linux platform that a tag names, or None. `cpu` completes a tag that was written without one."""
    start, _, rest = tag.partition("_")
    found = re.fullmatch(r"(manylinux|musllinux|linux)((?:_\d+_\d+)?)_?(\w*)", f"{_LEGACY.get(start, start)}_{rest}")
    if not found:
        return None
    family, version, stated_cpu = found.groups()
    needs_version = family != "linux"
    if needs_version != bool(version):
        return None
    return Platform(family, numbers(version), stated_cpu or cpu)


def known_platforms(family: str, cpu: str) -> list[Platform]:
    """Return the platforms that auditwheel has a policy for, oldest first."""
    return [Platform(family, version, cpu) for version, p in _policies(family) if cpu in p["symbol_versions"]]


def libc_family(elf: Elf) -> str:
    """Return "manylinux" for a binary that needs glibc, "musllinux" for musl, and "" for neither."""
    names = [*elf.needed, elf.interpreter.rpartition("/")[2]]
    if any(map(_MUSL.fullmatch, names)):
        return "musllinux"
    if "libc.so.6" in names or any(map(_LOADER.fullmatch, names)):
        return "manylinux"
    return ""


def numbers(text: str) -> tuple[int, ...]:
    """Return the numbers in a text, for comparing versions."""
    return tuple(map(int, re.findall(r"\d{1,9}", text)))


@cache
def _policies(family: str) -> list[tuple[tuple[int, ...], Any]]:
    spec = find_spec("auditwheel")  # found, not imported: only the data is of use here
    assert spec and spec.origin
    data = json.loads((Path(spec.origin).parent / "policy" / f"{family}-policy.json").read_bytes())
    return sorted(((numbers(p["name"]), p) for p in data if p["name"] != "linux"), key=lambda pair: pair[0])
