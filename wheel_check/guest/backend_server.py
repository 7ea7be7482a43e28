"""Runs each hook of the setuptools backend in a fork, so that setuptools and torch are imported once for all hooks."""

from __future__ import annotations

import os
import runpy
import sys

from .forking import EarlyImports


def main(modules: str, descriptor: str) -> None:
    """Import the modules, given as "a,b", and run PyPA's script for a hook in each fork."""
    del sys.path[0]  # the folder that wheel_check was imported from
    for name in [name for name in sys.modules if name.partition(".")[0] == "wheel_check"]:
        del sys.modules[name]
    imports = EarlyImports(descriptor, modules.split(","))
    installed = _files_on_search_path()
    imports.fork_for_each_command()
    sees_project = os.environ["_PYPROJECT_HOOKS_BUILD_BACKEND"].endswith("__legacy__")
    if installed != _files_on_search_path() or not imports.are_current(os.listdir() if sees_project else ()):
        imports.run_in_new_process()
    sys.argv[:] = imports.command[1:]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


def _files_on_search_path() -> list[set[str]]:
    return [set(os.listdir(folder)) - {"__pycache__"} for folder in sys.path if os.path.isdir(folder)]
