"""Makes the virtual environments for build, smoke and test."""

import re
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import Distribution
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config import schema
from wheel_check.formats.loader import folder_of, is_relative
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.wheel import Wheel
from wheel_check.host import cache, host_packages, shared_torch
from wheel_check.host.installed_files import share_package
from wheel_check.host.pythons import Python
from wheel_check.host.requirement_files import may_name_local_paths, replace_with_stub, requirements_in, split_list
from wheel_check.host.requirements import accepts, applies, exactly, name_of, parse_requirement
from wheel_check.host.torch_index import TorchIndex
from wheel_check.host.uv import Query, Resolution, Uv
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.util.errors import RunnerError
from wheel_check.util.process import GUEST
from wheel_check.util.threads import pool


@dataclass(frozen=True)
class Request:
    """What an environment must hold."""

    purpose: str  # its name in the record, such as build, smoke or test
    python: Python
    requirements: Sequence[str]  # may have "-r FILE" and "-c FILE" lines
    constraints: Sequence[str] = ()  # in addition to the configured ones
    own_names: Sequence[str] = ()  # of the project itself, which must never come from an index
    lowest: Sequence[str] = ()  # names among the requirements: take the lowest version that has a wheel for this Python
    configured_constraints: bool = True  # whether `environment.constraints` apply
    metadata: Metadata | None = None  # of the wheel that will be installed, if one will
    keeps_nothing: bool = False  # not even bytecode stays in the cache, because a person works in it


@dataclass(frozen=True)
class _Opened:
    """An environment that is ours until `stack` is closed."""

    environment: Environment
    identity: list[str]
    slot: cache.Slot
    stack: ExitStack


class Environments:
    """Resolves requests and hands out environments from the cache.

    `replayed_pins` has the pins of an earlier run for each purpose. They become constraints. `copy_project` returns a
    new copy of the folder `project`, in which uv may build the local packages that a requirements file names.
    """

    def __init__(
        self,
        settings: schema.Environment,
        replayed_pins: Mapping[str, list[str]],
        project: Path,
        copy_project: Callable[[], Path],
        uv: Uv,
    ) -> None:
        self._settings, self._replayed_pins, self._uv = settings, replayed_pins, uv
        self._torch_index = TorchIndex(settings.torch_index, uv, uv.scratch) if settings.torch_index else None
        self._project, self._copy_project = project, copy_project
        self._resolved: dict[str, Resolution] = {}
        self._host_packages: dict[str, dict[str, Distribution]] = {}
        self._locks: dict[str, threading.RLock] = defaultdict(threading.RLock)
        self._shared = shared_torch.SharedCopies()
        self._opened_ahead: dict[str, _Opened] = {}
        self._closing, self._is_closed = threading.Lock(), False

    @contextmanager
    def open(self, request: Request) -> Iterator[Environment]:
        """Return an environment that only the caller uses until the end of the block."""
        with self._locks[request.purpose]:  # if the same one is being prefetched, wait and do not make a second
            resolution = self._resolve(request)
            opened = self._opened_ahead.pop(request.purpose, None)
            fits = opened and opened.identity == self._identity(request.python, resolution)
            if opened and not (fits and opened.slot.is_intact()):
                opened.stack.close()
                opened = None
            opened = opened or self._open(request, resolution)
            with opened.stack:
                yield opened.environment

    def open_ahead(self, request: Request, prepare: Callable[[Environment, ExitStack], Environment]) -> None:
        """Open and prepare an environment for the next `open` with this purpose, which checks that it still fits."""
        with self._locks[request.purpose]:
            if earlier := self._opened_ahead.pop(request.purpose, None):
                earlier.stack.close()
            opened = self._open(request, self._resolve(request))
            with opened.stack as stack:
                environment = prepare(opened.environment, stack)
                with self._closing:
                    if not self._is_closed:
                        self._opened_ahead[request.purpose] = replace(
                            opened, environment=environment, stack=stack.pop_all()
                        )

    def close(self) -> None:
        """Give back the environments that were opened ahead and never used."""
        with self._closing:
            self._is_closed = True
        for purpose in list(self._opened_ahead):
            if opened := self._opened_ahead.pop(purpose, None):
                opened.stack.close()

    def resolve(self, request: Request) -> list[str]:
        """Return the pins that the request's environment would have, apart from host packages."""
        return self._resolve(request).pins

    def install_wheel(self, environment: Environment, wheel: Wheel, source: Environment | None = None) -> Environment:
        """Install the wheel and our guest code, and return the environment to run them in.

        With `source`, the two environments share the wheel's files and their bytecode.
        """
        if source:
            with self._uv.unpacked.linking():
                share_package(wheel.dist_info, source, environment)
        else:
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

    def _open(self, request: Request, resolution: Resolution) -> _Opened:
        python = request.python
        identity = self._identity(python, resolution)
        torch, _ = shared_torch.split(resolution)
        with ExitStack() as stack:
            key = identity
            create: cache.Create = partial(self._create, python, resolution)
            if torch.pins:
                copy = stack.enter_context(self._shared.lock(self._identity(python, torch)))
                key = [*identity, copy.folder.name]
                create = partial(self._create_linked, copy, python, resolution)
            slot = stack.enter_context(cache.environment(key, create, keeps_nothing=request.keeps_nothing))
            from_host = self._host_packages_of(python)
            host_pins = [f"{name}=={package.version}" for name, package in from_host.items()]
            environment = Environment(slot.path, python, resolution.pins + host_pins)
            if from_host:
                _add_host_packages(environment, from_host.values())
            return _Opened(environment, identity, slot, stack.pop_all())

    def _host_packages_of(self, python: Python) -> dict[str, Distribution]:
        if python.executable not in self._host_packages:
            found = host_packages.with_dependencies(python, self._settings.host_packages)
            self._host_packages[python.executable] = found
        return self._host_packages[python.executable]

    def _identity(self, python: Python, resolution: Resolution) -> list[str]:
        identity = [python.executable, python.build, *self._uv.identify(resolution, self._project)]
        return [*identity, self._settings.torch_index] if resolution.from_torch_index else identity

    def _create(self, python: Python, resolution: Resolution, path: Path) -> None:
        self._uv.create(python, path)
        (self._torch_index or self._uv).install(path, resolution)

    def _create_linked(self, copy: cache.Slot, python: Python, resolution: Resolution, path: Path) -> cache.Manifest:
        torch, rest = shared_torch.split(resolution)
        with pool(2) as threads:
            tasks = [
                threads.submit(self._create, python, rest, path),
                threads.submit(self._shared.prepare, copy, partial(self._create, python, torch)),
            ]
        for task in tasks:
            task.result()
        # The links come last, because uv would write through one where two packages have the same file.
        return self._shared.link(copy, path)

    def _resolve(self, request: Request) -> Resolution:
        query = self._query(request)
        self._check_host_packages(query)
        extras = request.metadata.raw.get("requires_dist") if request.metadata and query.requirement_files else None
        key = repr((_without_settled_ranges(query), request.lowest, extras))
        if key not in self._resolved:
            if request.lowest:
                query = replace(query, constraints=[*query.constraints, *self._lowest_pins(query, request.lowest)])
            flags = []
            if query.requirement_files:
                needs_project = may_name_local_paths([*query.requirement_files, *query.constraint_files])
                folder = self._copy_project() if needs_project else Path(mkdtemp(dir=self._uv.scratch))
                query = replace(query, folder=folder)
            if query.folder and request.metadata:
                name = name_of(next(filter(None, reversed(request.own_names))))  # the name before any renaming
                stub = replace_with_stub(query.folder, name, request.metadata, request.python)
                excluded = [other for other in query.excluded if other != name]
                query = replace(query, requirements=[*query.requirements, stub], excluded=excluded)
                flags.append(f"--no-emit-package={name}")
            self._resolved[key] = (self._torch_index or self._uv).resolve(query, flags)
        return self._resolved[key]

    def _query(self, request: Request) -> Query:
        user_supplied = self._settings.user_supplied if request.metadata else ()
        wanted = split_list(sorted({*request.requirements, *user_supplied}), self._project)
        limits = split_list(self._settings.constraints if request.configured_constraints else (), self._project)
        replayed = [exactly(pin) for pin in self._replayed_pins.get(request.purpose, ()) if "==" in pin]
        not_from_index = (*self._host_packages_of(request.python), *request.own_names)
        return Query(
            request.python,
            wanted.plain,
            constraints=[*limits.plain, *request.constraints, *replayed],
            excluded=sorted({name_of(name) for name in not_from_index if name}),
            requirement_files=wanted.requirement_files,
            constraint_files=[*wanted.constraint_files, *limits.requirement_files, *limits.constraint_files],
        )

    def _lowest_pins(self, query: Query, names: Sequence[str]) -> list[str]:
        """Return pins for the lowest versions of these packages that the query allows and that have a wheel."""
        lowest = set(map(name_of, names))
        direct = [line for line in query.requirements if name_of(line) in lowest]
        flags = ["--resolution=lowest-direct", *(f"--only-binary={name}" for name in sorted(lowest))]
        resolution = self._uv.resolve(replace(query, requirements=direct, requirement_files=()), flags)
        return [pin for pin in resolution.pins if name_of(pin) in lowest]

    def _check_host_packages(self, query: Query) -> None:
        """Raise an error if a host package does not satisfy the query. uv never sees those packages."""
        python = query.python
        if not (from_host := self._host_packages_of(python)):
            return
        in_files = requirements_in([*query.requirement_files, *query.constraint_files])
        for line in (*query.requirements, *query.constraints, *in_files):
            if package := from_host.get(name_of(line)):
                requirement = parse_requirement(line)
                if applies(requirement, python) and not accepts(requirement, package.version):
                    hint = "Build and test on the same image, with a host package that the project accepts."
                    raise RunnerError(f"this run needs {requirement}, but the host has {package.version}", hint)


def _without_settled_ranges(query: Query) -> Query:
    """Return an equivalent query, without the ranges that accept the one version that a constraint allows.

    The repair stage narrows the wheel's range for torch, and that is no reason to resolve again.
    """
    settled = dict(line.split("===", 1) for line in query.constraints if re.fullmatch(r"[\w.-]+===[\w.+!]+", line))
    lines = set()
    for line in query.requirements:
        is_plain_range = name_of(line) in settled and not set(line) & set("[;@")
        is_settled = is_plain_range and accepts(parse_requirement(line), settled[name_of(line)])
        lines.add(name_of(line) if is_settled else line)
    return replace(query, requirements=sorted(lines))


def _add_host_packages(environment: Environment, packages: Iterable[Distribution]) -> None:
    environment.host_packages.mkdir()
    host_packages.link(packages, environment.host_packages)
    hook = f"{GUEST_PACKAGE}_host_packages"
    shutil.copyfile(GUEST / "host_packages_hook.py", environment.site_packages / f"{hook}.py")
    bytecode = str(cache.folder("bytecode"))
    (environment.site_packages / "host-packages.pth").write_text(f"import {hook}; {hook}.start({bytecode!a})\n")
