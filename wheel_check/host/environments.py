"""Makes the virtual environments for build, smoke and test."""

import shutil
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import Distribution
from pathlib import Path

from wheel_check.config import schema
from wheel_check.formats.loader import folder_of, is_relative
from wheel_check.formats.wheel import Wheel
from wheel_check.host import cache, host_packages
from wheel_check.host.pythons import Python
from wheel_check.host.requirements import accepts, applies, name_of, parse_requirement
from wheel_check.host.uv import Uv
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.util.errors import RunnerError
from wheel_check.util.process import GUEST


@dataclass(frozen=True)
class Request:
    """What an environment must hold."""

    purpose: str  # its name in the record, such as build, smoke or test
    python: Python
    requirements: Sequence[str]
    constraints: Sequence[str] = ()  # in addition to the configured ones
    own_names: Sequence[str] = ()  # of the project itself, which must never come from an index
    lowest: Sequence[str] = ()  # names among the requirements: take the lowest version that has a wheel for this Python
    configured_constraints: bool = True  # whether `environment.constraints` apply


class Environments:
    """Resolves requests and hands out environments from the cache.

    `replayed_pins` has the pins of an earlier run for each purpose. They become constraints.
    """

    def __init__(
        self, settings: schema.Environment, replayed_pins: Mapping[str, list[str]], scratch: Path, log: Path
    ) -> None:
        self._settings, self._replayed_pins = settings, replayed_pins
        self._uv = Uv(scratch, log)
        self._resolved: dict[tuple[str, ...], list[str]] = {}
        self._host_packages: dict[str, dict[str, Distribution]] = {}
        self._locks: dict[str, threading.RLock] = defaultdict(threading.RLock)

    @contextmanager
    def open(self, request: Request) -> Iterator[Environment]:
        """Return an environment that only the caller uses until the end of the block."""
        python = request.python
        with self._locks[request.purpose]:  # if the same one is being prefetched, wait and do not make a second
            from_host = self._host_packages_of(python)
            pins = self._resolve(request)
            identity = [python.executable, python.build, *self._uv.identify(pins)]
            with cache.environment(identity, lambda path: self._uv.create(python, path, pins)) as path:
                host_pins = [f"{name}=={package.version}" for name, package in from_host.items()]
                environment = Environment(path, python, pins + host_pins)
                if from_host:
                    _add_host_packages(environment, from_host.values())
                yield environment

    def install_wheel(self, environment: Environment, wheel: Wheel) -> Environment:
        """Install the wheel and our guest code, and return the environment to run them in."""
        self._uv.install_wheel(environment.path, wheel.path)
        shutil.copytree(GUEST, environment.site_packages / GUEST_PACKAGE, dirs_exist_ok=True)
        # An RPATH into a dependency's folder leads nowhere when that dependency is a host package.
        searched = {
            folder_of(member, entry)
            for member, elf in wheel.binaries.items()
            for entry in elf.search_path
            if is_relative(entry)
        }
        folders = (environment.host_packages / folder for folder in sorted(searched) if not folder.startswith("."))
        return replace(environment, library_path=tuple(folder for folder in folders if folder.is_dir()))

    def _host_packages_of(self, python: Python) -> dict[str, Distribution]:
        if python.executable not in self._host_packages:
            found = host_packages.with_dependencies(python, self._settings.host_packages)
            self._host_packages[python.executable] = found
        return self._host_packages[python.executable]

    def _resolve(self, request: Request) -> list[str]:
        python = request.python
        requirements = sorted(set(request.requirements))
        replayed = [pin for pin in self._replayed_pins.get(request.purpose, ()) if "==" in pin]
        configured = self._settings.constraints if request.configured_constraints else ()
        constraints = [*configured, *request.constraints, *replayed]
        excluded = sorted({name_of(name) for name in (*self._host_packages_of(python), *request.own_names) if name})
        self._check_host_packages(python, [*requirements, *constraints])
        key = (python.executable, *requirements, "", *excluded, "", *constraints, "", *request.lowest)
        if key not in self._resolved:
            if lowest := set(map(name_of, request.lowest)):
                direct = [line for line in requirements if name_of(line) in lowest]
                pins = self._uv.resolve(python, direct, constraints, excluded, lowest=True)
                constraints += [pin for pin in pins if name_of(pin) in lowest]
            self._resolved[key] = self._uv.resolve(python, requirements, constraints, excluded)
        return self._resolved[key]

    def _check_host_packages(self, python: Python, lines: list[str]) -> None:
        """Raise an error if a host package does not satisfy these requirements. uv never sees those packages."""
        from_host = self._host_packages_of(python)
        for line in lines:
            if package := from_host.get(name_of(line)):
                requirement = parse_requirement(line)
                if applies(requirement, python) and not accepts(requirement, package.version):
                    hint = "Build and test on the same image, with a host package that the project accepts."
                    raise RunnerError(f"this run needs {requirement}, but the host has {package.version}", hint)


def _add_host_packages(environment: Environment, packages: Iterable[Distribution]) -> None:
    environment.host_packages.mkdir()
    host_packages.link(packages, environment.host_packages)
    hook = f"{GUEST_PACKAGE}_host_packages"
    shutil.copyfile(GUEST / "host_packages_hook.py", environment.site_packages / f"{hook}.py")
    bytecode = str(cache.root() / "bytecode")
    (environment.site_packages / "host-packages.pth").write_text(f"import {hook}; {hook}.start({bytecode!a})\n")
