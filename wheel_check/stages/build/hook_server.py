"""Starts the process that the hooks of a setuptools build are forked from."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from wheel_check.config.project import Project
from wheel_check.formats.python_source import starts_with_torch
from wheel_check.util import process
from wheel_check.util.fork_server import ForkServer

_BACKEND = "setuptools.build_meta"
_START = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    "from wheel_check.guest.backend_server import main; main(*sys.argv[2:])"
)
UNREAD_VARIABLES = ("WHEEL_CHECK_", "_PYPROJECT_HOOKS_")


def start_hook_server(
    project: Project, tree: Path, executable: Path, variables: Mapping[str, str], log: Path, stack: ExitStack
) -> ForkServer | None:
    """Start a server that imports setuptools, and torch if setup.py begins so. Return None for other backends."""
    backend = project.setting("build-system", "build-backend") or _BACKEND
    if backend.partition(":")[0] != _BACKEND or project.setting("build-system", "backend-path"):
        return None
    modules, script = [_BACKEND], tree / "setup.py"
    own = {path.stem for path in tree.iterdir() if path.is_file() or (path / "__init__.py").exists()}
    if script.is_file() and starts_with_torch(script.read_bytes(), own, ("setuptools", "packaging", "wheel")):
        modules.append("torch")
    command: process.Command = [executable, "-c", _START, process.GUEST.parents[1], ",".join(modules)]
    return ForkServer(command, log, stack, variables=variables, cwd=tree)
