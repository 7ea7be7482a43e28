"""Resolves and installs packages with uv."""

import itertools
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import urlsplit

from wheel_check.host import cache, certificates, pip_settings
from wheel_check.host.pip_settings import IndexSettings
from wheel_check.host.pythons import Python
from wheel_check.host.requirements import exactly, name_of
from wheel_check.host.unpacked_wheels import UnpackedWheels
from wheel_check.util import console, process
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.files import scratch_folder
from wheel_check.util.text import last_lines

_RUNNERS_FAULT = re.compile(
    r"Failed to (fetch|download|read `--find-links`|initialize cache)|error sending request|dns error"
    r"|provided package locations|network was disabled|401 Unauthorized|403 Forbidden|Permission denied"
    r"|Unsupported `Content-Type`|File not found|failed to read from file",
    re.IGNORECASE,
)
_INDEX_VARIABLES = ("UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_SOURCE_VARIABLES = (*_INDEX_VARIABLES, "UV_FIND_LINKS")


@dataclass(frozen=True)
class Query:
    """The input of one resolution. Files are passed to uv as they are."""

    python: Python
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    excluded: Sequence[str] = ()  # packages that are neither looked up nor followed
    requirement_files: Sequence[Path] = ()
    constraint_files: Sequence[Path] = ()
    folder: Path | None = None  # relative paths in the files start here


@dataclass(frozen=True)
class Resolution:
    """Exact versions, and what it takes to install them."""

    pins: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)  # lines such as --find-links, from requirements files
    folder: Path | None = None  # pins that are relative paths start here
    from_torch_index: list[str] = field(default_factory=list)  # those of the pins that come from there


class Uv:
    """Runs uv with pip's index settings. `at_end` removes the wheels that it keeps unpacked."""

    def __init__(self, scratch: Path, log: Path, at_end: ExitStack | None = None) -> None:
        self.scratch, self._log = scratch, log
        self.unpacked = UnpackedWheels(at_end or ExitStack())
        self._pip = pip_settings.for_uv()
        self._certificates = Path(mkdtemp(dir=scratch), "certificates.pem")
        self._certificates.write_text(certificates.bundle(self._pip.variables.get("SSL_CERT_FILE", "")), "utf-8")
        self._failed_sources: dict[str, str] = {}  # optional ones that this run goes without -> uv's error
        files = (file for folder in self._pip.folders if folder.is_dir() for file in sorted(folder.iterdir()))
        self._local_files = {file: name_of(re.split(r"-\d", file.name)[0]) for file in files}
        # uv trusts its copy of a file from a folder, though the file may have been rebuilt under the same name.
        names = sorted(name for name in set(self._local_files.values()) if name[:1].isalnum())
        self._refresh = [f"--refresh-package={name}" for name in names]

    def resolve(self, query: Query, flags: Sequence[str] = (), *, with_indexes: bool = False) -> Resolution:
        """Return exact versions for the query. `with_indexes` allows the query's own indexes even under `no-index`."""
        if not query.requirements and not query.requirement_files:
            return Resolution()
        if query.requirement_files:
            flags = [*flags, "--emit-index-url", "--emit-find-links"]
        lines = self._compile(query, flags, self._index_settings(with_indexes=with_indexes))
        options = [line for line in lines if line.startswith("--") and self.scratch.as_uri() not in line]
        # An editable install would point into a folder that is gone when the cached environment is used again.
        pins = [line.removeprefix("-e ") for line in lines if not line.startswith("--")]
        return Resolution(pins, [_with_absolute_folder(line, query) for line in options], query.folder)

    def resolve_preferring(
        self, url: str, names: re.Pattern[str], query: Query, flags: Sequence[str], strategy: str
    ) -> list[str]:
        """Resolve with one index in front of all others for these names. Return the pins that come from that index."""
        settings = self._index_settings(with_indexes=True)
        # Folders of wheels compete with every index, so uv gets them without the files that have these names.
        folder = Path(mkdtemp(dir=self.scratch))
        others = {file.name: file for file, name in self._local_files.items() if not names.fullmatch(name)}
        for file_name, file in others.items():
            (folder / file_name).symlink_to(file)
        pages = [link for link in settings.variables.get("UV_FIND_LINKS", "").split(",") if "://" in link]
        variables = settings.variables | {
            "UV_INDEX": f"{url} {settings.variables.get('UV_INDEX', '')}".strip(),
            "UV_FIND_LINKS": ",".join([str(folder), *pages]),
        }
        flags = [*flags, f"--index-strategy={strategy}", "--emit-index-annotation"]
        lines = self._compile(query, flags, replace(settings, variables=variables))
        parts = urlsplit(url)
        origin = f"{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
        pins = [pin for pin, note in itertools.pairwise(lines) if note.rstrip("/").endswith(origin)]
        return [pin for pin in pins if names.fullmatch(name_of(pin))]

    def identify(self, resolution: Resolution, project: Path) -> list[str]:
        """Return what tells this resolution from one with the same names and versions but other bytes."""
        names = set(map(name_of, resolution.pins))
        local = [file for file, name in self._local_files.items() if name in names]
        for line in (*resolution.pins, *resolution.options):
            place = line.removeprefix("--find-links ").rpartition(" @ ")[2].partition(" ; ")[0]
            path = Path(pip_settings.local_path(place)) if place.startswith("file:") else project / place
            is_local = place.startswith(("file:", ".", "/"))
            if is_local and path not in self._pip.folders and os.access(path, os.F_OK):
                local += sorted(path.rglob("*")) if path.is_dir() else [path]
        stamps = [f"{file} {(stat := file.lstat()).st_size} {stat.st_mtime_ns}" for file in local]
        indexes = [self._index_settings().variables.get(name, "") for name in _INDEX_VARIABLES]
        return [*resolution.pins, *resolution.options, *stamps, *indexes, *self._failed_sources, *self._pip.arguments]

    def create(self, python: Python, environment: Path) -> None:
        """Make an empty virtual environment that can be moved."""
        arguments: process.Command = [
            "venv",
            "--relocatable",
            "--no-project",
            "--python",
            python.executable,
            environment,
        ]
        self._run("make an environment", arguments)

    def install(self, environment: Path, resolution: Resolution, *, only_index: str = "") -> None:
        """Install exactly these versions, from pip's indexes or from `only_index`."""
        if not resolution.pins:
            return
        settings = self._index_settings(with_indexes=bool(only_index))
        if only_index:
            variables = {name: value for name, value in settings.variables.items() if name not in _SOURCE_VARIABLES}
            settings = replace(settings, variables=variables | {"UV_DEFAULT_INDEX": only_index})
        with scratch_folder(self.scratch) as folder:
            pins = _write_lines(folder / "pins.txt", [*resolution.options, *map(exactly, resolution.pins)])
            arguments: process.Command = [
                *_install_command(environment),
                *settings.arguments,
                *self._refresh,
                "-r",
                pins,
            ]
            self._run(f"install {', '.join(resolution.pins)}", arguments, resolution.folder, settings.variables)

    def install_wheel(self, environment: Path, wheel: Path) -> None:
        """Install a wheel file. It is unpacked only for the first environment."""
        with self.unpacked.uv_cache() as folder:
            command = _install_command(environment, link_mode="hardlink")
            self._run(f"install {wheel.name}", [*command, "--no-index", f"--cache-dir={folder}", wheel])

    def _compile(self, query: Query, flags: Sequence[str], settings: IndexSettings) -> list[str]:
        with scratch_folder(self.scratch) as folder:
            wanted = _write_lines(folder / "wanted.txt", query.requirements)
            constraints = _write_lines(folder / "constraints.txt", query.constraints)
            excluded = _write_lines(folder / "excludes.txt", query.excluded)
            arguments: process.Command = [
                *("pip", "compile", wanted, "-o", folder / "pins.txt"),
                *query.requirement_files,
                *(f"--constraints={file}" for file in (constraints, *query.constraint_files, *settings.constraints)),
                *("--python", query.python.executable, "--excludes", excluded),
                *("--no-header", "--no-annotate", "--quiet", *settings.arguments, *self._refresh, *flags),
            ]
            subjects = [*query.requirements, *(file.name for file in query.requirement_files)]
            self._run(f"resolve {', '.join(subjects)}", arguments, query.folder, settings.variables)
            return [line for line in (folder / "pins.txt").read_text(encoding="utf-8").splitlines() if line.strip()]

    def _index_settings(self, *, with_indexes: bool = False) -> IndexSettings:
        """Return pip's settings with all variables for uv. `with_indexes` turns `no-index` into an empty index."""
        # The index to install from may need the same password that builds and tests must not see.
        own = {name: value for name, value in os.environ.items() if name.startswith("UV_") and "PUBLISH" not in name}
        variables, arguments = process.clean_env() | own | self._pip.variables, self._pip.arguments
        if with_indexes and "--no-index" in arguments:
            arguments = [argument for argument in arguments if argument != "--no-index"]
            variables = {name: value for name, value in variables.items() if name not in _INDEX_VARIABLES}
            (self.scratch / "empty-index").mkdir(exist_ok=True)
            variables["UV_DEFAULT_INDEX"] = (self.scratch / "empty-index").as_uri()
        return replace(self._pip, variables=variables, arguments=arguments)

    def _run(
        self, purpose: str, arguments: process.Command, folder: Path | None = None, variables: Mapping[str, str] = {}
    ) -> None:
        variables = {
            **(variables or self._index_settings().variables),
            **cache.uv_variables(),
            "SSL_CERT_FILE": str(self._certificates),
            "UV_PROJECT": str(self.scratch),  # uv looks for settings there, so no project's [tool.uv] applies
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_NO_WRAP": "1",
            "NO_COLOR": "1",
        }
        result = self._run_without_failed_sources([process.tool("uv"), *arguments], folder or self.scratch, variables)
        if result.status and self._failed_sources:
            errors = "\n".join([result.tail, *self._failed_sources.values()])
            raise RunnerError(f"cannot {purpose}:\n{errors}", "The index that failed may have what is missing.")
        if result.status and _RUNNERS_FAULT.search(" ".join(result.output.split())):
            hint = "Check the network and pip's index settings. Offline, set PIP_NO_INDEX=1 and PIP_FIND_LINKS."
            raise RunnerError(f"cannot {purpose}:\n{result.tail}", hint)
        if result.status:
            hint = "Check the requirements, `environment.constraints`, and pip's own constraints."
            raise Error(f"cannot {purpose}:\n{result.tail}", hint)

    def _run_without_failed_sources(
        self, command: process.Command, folder: Path, variables: dict[str, str]
    ) -> process.Result:
        """Run uv, and again without each extra index that it fails on. pip skips such an index too."""
        while True:
            skipped = set(self._failed_sources)
            for name, separator in (("UV_EXTRA_INDEX_URL", " "), ("UV_FIND_LINKS", ",")):
                if rest := [url for url in variables.pop(name, "").split(separator) if url and url not in skipped]:
                    variables[name] = separator.join(rest)
            result = process.run(command, self._log, variables=variables, cwd=folder)
            source = self._pip.optional_source_in(result.output) if result.status else ""
            if not source or source in skipped:
                return result
            self._failed_sources[source] = result.tail
            cause = re.sub(r"^(cause|Caused by|error): ", "", last_lines(result.output, 1).strip())
            console.write([("warning", f": going on without {source} ({cause})")], sys.stderr)


def _with_absolute_folder(option: str, query: Query) -> str:
    """Make the folder of a --find-links line absolute. uv prints it as it stands in the requirements file."""
    place = option.removeprefix("--find-links ")
    if place == option or "://" in place:
        return option
    starts = [*(file.parent for file in query.requirement_files), query.folder or Path()]
    folder = next((start / place for start in starts if (start / place).exists()), None)
    return f"--find-links {folder.as_uri()}" if folder else option


def _write_lines(path: Path, lines: Sequence[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def _install_command(environment: Path, link_mode: str = "copy") -> list[str | Path]:
    # Files are copied from uv's own cache, which a test that writes into its environment must not change.
    return ["pip", "install", "--python", environment / "bin/python", "--no-deps", f"--link-mode={link_mode}"]
