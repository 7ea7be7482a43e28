"""Resolves and installs through uv."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from wheel_check.host import pip_settings
from wheel_check.host.pythons import Python
from wheel_check.host.requirements import name_of
from wheel_check.util import process
from wheel_check.util.errors import Error, RunnerError
from wheel_check.util.files import scratch_folder

_RUNNERS_FAULT = re.compile(
    r"Failed to (fetch|download|read `--find-links`|initialize cache)|error sending request|dns error"
    r"|provided package locations|network was disabled|401 Unauthorized|403 Forbidden|Permission denied"
    r"|File not found|failed to read from file",
    re.IGNORECASE,
)


class Uv:
    def __init__(self, scratch: Path, log: Path) -> None:
        self._scratch, self._log = scratch, log
        self._index = pip_settings.for_uv()
        files = (file for folder in self._index.folders if folder.is_dir() for file in sorted(folder.iterdir()))
        self._local = {file: name_of(re.split(r"-\d", file.name)[0]) for file in files}
        # uv trusts its copy of a file from a folder, though the file may have been rebuilt under the same name.
        refreshed = [f"--refresh-package={name}" for name in sorted(set(self._local.values())) if name[:1].isalnum()]
        self._arguments = [*self._index.arguments, *refreshed]

    def resolve(
        self,
        python: Python,
        wanted: list[str],
        constraints: list[str],
        leave_out: Iterable[str],
        *,
        lowest: bool = False,
    ) -> list[str]:
        """Exact pins. `leave_out` is neither looked up nor followed."""
        if not wanted:
            return []
        with scratch_folder(self._scratch) as folder:
            files = {name: Path(folder, f"{name}.txt") for name in ("wanted", "constraints", "excludes", "pins")}
            for name, lines in (("wanted", wanted), ("constraints", constraints), ("excludes", leave_out)):
                files[name].write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
            self._run(
                f"resolve {', '.join(wanted)}",
                *("pip", "compile", files["wanted"], "-o", files["pins"], "--python", python.executable),
                *(f"--constraints={file}" for file in (files["constraints"], *self._index.constraints)),
                *("--excludes", files["excludes"], "--no-header", "--no-annotate", "--quiet"),
                *self._arguments,
                *(
                    ["--resolution=lowest-direct", *(f"--only-binary={name_of(line)}" for line in wanted)]
                    if lowest
                    else []
                ),
            )
            return [line for line in files["pins"].read_text(encoding="utf-8").splitlines() if line[:1].isalnum()]

    def identify(self, pins: list[str]) -> list[str]:
        """What tells these pins from the same names and versions with other bytes."""
        names = set(map(name_of, pins))
        local = [file for file, name in self._local.items() if name in names]
        for pin in pins:
            if " @ file:" in pin:
                path = Path(pip_settings.local_path(pin.partition(" @ ")[2]))
                local += sorted(path.rglob("*")) if path.is_dir() else [path]
        variables = self._variables()
        indexes = [
            variables.get(f"UV_{name}", "") for name in ("INDEX_URL", "DEFAULT_INDEX", "INDEX", "EXTRA_INDEX_URL")
        ]
        stamps = [f"{file} {(stat := file.lstat()).st_size} {stat.st_mtime_ns}" for file in local]
        return [*pins, *stamps, *indexes, *self._index.arguments]

    def create(self, python: Python, environment: Path, pins: list[str]) -> None:
        self._run(
            "make an environment", "venv", "--relocatable", "--no-project", "--python", python.executable, environment
        )
        if pins:
            self._run(f"install {', '.join(pins)}", *_install(environment), *self._arguments, "--", *pins)

    def install_wheel(self, environment: Path, wheel: Path) -> None:
        # With no cache: uv knows a local wheel by its path and time, which a rebuild can repeat.
        self._run(f"install {wheel.name}", *_install(environment), "--no-index", "--no-cache", wheel)

    def _variables(self) -> dict[str, str]:
        # The index for installing may take the very password that is kept from builds and tests.
        own = {name: value for name, value in os.environ.items() if name.startswith("UV_") and "PUBLISH" not in name}
        return process.clean_env() | own | self._index.variables | {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}

    def _run(self, purpose: str, *arguments: str | Path) -> None:
        # In the scratch folder, so that no project's [tool.uv] applies.
        result = process.run(
            [process.tool("uv"), *arguments], self._log, variables=self._variables(), cwd=self._scratch
        )
        if result.status and _RUNNERS_FAULT.search(" ".join(result.output.split())):
            hint = "Check the network and pip's index settings. Offline, set PIP_NO_INDEX=1 and PIP_FIND_LINKS."
            raise RunnerError(f"cannot {purpose}:\n{result.tail}", hint)
        if result.status:
            hint = "Check the requirements, `environment.constraints`, and pip's own constraints."
            raise Error(f"cannot {purpose}:\n{result.tail}", hint)


def _install(environment: Path) -> list[str | Path]:
    # Copies, not links: a test that writes into its environment must not reach uv's cache.
    return ["pip", "install", "--python", environment / "bin/python", "--no-deps", "--link-mode=copy"]
