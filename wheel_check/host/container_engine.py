"""Finds an image with podman or Docker, and writes the command that runs it."""

import csv
import io
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheel_check.host.facts import Image
from wheel_check.util import process
from wheel_check.util.errors import RunnerError
from wheel_check.util.text import last_lines

ENGINE_VARIABLE = "WHEEL_CHECK_ENGINE"
_LABEL = "wheel-check.temporary"
_TIME_TO_START = "10m"  # a younger container may be one that another run is starting
_PULL_TIMEOUT = 1800  # seconds of silence; a large layer shows no progress outside a terminal


class Mount(NamedTuple):
    """A file or folder of this machine, and the path at which the container has it."""

    source: Path
    target: Path
    is_writable: bool = False


class _Inspected(msgspec.Struct, rename="pascal"):
    id: str
    repo_digests: list[str] | None = None


@dataclass(frozen=True)
class Engine:
    """podman or Docker. They take the same options."""

    program: str

    def inspect(self, reference: str, name: str) -> Image:
        """Return the local image with this reference, under `name`. Raise an error if there is none."""
        result = self._call("image", "inspect", "--", reference)
        if result.returncode:
            raise RunnerError(last_lines(result.stderr, 3))
        found = msgspec.json.decode(result.stdout, type=list[_Inspected])[0]
        # The engine writes names in full, and also lists those that the image has in other registries.
        pairs = [each.partition("@")[::2] for each in [name, *(found.repo_digests or ())] if "@" in each]
        last_part = _repository(name).rpartition("/")[2]
        pairs.sort(key=lambda pair: _repository(pair[0]) != _repository(name))
        digest = next((digest for place, digest in pairs if _repository(place).rpartition("/")[2] == last_part), "")
        return Image(name, "sha256:" + found.id.removeprefix("sha256:"), digest)

    def pull(self, reference: str, log: Path) -> None:
        """Fetch an image from its registry."""
        result = process.run([self.program, "pull", "--", reference], log, variables=os.environ, timeout=_PULL_TIMEOUT)
        if result.status:
            raise RunnerError(last_lines(result.output, 3))

    def run_command(self, name: str, image: Image, mounts: Iterable[Mount], program: Sequence[str]) -> list[str]:
        """Return the command that runs a program in a new container, which is removed when the program ends."""
        return [
            *(self.program, "run", "--rm", "--interactive", "--pull=never", f"--name={name}"),
            f"--label={_LABEL}",
            "--network=host",  # an index or a proxy may be on loopback
            "--security-opt=label=disable",  # SELinux would deny the mounts, or need the user's files relabelled
            "--log-driver=none",
            *self._user_options(),
            *map(_mount_option, mounts),
            *(f"--entrypoint={program[0]}", image.id, *program[1:]),
        ]

    def remove(self, name: str) -> None:
        """Kill and remove a container, if it still exists."""
        self._call("kill", name)  # podman's `rm --force` would first wait ten seconds
        self._call("rm", "--force", name)

    def remove_abandoned(self) -> None:
        """Remove the containers that were created but never started, because their run was killed in between."""
        self._call("container", "prune", "--force", f"--filter=label={_LABEL}", f"--filter=until={_TIME_TO_START}")

    def _user_options(self) -> list[str]:
        """Return the options that make the container's files belong to the calling user."""
        # "host" turns off Docker's userns-remap and podman's keep-id. A rootless engine then maps the caller to root.
        if self._is_rootless():
            return ["--userns=host", "--user=0:0"]
        groups = (f"--group-add={group}" for group in os.getgroups())
        return ["--userns=host", f"--user={os.geteuid()}:{os.getegid()}", *groups]

    def _is_rootless(self) -> bool:
        if Path(self.program).name == "podman":
            return os.geteuid() != 0
        # The second form is from a `docker` that is really podman.
        return bool(re.search(r'name=rootless|"rootless": ?true', self._call("info", "--format={{json .}}").stdout))

    def _call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        # Not under the reaper: rootless podman's first command starts a process that all its containers rely on.
        return subprocess.run([self.program, *arguments], input="", capture_output=True, errors="replace", check=False)


def find_image(name: str, recorded: Image | None, log: Path, on_pull: Callable[[str], object]) -> tuple[Engine, Image]:
    """Return the image with this name, or exactly the `recorded` one, and the engine that has it.

    It is pulled only if no engine has it.
    """
    remote, local = name, [name]
    if recorded:  # another engine may give the same image another id
        remote = f"{_repository(recorded.name)}@{recorded.digest}" if recorded.digest else ""
        local = [recorded.id, *filter(None, [remote])]
    engines, failures = _engines(), {}
    attempts = [(engine, reference, False) for engine in engines for reference in local]
    if remote and not remote.startswith("localhost/"):  # podman gives that prefix to the images that it builds
        attempts += [(engine, remote, True) for engine in engines]
    for engine, reference, is_pulled in attempts:
        try:
            if is_pulled:
                on_pull(f"pulling {reference}")
                engine.pull(reference, log)
            found = engine.inspect(reference, name)
            return engine, Image(name, found.id, recorded.digest if recorded else found.digest)
        except RunnerError as error:
            failures[engine.program] = str(error)
    causes = "\n".join(f"{Path(program).name}: {cause}" for program, cause in failures.items())
    hint = "Pull or build it, or correct `build.image`."
    if recorded:
        hint = "The record names exactly this image. Load it here, or start a new build without --replay."
    raise RunnerError(f"cannot get the image {recorded or name}:\n{causes}", hint)


def _engines() -> list[Engine]:
    names = [os.environ[ENGINE_VARIABLE]] if os.environ.get(ENGINE_VARIABLE) else ["podman", "docker"]
    if engines := [Engine(program) for program in map(shutil.which, names) if program]:
        return engines
    hint = "Install podman or Docker, or remove `build.image` to build on this machine."
    raise RunnerError(f"build.image needs {' or '.join(names)}, which is not installed", hint)


def _repository(name: str) -> str:
    """Return an image's name without its tag and digest."""
    return re.sub(r":[\w.-]+$", "", name.partition("@")[0])


def _mount_option(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    line = io.StringIO()
    csv.writer(line).writerow(fields if mount.is_writable else [*fields, "readonly"])
    return f"--mount={line.getvalue().removesuffix(csv.excel.lineterminator)}"
