"""Runs the project's build backend or build command, with variables that are the same on every machine."""

import math
import os
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import build

from wheel_check.config.identity import Identity
from wheel_check.config.project import Project
from wheel_check.config.schema import Build, env_as_text
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.sdist import extract_sdist
from wheel_check.host import cache, compilers
from wheel_check.host.pythons import Python
from wheel_check.host.venv import path_with_pip
from wheel_check.stages.build.hook_server import UNREAD_VARIABLES, start_hook_server
from wheel_check.util import process
from wheel_check.util.console import short_path
from wheel_check.util.errors import Error, UsageError
from wheel_check.util.files import remove, replace
from wheel_check.util.shell import shell_command

# These backends build in a random folder unless their `build-dir` setting names one.
_BACKENDS_WITH_BUILD_DIR = ("mesonpy", "scikit_build_core.build")


class BuildFailed(Exception):
    """A step of the build ended with an exit status other than 0."""

    def __init__(self, step: str, status: int) -> None:
        self.step, self.status = step, status


@dataclass(frozen=True)
class Built:
    """The files that a build wrote."""

    wheels: list[Path]
    sdists: list[Path]
    used_sdist: Path | None  # the one that the wheels were built from


class Builder:
    """Builds the project whose copy is at `tree`, inside `build_dir`, with `python` as `executable`.

    `variables` are set for every command of the build, in addition to the fixed and the configured ones.
    """

    def __init__(
        self,
        settings: Build,
        project: Project,
        build_dir: Path,
        tree: Path,
        python: Python,
        executable: Path,
        variables: Mapping[str, str],
        log: Path,
    ) -> None:
        self._settings, self._project, self._executable, self._log = settings, project, executable, log
        self.build_dir, self.tree, self._python = build_dir, tree, python
        self._deadline = time.monotonic() + (settings.timeout or math.inf)
        self._stack = ExitStack()
        for folder in ("tmp", "out"):
            (build_dir / folder).mkdir()
        configured = {name: value for name, value in env_as_text(settings.env).items() if "{version}" not in value}
        self.variables = {
            **process.clean_env(),
            **cache.tool_caches(),
            "TZ": "UTC",
            "LC_ALL": "C.UTF-8",
            "PYTHONHASHSEED": "0",
            "TMPDIR": str(build_dir / "tmp"),
            "PWD": str(tree),
            "WHEEL_CHECK_OUT": str(build_dir / "out"),
            **variables,
            **configured,
        }
        self.toolchain = compilers.versions(self.variables)
        path = f"{executable.parent}:{self.variables.get('PATH', os.defpath)}"
        self.variables["PATH"] = path_with_pip(path, executable, build_dir / "pip")
        self.installed_cache = compilers.find_cache(self.variables)
        is_cache_off = os.environ.get("WHEEL_CHECK_COMPILER_CACHE") == "off" or "CCACHE_DISABLE" in self.variables
        self.launcher = compilers.Launcher(build_dir / "compilers", "" if is_cache_off else self.installed_cache)
        self.variables |= self.launcher.install(self.variables, self.toolchain)
        self.launcher.hide_python_version(python, tree)
        self.launcher.compile_ahead(python)

    def close(self) -> None:
        """End the process that the backend's hooks are forked from."""
        self._stack.close()

    def declared_requirements(self) -> list[str]:
        """Return the build requirements of the configuration and of pyproject.toml."""
        if self._settings.command:
            return list(self._settings.requires)
        return [*self._settings.requires, *sorted(self._backend().build_system_requires)]

    def run_before_commands(self) -> None:
        """Run `build.before`."""
        before = self._settings.before
        commands = [before] if isinstance(before, str) else before
        for command in filter(None, commands):
            self._call(shell_command(command), step="build.before")

    def backend_requirements(self) -> list[str]:
        """Return the further requirements that the backend asks for once it is installed."""
        if self._settings.command:
            return []
        with _backend_errors():
            requirements = self._backend().get_requires_for_build("wheel", self._config_settings())
            if self._settings.sdist:
                requirements |= self._backend().get_requires_for_build("sdist", self._config_settings())
        return sorted(requirements)

    def own_identity(self) -> Identity | None:
        """Return the project's own name and version, or None if only its build command will tell."""
        if self._project.name and (version := self._project.setting("project", "version")):
            return Identity(self._project.name, str(version))
        if self._settings.command:
            return None
        with _backend_errors():
            folder = Path(self._backend().metadata_path(self.build_dir / "tmp"))
        metadata = Metadata((folder / "METADATA").read_bytes())
        return Identity(metadata.name, metadata.version)

    def export_identity(self, identity: Identity) -> None:
        """Put the nightly's name and version into variables, so that the project can write them into its code."""
        self.variables |= {"WHEEL_CHECK_NAME": identity.name, "WHEEL_CHECK_VERSION": identity.version}
        for name, value in env_as_text(self._settings.env).items():
            if "{version}" in value:
                self.variables[name] = value.replace("{version}", identity.version)

    def build_files(self) -> Built:
        """Build the wheel, and the sdist if one is configured."""
        out = self.build_dir / "out"
        used_sdist = None
        if self._settings.command:
            command = self._settings.command.replace("{out}", shlex.quote(str(out)))
            self._call(shell_command(command), step="build.command")
        else:
            with _backend_errors():
                if self._settings.sdist:  # the wheel is then built from it, which proves that it is complete
                    used_sdist = Path(self._backend().build("sdist", out, self._config_settings()))
                    self._continue_in(used_sdist)
                self._backend().build("wheel", out, self._config_settings())
        return Built(sorted(out.glob("*.whl")), sorted(out.glob("*.tar.gz")), used_sdist)

    def try_sdist(self, sdist: Path, provide: Callable[[Iterable[str]], None]) -> list[Path]:
        """Build an sdist as pip would, with its own backend, and return the wheels. `provide` installs requirements."""
        self._continue_in(sdist)
        out = Path(mkdtemp(dir=self.build_dir / "tmp"))
        with _backend_errors():
            provide(sorted(self._backend().build_system_requires))
            provide(sorted(self._backend().get_requires_for_build("wheel", self._config_settings())))
            self._backend().build("wheel", out, self._config_settings())
        return sorted(out.glob("*.whl"))

    def _continue_in(self, sdist: Path) -> None:
        """Unpack an sdist, and run all later commands there."""
        unpacked = Path(mkdtemp(dir=self.build_dir / "tmp"))
        extract_sdist(sdist, unpacked)
        tops = list(unpacked.iterdir())
        if len(tops) != 1 or not tops[0].is_dir():
            raise Error(f"{sdist.name} does not have exactly one top folder", "Let the build backend write the sdist.")
        for earlier in ("sdist", "build"):  # CMake and meson refuse a build folder that was made for another source
            remove(self.build_dir / earlier, inside=self.build_dir)
        self.tree = replace(tops[0], self.build_dir / "sdist", inside=self.build_dir)
        self.variables["PWD"] = str(self.tree)
        self.launcher.hide_python_version(self._python, self.tree)

    def _config_settings(self) -> dict[str, str | list[str]]:
        configured = self._settings.config_settings
        keys = {*configured, *(self._project.setting("tool", "scikit-build") or ())}
        backend = self._project.setting("build-system", "build-backend")
        if backend in _BACKENDS_WITH_BUILD_DIR and not keys & {"build-dir", "builddir"}:
            return {"build-dir": str(self.build_dir / "build"), **configured}
        return dict(configured)

    def _backend(self) -> build.ProjectBuilder:
        with _backend_errors():
            return build.ProjectBuilder(self.tree, str(self._executable), runner=self._call_hook)

    @cached_property
    def _hook_starter(self) -> process.Starter:
        server = start_hook_server(self._project, self.tree, self._executable, self.variables, self._log, self._stack)
        return server.starter(UNREAD_VARIABLES, self._deadline) if server else process.start

    def _call_hook(
        self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        """Run a hook, in the tree. The parameters are those of a runner for PyPA's `build`."""
        self._call(cmd, "the build backend", extra_environ or {}, self._hook_starter)

    def _call(
        self, command: Sequence[str], step: str, more: Mapping[str, str] = {}, start: process.Starter = process.start
    ) -> None:
        """Run one command of the build, with `more` variables."""
        variables = {**self.variables, **more}
        result = process.run(
            command, self._log, variables=variables, cwd=self.tree, deadline=self._deadline, start=start
        )
        if result.stalled:
            raise Error(
                f"{step} was still running when build.timeout ({self._settings.timeout:g} s) ran out\n{result.tail}",
                f"Raise `build.timeout` if the build is only slow. The whole output is in {short_path(self._log)}.",
            )
        if result.status:
            raise BuildFailed(step, result.status)


@contextmanager
def _backend_errors() -> Iterator[None]:
    """Turn the exceptions of PyPA's `build` into ours."""
    try:
        yield
    except build.BuildBackendException as wrapper:
        if isinstance(wrapper.exception, (BuildFailed, Error, OSError)):
            raise wrapper.exception from None
        raise Error(f"the build backend failed: {wrapper}", "Check [build-system] in pyproject.toml.") from None
    except build.BuildException as error:
        raise UsageError(str(error)) from None
