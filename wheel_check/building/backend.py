"""Drives the project's build backend, in an environment that is the same on every machine."""

import dataclasses
import os
import shlex
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

import build

from wheel_check import process
from wheel_check.building.epoch import epoch_of
from wheel_check.config import as_text
from wheel_check.errors import Error, UsageError
from wheel_check.files import move, replace
from wheel_check.formats.metadata import Metadata
from wheel_check.host import cache, compilers, host_packages
from wheel_check.host.environments import Environment, parse
from wheel_check.host.pythons import Python
from wheel_check.host.uv import name_of
from wheel_check.identity import Identity, nightly
from wheel_check.run import Run

# These backends build in a random folder unless told otherwise.
_BUILD_FOLDER_SETTING = {"mesonpy": "build-dir", "scikit_build_core.build": "build-dir"}


class BuildFailed(Exception):
    def __init__(self, step: str, status: int) -> None:
        self.step, self.status = step, status


class Builder:
    def __init__(self, run: Run, python: Python, shop: Path, tree: Path) -> None:
        self.run, self.python, self.shop, self.tree = run, python, shop, tree
        self.settings = run.config.build
        self.own: Identity | None = None  # known before the build only where a nightly identity needs it
        self.wanted: Identity | None = None
        self._environment: Environment | None = None
        self._held = ExitStack()
        self.made_binaries = False
        self.sites = (python.site_packages(shop / "env"), shop / "env/host-packages")
        for folder in ("tmp", "out"):
            (shop / folder).mkdir()
        self.variables = process.clean_variables() | {
            "TZ": "UTC",
            "LC_ALL": "C.UTF-8",
            "PYTHONHASHSEED": "0",
            "SOURCE_DATE_EPOCH": str(epoch_of(run)),
            "TMPDIR": str(shop / "tmp"),
            "PWD": str(tree),
            "WHEEL_CHECK_OUT": str(shop / "out"),
            "WHEEL_CHECK_VARIANT": run.record.variant,
            "WHEEL_CHECK_CHANNEL": run.record.channel,
        }
        self._set_configured_variables()
        self.toolchain = compilers.versions(self.variables)
        programs = shop / "env/bin" if self.settings.isolation else Path(python.executable).parent
        self.variables["PATH"] = f"{programs}:{self.variables.get('PATH', os.defpath)}"
        if os.environ.get("WHEEL_CHECK_COMPILER_CACHE") == "off":
            self.variables |= compilers.without_cache()
        elif program := compilers.find_cache(self.variables):
            self.variables |= compilers.with_cache(program, shop / "shims", self.toolchain, self.variables)

    @contextmanager
    def ready(self) -> Iterator[None]:
        """Within this block the environment is in place, with all that the backend asked for."""
        with self._held:
            wanted = list(self.settings.requires)
            if not self.settings.command:
                wanted += sorted(self._backend().build_system_requires)
            self._provide(wanted)
            before = self.settings.before
            for command in [before] if isinstance(before, str) and before else before:
                self._call(["sh", "-ec", command], step="build.before")
            if not self.settings.command:
                kinds: list[Literal["sdist", "wheel"]] = ["sdist", "wheel"] if self.settings.sdist else ["wheel"]
                with _backend_errors():
                    more = {r for kind in kinds for r in self._backend().get_requires_for_build(kind, self._options())}
                if not all(map(self._has, more)):
                    self._provide([*wanted, *sorted(more)])
            self._choose_identity()
            yield

    def make(self) -> list[Path]:
        self.run.progress.doing("building the wheel")
        out = self.shop / "out"
        if self.settings.command:
            self._call(
                ["sh", "-ec", self.settings.command.replace("{out}", shlex.quote(str(out)))], step="build.command"
            )
        else:
            with _backend_errors():
                if self.settings.sdist:  # the wheel is then built from it, which proves that it is complete
                    self._unpack(Path(self._backend().build("sdist", out, self._options())))
                self._backend().build("wheel", out, self._options())
        return sorted(file for file in out.iterdir() if file.name.endswith((".whl", ".tar.gz")))

    def _unpack(self, sdist: Path) -> None:
        with tarfile.open(sdist) as archive:
            archive.extractall(self.shop / "tmp/sdist", filter="data")
        self.tree = replace(next((self.shop / "tmp/sdist").iterdir()), self.shop / "sdist", inside=self.shop)
        self.variables["PWD"] = str(self.tree)

    def _provide(self, wanted: list[str]) -> None:
        record = self.run.record
        if not self.settings.isolation:
            if absent := [line for line in wanted if not self._has(line)]:
                raise UsageError(f"with build.isolation = false, {self.python.executable} needs {', '.join(absent)}")
            torch = host_packages.installed(self.python, "torch")
            record.torch = torch.version if torch and "torch" in map(name_of, wanted) else ""
            return
        self.run.progress.doing("preparing the build environment")
        self._held.close()
        # A torch that the wheel itself would not accept is of no use to build with.
        runtime = [
            line for line in self.run.project.setting("project", "dependencies") or () if name_of(line) == "torch"
        ]
        kept = self._held.enter_context(self.run.environments.open("build", self.python, wanted, also=runtime))
        self.run.environments.note("build", kept)
        if "smoke" in self.run.stages and (vendor := self.run.gpu_to_use(None)):
            self.run.gpus.check(vendor, kept)
        # Moved, not linked: build tools resolve links, and would write the cache's path into the wheel.
        moved = move(kept.path, self.shop / "env", source_inside=cache.root(), target_inside=self.shop)
        self._held.callback(move, moved, kept.path, source_inside=self.shop, target_inside=cache.root())
        self._environment = dataclasses.replace(kept, path=moved)
        self.variables["VIRTUAL_ENV"] = str(self._environment.path)

    def _has(self, line: str) -> bool:
        requirement = parse(line)
        if not host_packages.applies(requirement, self.python):
            return True
        if self._environment:
            version = "" if requirement.extras else self._environment.version_of(name_of(line))
        else:
            version = found.version if (found := host_packages.installed(self.python, requirement.name)) else ""
        return version[:1].isdigit() and host_packages.accepts(requirement, version)

    def _choose_identity(self) -> None:
        """Before the build, so that the project can bake the same version into its code."""
        settings, project = self.run.config.nightly, self.run.project
        if not self.run.has_nightly_identity:
            return
        if project.name and (version := project.setting("project", "version")):
            self.own = Identity(project.name, str(version))
        elif not self.settings.command:
            with _backend_errors():
                folder = Path(self._backend().metadata_path(self.shop / "tmp"))
            metadata = Metadata((folder / "METADATA").read_bytes())
            self.own = Identity(metadata.name, metadata.version)
        if self.own:
            self.wanted = nightly(settings, self.own, self.run.record)
            self.variables |= {"WHEEL_CHECK_NAME": self.wanted.name, "WHEEL_CHECK_VERSION": self.wanted.version}
            self._set_configured_variables()

    def _set_configured_variables(self) -> None:
        for name, value in as_text(self.run.config.build.env).items():
            if "{version}" not in value and not self.wanted:
                self.variables[name] = value
            elif "{version}" in value and self.wanted:
                self.variables[name] = value.replace("{version}", self.wanted.version)

    def _options(self) -> dict[str, str | list[str]]:
        project = self.run.project
        key = _BUILD_FOLDER_SETTING.get(project.setting("build-system", "build-backend"))
        is_set = {"build-dir", "builddir"} & {
            *self.settings.config_settings,
            *(project.setting("tool", "scikit-build") or ()),
        }
        return ({key: str(self.shop / "build")} if key and not is_set else {}) | self.settings.config_settings

    def _backend(self) -> build.ProjectBuilder:
        executable = self.shop / "env/bin/python" if self.settings.isolation else self.python.executable
        with _backend_errors():
            return build.ProjectBuilder(self.tree, str(executable), runner=self._call)

    def _call(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
        step: str = "the build backend",
    ) -> None:
        variables = {**self.variables, **(extra_environ or {})}
        result = process.run(cmd, self.run.log("build"), variables=variables, cwd=Path(cwd or self.tree))
        if result.status:
            raise BuildFailed(step, result.status)


@contextmanager
def _backend_errors() -> Iterator[None]:
    try:
        yield
    except build.BuildBackendException as wrapper:
        if isinstance(wrapper.exception, (BuildFailed, Error, OSError)):
            raise wrapper.exception from None
        raise Error(f"the build backend failed: {wrapper}", "Check [build-system] in pyproject.toml.") from None
    except build.BuildException as error:
        raise UsageError(str(error)) from None
