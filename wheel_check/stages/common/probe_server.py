"""Starts the process that imports torch for the smoke stage while the wheel is still being built."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.util import process
from wheel_check.util.fork_server import ForkServer


def probe_variables(environment: Environment) -> dict[str, str]:
    """Return the variables for the environment's Python, without those that change what an import does."""
    variables = environment.variables() | {"PYTHONUNBUFFERED": "1"}
    return {name: value for name, value in variables.items() if name not in ("PYTHONWARNINGS", "PYTHON_GIL")}


def with_probe_server(log: Path, environment: Environment, stack: ExitStack) -> Environment:
    """Return the environment with a server that `stack` ends, if it has torch."""
    if not environment.version_of("torch"):
        return environment
    shutil.copytree(process.GUEST, environment.site_packages / GUEST_PACKAGE)
    # Smoke will withhold the runner's libraries. If it lets some through, it does not use this server.
    variables = probe_variables(replace(environment, loader_variables={"LD_LIBRARY_PATH": "", "LD_PRELOAD": ""}))
    command: process.Command = [environment.executable, "-m", f"{GUEST_PACKAGE}.probe_server"]
    return replace(environment, probe_server=ForkServer(command, log, stack, variables=variables, cwd=environment.path))
