"""Imports slow packages once, and then forks a process for each request from util/fork_server.py."""

from __future__ import annotations

import gc
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterable
from importlib import import_module, invalidate_caches
from types import ModuleType
from typing import Any, NoReturn

from . import reaper
from .runtimes import is_gpu_initialised
from .threads import fork, has_threads_after_fork


def fork_for_each_request(requests: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Return only in the forks, each under a reaper, with its request and the further descriptors that came with it."""
    if is_gpu_initialised() or threading.active_count() > 1:
        requests.send(b"importing torch initialises the GPU or starts a thread")
        os._exit(0)
    gc.freeze()  # else each fork's exit would walk, and so copy, all of torch's objects
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    sys.stdout.flush()
    requests.send(b"ready")
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 1 << 17, 4)
        if not message:
            os._exit(0)
        if fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)
    requests.close()
    parent_pipe, output, status_pipe, *others = descriptors
    for source, target in ((parent_pipe, 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    os.close(parent_pipe)
    os.close(output)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    reaper.split(status_pipe)
    return json.loads(message), others


class EarlyImports:
    """Imports modules ahead of a command that would begin by importing them, and tells whether that is the same."""

    def __init__(self, descriptor: str, modules: Iterable[str]) -> None:
        self._requests = socket.socket(fileno=int(descriptor))
        self._requests.set_inheritable(False)
        self._variables = dict(os.environ)
        self._looked_for = {"sitecustomize", "usercustomize", *sys.modules}
        self.command: list[str] = []
        sys.meta_path.insert(0, self)
        try:
            for module in modules:
                import_module(module)
        except BaseException:  # the command will meet this itself, and report it
            os._exit(0)
        sys.meta_path.remove(self)
        if has_threads_after_fork():  # a fork would lack them, and could wait for them for ever
            os._exit(0)
        imported = [module for module in sys.modules.values() if issubclass(type(module), ModuleType)]
        # A plain attribute access would load a lazy module.
        self._files = [ModuleType.__getattribute__(module, "__dict__").get("__file__") for module in imported]
        self._stamps = list(map(_stamp, self._files))

    def find_spec(self, name: str, *_: Any) -> None:
        """Note a name that is being imported, and leave it to the other finders."""
        self._looked_for.add(name)

    def fork_for_each_command(self) -> None:
        """Return only in the forks, each with the variables and the working folder of its `command`."""
        request, _ = fork_for_each_request(self._requests)
        self.command = request["command"]
        self._variables.update(request["variables"])
        os.environ.update(request["variables"])
        os.chdir(request["cwd"])
        invalidate_caches()

    def are_current(self, new_files: Iterable[str]) -> bool:
        """Return whether the imports would go the same way now, with these files added to the search path."""
        is_hidden = any(name.partition(".")[0] in self._looked_for for name in new_files)
        return not is_hidden and self._stamps == list(map(_stamp, self._files))

    def run_in_new_process(self) -> NoReturn:
        """Replace this fork with the command itself."""
        os.execve(self.command[0], self.command, self._variables)


def _stamp(file: object) -> tuple[int, int, int] | None:
    if not isinstance(file, str) or not os.path.exists(file):
        return None
    state = os.stat(file)
    return state.st_ino, state.st_size, state.st_mtime_ns
