"""Imports many Python modules in one process, and starts another only after a failure."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from .import_monitor import ImportMonitor
from .probe_reports import ReportFile, describe_error, exit_now
from .threads import fork

_LONGEST_IMPORT = 30  # seconds; a module that waits forever gives only a warning, which is not worth a longer wait
_SHORTEST_WAIT = 3  # seconds; each hang halves the wait, down to this
_USER_FOLDERS = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")


class Batch:
    """Imports modules in worker processes. Its own process imports nothing, so each worker starts clean."""

    def __init__(self, report: ReportFile, monitor: ImportMonitor, load: Callable[[str], None], timeout: float) -> None:
        self._report, self._monitor, self._load = report, monitor, load
        self._timeout = min(timeout, _LONGEST_IMPORT)
        self._failed: set[str] = set()

    def run(self, modules: list[str]) -> None:
        """Import the modules in this order, and report each one that fails."""
        self._report.cancel_deadline()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # Nobody has asked for these modules to run, so they must not find the user's own files.
        home = os.path.join(os.path.dirname(self._report.path), "home")
        os.makedirs(home, exist_ok=True)
        os.environ.update(dict.fromkeys(_USER_FOLDERS, home))
        pending = [module for module in modules if module not in sys.modules]
        while pending:
            self._report.write(importing=pending[0])
            if not (pid := fork()):
                try:
                    self._work(pending)
                finally:
                    exit_now(1)  # a module has broken something that the worker needs
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            pending = self._what_is_left(pending, status)

    def _what_is_left(self, pending: list[str], status: int) -> list[str]:
        """Return the modules for the next worker, after reporting the one that ended the last worker."""
        facts = self._report.read()
        outcomes = facts.get("modules", {})
        self._failed.update(module for module, outcome in outcomes.items() if not outcome.get("after_others"))
        module = facts["importing"]
        if not module:
            return []
        position = pending.index(module)
        if facts.get("try_alone") == module:
            return pending[position:]
        stacks = self._report.read_stacks()[:4000]
        has_hung = stacks.startswith("Timeout")
        if has_hung and self._timeout > _SHORTEST_WAIT:
            self._timeout = max(self._timeout / 2, _SHORTEST_WAIT)
        # If an earlier module may be the cause, it gets a try alone. The crash is reported even if that passes.
        after_others = position > 0 and not has_hung
        self._report.write(modules={module: {"status": status, "stacks": stacks, "after_others": after_others}})
        if after_others:
            return pending[position:]
        self._failed.add(module)
        return pending[position + 1 :]

    def _work(self, modules: list[str]) -> NoReturn:
        self._report.attach()
        self._report.write(try_alone="")
        search_path = list(sys.path)
        for module in modules:
            if module in sys.modules or self._is_in_failed_package(module):
                continue
            self._report.write(importing=module)
            os.utime(os.path.dirname(self._report.path))  # shows the host that the probe is not stuck
            self._report.set_deadline(self._timeout)
            try:
                self._load(module)
            except BaseException as error:
                lost = [folder for folder in search_path if folder not in sys.path]
                sys.path.extend(lost)  # describing the error may import something
                facts = describe_error(error)
                is_not_installed = facts["missing_module"] and not lost
                if module != modules[0] and not is_not_installed and not facts["is_exit"]:
                    # An earlier module may be the cause, so a new worker begins with this one.
                    self._report.write(try_alone=module, **self._monitor.conclude(module))
                    exit_now(0)
                self._report.write(modules={module: {"done": True, "status": 1, **facts}})
                self._failed.add(module)
            if not self._report.is_writer():
                exit_now(0)  # the module forked, and this is the copy
        self._report.write(importing="", **self._monitor.conclude(modules[-1]))
        exit_now(0)

    def _is_in_failed_package(self, module: str) -> bool:
        parts = module.split(".")
        return any(".".join(parts[:end]) in self._failed for end in range(1, len(parts)))
