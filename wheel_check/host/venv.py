"""One virtual environment: its folders, its packages, and the variables to run a command in it."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from wheel_check.host.pythons import Python
from wheel_check.host.requirements import name_of
from wheel_check.util.fork_server import ForkServer
from wheel_check.util.process import clean_env, module

GUEST_PACKAGE = "_wheel_check"  # the name under which guest/ is installed


@dataclass(frozen=True)
class Environment:
    """A virtual environment that is ready to use."""

    path: Path
    python: Python  # the one that it was made from
    pins: list[str]
    library_path: tuple[Path, ...] = ()
    loader_variables: Mapping[str, str] = field(default_factory=dict)  # replace the runner's; "" removes one
    probe_server: ForkServer | None = None  # it has been importing torch since before the wheel was installed

    @cached_property
    def executable(self) -> Path:
        """The environment's Python."""
        return self.path / "bin" / "python"

    @cached_property
    def site_packages(self) -> Path:
        """The folder that packages are installed into."""
        return self.python.site_packages(self.path)

    @property
    def host_packages(self) -> Path:
        """The folder with the links to the host's packages."""
        return self.path / "host-packages"

    def version_of(self, name: str) -> str:
        """Return the version of a package, its whole pin if it came from a URL, or "" if it is not installed."""
        for pin in self.pins:
            if name_of(pin) == name:
                return pin.partition("==")[2] or pin
        return ""

    def package_folder(self, name: str) -> Path | None:
        """Return the folder of a top-level package, which may be the host's."""
        folders = (self.site_packages / name, self.host_packages / name)
        return next((folder for folder in folders if folder.is_dir()), None)

    def variables(self) -> dict[str, str]:
        """Return the environment variables for a command that runs in this environment."""
        variables = clean_env() | {"VIRTUAL_ENV": str(self.path)}
        for name, value in self.loader_variables.items():
            variables.pop(name, None)
            if value:
                variables[name] = value
        _prepend(variables, "PATH", [self.path / "bin"])
        _prepend(variables, "LD_LIBRARY_PATH", self.library_path)
        return variables


def path_with_pip(path: str, executable: Path, folder: Path) -> str:
    """Return a PATH whose `pip` installs for this Python. Its environment comes first in `path`, and may have no pip.

    The next pip on PATH would change the user's own environment. The programs are written to `folder`.
    """
    pip = shlex.join([*module("pip"), "--python", str(executable)])
    folder.mkdir()
    for name in ("pip", "pip3"):
        (folder / name).write_text(f'#!/bin/sh\nexec {pip} "$@"\n')
        (folder / name).chmod(0o700)
    own, _, others = path.partition(os.pathsep)
    return os.pathsep.join(filter(None, (own, str(folder), others)))


def _prepend(variables: dict[str, str], name: str, folders: Sequence[Path]) -> None:
    entries = [str(folder) for folder in folders]
    if variables.get(name):
        entries.append(variables[name])
    if entries:
        variables[name] = os.pathsep.join(entries)
