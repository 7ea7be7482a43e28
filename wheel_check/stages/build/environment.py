"""The Python environment that the build backend runs in."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Self

from wheel_check.host import cache, host_packages
from wheel_check.host.environments import Environments, Request
from wheel_check.host.pythons import Python
from wheel_check.host.requirements import accepts, applies, name_of, parse_requirement, torch_constraints
from wheel_check.host.venv import Environment
from wheel_check.util.errors import UsageError
from wheel_check.util.files import move


class BuildEnvironment:
    """An isolated environment in the build folder or, without isolation, the given Python as it is.

    An isolated one comes from the cache, and goes back there at the end of the `with` block.
    """

    def __init__(
        self, environments: Environments, python: Python, build_dir: Path, constraints: Sequence[str], *, isolated: bool
    ) -> None:
        self._environments, self._python, self._constraints = environments, python, constraints
        self._build_dir, self._path = build_dir, build_dir / "env"
        self._is_isolated = isolated
        self._requirements: list[str] = []
        self._stack = ExitStack()
        self.isolated: Environment | None = None  # set by `provide`
        self.torch = ""  # the version that the build uses, if it asked for torch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def executable(self) -> Path:
        """The Python that runs the backend."""
        return self._path / "bin/python" if self._is_isolated else Path(self._python.executable)

    @property
    def variables(self) -> dict[str, str]:
        """The variables that activate it, apart from PATH."""
        return {"VIRTUAL_ENV": str(self._path)} if self._is_isolated else {}

    def provide(self, requirements: Iterable[str]) -> None:
        """Make these packages available, in addition to those of earlier calls."""
        self._requirements += requirements
        if self._is_isolated:
            self._install()
            return
        if missing := [line for line in self._requirements if not self.has(line)]:
            raise UsageError(f"with build.isolation = false, {self._python.executable} needs {', '.join(missing)}")
        torch = host_packages.installed(self._python, "torch")
        if torch and "torch" in map(name_of, self._requirements):
            self.torch = torch.version

    def provide_missing(self, requirements: Iterable[str]) -> None:
        """Make these packages available, and keep the environment as it is if it has them all."""
        if missing := [line for line in requirements if not self.has(line)]:
            self.provide(missing)

    def torch_version(self) -> str:
        """Return the version of the torch that the build can import, asked for or not, or "" if there is none."""
        folders = self._python.path
        if self._is_isolated:
            folders = [str(self._python.site_packages(self._path)), str(self._path / "host-packages")]
        return next((package.version for package in distributions(name="torch", path=folders)), "")

    def has(self, line: str) -> bool:
        """Return whether a requirement is satisfied already."""
        requirement = parse_requirement(line)
        if not applies(requirement, self._python):
            return True
        if self.isolated:
            version = "" if requirement.extras else self.isolated.version_of(name_of(line))
        else:
            package = host_packages.installed(self._python, requirement.name)
            version = package.version if package else ""
        return version[:1].isdigit() and accepts(requirement, version)

    def _install(self) -> None:
        self._stack.close()
        constraints = [*self._constraints, *torch_constraints(self.torch)]
        request = Request("build", self._python, self._requirements, constraints)
        cached = self._stack.enter_context(self._environments.open(request))
        # It is moved, not linked: build tools resolve links, and would write the cache's path into the wheel.
        move(cached.path, self._path, source_inside=cache.root(), target_inside=self._build_dir)
        self._stack.callback(move, self._path, cached.path, source_inside=self._build_dir, target_inside=cache.root())
        self.isolated = replace(cached, path=self._path)
        self.torch = cached.version_of("torch")
