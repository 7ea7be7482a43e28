"""The environments for build, smoke and test, with one torch throughout."""

import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheel_check import config
from wheel_check.errors import Error, RunnerError
from wheel_check.formats.loader import folder_of, is_relative
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.wheel import Wheel
from wheel_check.host import cache, host_packages
from wheel_check.host.pythons import Python
from wheel_check.host.uv import Uv, name_of
from wheel_check.process import GUEST, clean_variables
from wheel_check.record import Record
from wheel_check.secrets import redact

GUEST_PACKAGE = "_wheel_check"


@dataclass
class Environment:
    path: Path
    python: Python  # the one that it was made from
    pins: list[str]
    lent: Path  # links to the host's packages
    library_path: tuple[Path, ...] = ()

    @property
    def executable(self) -> Path:
        return self.path / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return self.python.site_packages(self.path)

    def version_of(self, name: str) -> str:
        return next((pin.partition("==")[2] or pin for pin in self.pins if name_of(pin) == name), "")

    def package_folder(self, name: str) -> Path | None:
        return next((site / name for site in (self.site_packages, self.lent) if (site / name).is_dir()), None)

    def variables(self) -> dict[str, str]:
        variables = clean_variables() | {"VIRTUAL_ENV": str(self.path)}
        for name, first in (("PATH", (self.path / "bin",)), ("LD_LIBRARY_PATH", self.library_path)):
            if first:
                variables[name] = os.pathsep.join(filter(None, [*map(str, first), variables.get(name)]))
        return variables


class Environments:
    def __init__(
        self, settings: config.Environment, record: Record, replay: Record | None, scratch: Path, log: Path
    ) -> None:
        self._settings, self._record, self._replay, self._scratch = settings, record, replay, scratch
        self._uv = Uv(scratch, log)
        self._resolved: dict[tuple[str, ...], list[str]] = {}
        self._hosted: dict[str, dict[str, Distribution]] = {}
        self._turns = {purpose: threading.RLock() for purpose in ("build", "smoke", "test")}

    @contextmanager
    def open(
        self,
        purpose: str,
        python: Python,
        wanted: Iterable[str],
        *,
        without: Iterable[str] = (),
        also: Iterable[str] = (),
    ) -> Iterator[Environment]:
        """`without` names the project itself, which must never come from an index. `also` adds constraints."""
        with self._turns[purpose]:  # waits for the same one being made ahead, instead of making another
            hosted = self.hosted(python)
            pins = self._resolve(purpose, python, sorted(set(wanted)), [*hosted, *filter(None, without)], list(also))
            identity = [python.executable, python.build, *self._uv.identify(pins)]
            with cache.environment(identity, lambda path: self._uv.create(python, path, pins)) as path:
                lent = path / "host-packages"
                environment = Environment(path, python, pins + [f"{n}=={d.version}" for n, d in hosted.items()], lent)
                if hosted:
                    lent.mkdir()
                    host_packages.link(hosted.values(), lent)
                    shutil.copyfile(GUEST / "lend.py", environment.site_packages / "_wheel_check_lend.py")
                    line = f"import _wheel_check_lend; _wheel_check_lend.start({str(cache.root() / 'bytecode')!a})\n"
                    (environment.site_packages / "host-packages.pth").write_text(line)
                yield environment

    @contextmanager
    def with_wheel(
        self, purpose: str, python: Python, wheel: Wheel, extra: Iterable[str] = ()
    ) -> Iterator[Environment]:
        own = [wheel.metadata.name, self._record.project]
        wanted = dependencies(wheel.metadata, python, extra, own)
        with self.open(purpose, python, wanted, without=own) as environment:
            self.note(purpose, environment)
            self._uv.install_wheel(environment.path, wheel.path)
            shutil.copytree(GUEST, environment.site_packages / GUEST_PACKAGE, dirs_exist_ok=True)
            # An RPATH into a dependency's folder leads nowhere when that dependency is the host's.
            searched = {folder_of(n, e) for n, elf in wheel.binaries.items() for e in elf.search_path if is_relative(e)}
            lent = (environment.lent / folder for folder in sorted(searched) if not folder.startswith("."))
            environment.library_path = tuple(folder for folder in lent if folder.is_dir())
            yield environment

    def note(self, purpose: str, environment: Environment) -> None:
        """Record what an environment holds. Its torch is the run's torch from now on."""
        self._record.environments[purpose] = sorted(map(redact, environment.pins))
        self._record.python = self._record.python or environment.python.version
        if len(self._record.wheels) < 2:
            self._record.torch = self._record.torch or redact(environment.version_of("torch"))

    def hosted(self, python: Python) -> dict[str, Distribution]:
        if python.executable not in self._hosted:
            self._hosted[python.executable] = host_packages.closure(python, self._settings.host_packages)
        return self._hosted[python.executable]

    def _resolve(
        self, purpose: str, python: Python, wanted: list[str], without: list[str], also: list[str]
    ) -> list[str]:
        constraints = [*self._settings.constraints, *also]
        if torch := self._record.torch:
            constraints += [] if " @ " in torch else [f"torch=={torch}"]
        if self._replay:
            constraints += [pin for pin in self._replay.environments.get(purpose, ()) if "==" in pin]
        self._check_hosted(python, [*wanted, *constraints])
        key = (python.executable, *wanted, "", *sorted(set(map(name_of, without))), "", *constraints)
        if key not in self._resolved:
            self._resolved[key] = self._uv.resolve(python, wanted, constraints, without)
        return self._resolved[key]

    def _check_hosted(self, python: Python, lines: list[str]) -> None:
        """uv never sees the host's packages, so it cannot tell that one of them does not fit."""
        hosted = self.hosted(python)
        for line in lines:
            if not (own := hosted.get(name_of(line))) or not host_packages.applies(requirement := parse(line), python):
                continue
            if not host_packages.accepts(requirement, own.version):
                hint = "Build and test on the same image, with a host package that the project accepts."
                raise RunnerError(f"this run needs {requirement}, but the host has {own.version}", hint)


def parse(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise Error(f"'{line}' is no requirement", "Correct it in the project's metadata.") from None


def dependencies(metadata: Metadata, python: Python, more: Iterable[str], own_names: Iterable[str]) -> list[str]:
    """What the wheel needs on this Python, and `more`. A mention of the project itself becomes its extras."""
    own = set(map(canonicalize_name, own_names))
    wanted, extras = [], [""]
    for extra in extras:
        for requirement in [*metadata.requirements, *(() if extra else map(parse, more))]:
            if not host_packages.applies(requirement, python, extra):
                continue
            if canonicalize_name(requirement.name) in own:
                extras += sorted(requirement.extras - set(extras))
            else:
                bare = Requirement(str(requirement))
                bare.marker = None
                wanted.append(str(bare))
    return wanted
