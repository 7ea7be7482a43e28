"""Imports torch once, then forks a pytest for each request.

A fork must behave like a new process. So the imported packages stay hidden until the tests
import them, and are used only if nothing that they read at import has changed by then.
"""

from __future__ import annotations

import ctypes
import os
import runpy
import signal
import socket
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import pytest  # noqa: F401  # as `python -m pytest` does first

from .channel import VARIABLE, channel
from .forking import fork_for_each_request

_UNREAD = ("PYTEST_", "COV_CORE_", "COVERAGE_", "COLUMNS", "LINES", VARIABLE)  # readline sets the two sizes


def _conditions() -> dict[str, object]:
    """Return everything that a package may have read while it was imported."""
    # This is libc's own list, because os.putenv does not change os.environ.
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    variables = {}
    index = 0
    while entry := entries[index]:
        name, _, value = os.fsdecode(entry).partition("=")
        if not name.startswith(_UNREAD):
            variables[name] = value
        index += 1
    return {**variables, "the CPU affinity": os.sched_getaffinity(0), "dlopen's mode": sys.getdlopenflags()}


class Preloaded:
    """Finder and loader for the hidden packages."""

    def __init__(self) -> None:
        before = {name.partition(".")[0] for name in sys.modules}
        variables = dict(os.environ)
        with warnings.catch_warnings(record=True) as self.warned:
            warnings.simplefilter("always")
            import torch

            self.filters = [each for each in warnings.filters if each != ("always", None, Warning, None, 0)]
        self.generator = torch.default_generator
        self.variables = {name: value for name, value in os.environ.items() if variables.get(name) != value}
        os.environ.clear()
        os.environ.update(variables)
        self.conditions = _conditions()
        new = {name for name in sys.modules if "." not in name} - before
        packages = {name for name in new if (getattr(sys.modules[name], "__file__", "") or "").startswith(sys.prefix)}
        self.hidden: dict[str, dict[str, ModuleType]] = {name: {} for name in packages}
        for name in list(sys.modules):
            if name.partition(".")[0] in packages:
                self.hidden[name.partition(".")[0]][name] = sys.modules.pop(name)

    def hide_in_fork(self) -> None:
        """Prepare a new fork: seed its generators, and let imports find the hidden packages."""
        self.generator.seed()  # forks would all draw the same numbers
        if random := self.hidden.get("numpy", {}).get("numpy.random"):
            random.seed()
        self.pid = os.getpid()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        """Return a spec for a hidden package."""
        if name not in self.hidden or not (real := self.hidden[name][name].__spec__):
            return None
        spec = ModuleSpec(name, self, origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python create a placeholder module, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        """Put the hidden package into sys.modules, or kill the worker if the conditions have changed."""
        name, now = module.__name__, _conditions()
        changed = sorted(key for key in {*now, *self.conditions} if now.get(key) != self.conditions.get(key))
        if changed:
            channel().send("ForkUnusable", reason=f"{changed[0]} changed before {name} was imported")
            os.kill(self.pid, signal.SIGKILL)  # the worker, even if this is a process that a test forked
            os._exit(1)
        if name == "torch":
            for caught in self.warned:
                warnings.warn_explicit(caught.message, caught.category, caught.filename, caught.lineno)
            warnings.filters[:0] = [each for each in self.filters if each not in _USUAL_FILTERS]  # type: ignore[index]
            os.environ.update(self.variables)
        packages = list(self.hidden) if name == "torch" else [name]
        for package in packages:
            sys.modules.update(self.hidden.pop(package))


_USUAL_FILTERS = list(warnings.filters)


def serve(requests: socket.socket) -> None:
    """Fork a worker for each request. This function returns only in the workers."""
    preloaded = Preloaded() if find_spec("torch") else None
    request, (channel_end,) = fork_for_each_request(requests)
    os.environ.update(request["variables"], **{VARIABLE: str(channel_end)})
    sys.argv[1:] = request["arguments"]
    if preloaded:
        preloaded.hide_in_fork()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)
