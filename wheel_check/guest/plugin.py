"""The pytest plugin: reports each step as it happens, and lets the supervisor choose what runs."""

from __future__ import annotations

import atexit
import os
import stat
import sys
from collections.abc import Generator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import pytest

from .channel import channel
from .runtimes import loaded_runtime
from .stacks import Listener
from .variables import Changes

Wrapper = Generator[None, Any, None]
_LONGEST_DETAIL = 8000
_MOST_CAPTURED = 16 << 20

_send = channel().send
_orders = channel().receive()
_listener = Listener(os.dup(2), _orders["supervisor"])
_listener.start()
_changes = Changes()
_captures: list[int] = []
atexit.register(_send, "exited")  # registered before the tests' own handlers, so it runs after them


class _InstalledFirst:
    """Whatever is on sys.path, the wheel's top-level names come from the wheel."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_orders["site"]]) if name in _orders["roots"] and "." not in name else None


sys.meta_path.insert(0, _InstalledFirst())


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    # pytest's capture files die with a crash, unless the supervisor holds them too.
    _captures.extend(os.dup(fd) for fd in (1, 2) if stat.S_ISREG(os.fstat(fd).st_mode))
    if _captures:
        channel().share(_captures)
    options = early_config.known_args_namespace
    if getattr(options, "cov_source", None) and _orders["coverage"] != "whole":
        _send("coverage")
        if _orders["coverage"] == "part":
            options.cov_fail_under, options.cov_report = 0, {}
        else:
            options.cov_append = True
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Collection(config))
    config.pluginmanager.register(_Execution())
    _send("configured", maxfail=config.getoption("maxfail") or 0)


class _Collection:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.only = None if _orders["files"] is None else set(map(Path, _orders["files"]))
        self.ignored = set(map(Path, _orders["ignored"]))
        self.folders = {folder for file in self.only or () for folder in file.parents}
        self.listed: dict[str, str] = {}
        self.order: dict[int, int] = {}

    def is_wanted(self, path: Path) -> bool:
        return path not in self.ignored and (self.only is None or path in self.only or path in self.folders)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        """Arguments bypass `pytest_ignore_collect`, so those for other files are dropped here."""
        arguments = []
        for argument in self.config.args:
            path = Path(os.path.abspath(self.config.invocation_params.dir / argument.partition("::")[0]))
            if not path.exists() or self.is_wanted(path):
                arguments.append(argument.partition("::")[0] if _orders["list_files"] else argument)
        self.config.args = arguments

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return None if self.is_wanted(collection_path) or collection_path.name == "__init__.py" else True

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if is_file and _orders["list_files"]:
            self.listed.setdefault(str(collector.path), collector.nodeid)
        if is_file and (_orders["list_files"] or not self.is_wanted(collector.path)):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        if "::" not in collector.nodeid and collector.parent:
            _send("collecting", id=collector.nodeid, path=str(collector.path))
        return None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            message, detail = _words(report)
            _send(
                "uncollected",
                id=report.nodeid,
                outcome="error" if report.failed else "skipped",
                message=message,
                detail=detail,
            )

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.order[id(item)] = len(self.order)  # before any plugin shuffles them

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        _send("collecting", id="", path="")
        yield
        tests = [(item.nodeid, str(item.path), self.order.get(id(item), 0)) for item in items]
        _send("collected", tests=tests, files=self.listed)
        items[:] = [items[position] for position in channel().receive()]
        for position, item in enumerate(items):
            item.stash[_POSITION] = position


_POSITION = pytest.StashKey[int]()


class _Execution:
    def __init__(self) -> None:
        self.result: dict[str, Any] = {}
        self.used_gpu = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self.result = result = {"outcome": "", "seconds": 0.0}
        position = item.stash.get(_POSITION, -1)
        _listener.start()
        _changes.begin_test()
        _send("started", position=position)
        yield
        poison = self.check_gpu() if _orders["gpu"] or result["outcome"] in ("failed", "error") else ""
        if poison and result["outcome"] not in ("failed", "error"):
            result.update(outcome="failed", message=f"it left the GPU unusable: {poison}")
        if result["outcome"]:
            _send("result", position=position, variables=_changes.during_test(), poison=poison, **result)
        if poison:
            os._exit(1)  # every destructor that touches the GPU would fail too

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        yield
        _changes.sample()
        for capture in _captures:  # pytest would read it all into memory
            if (size := os.lseek(capture, 0, os.SEEK_CUR)) > _MOST_CAPTURED:
                tail = os.pread(capture, 1 << 16, size - (1 << 16))
                os.ftruncate(capture, 0)
                os.lseek(capture, 0, os.SEEK_SET)
                os.write(capture, b"[%d bytes left out]\n%s" % (size - len(tail), tail.partition(b"\n")[2]))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result, is_subtest = self.result, hasattr(report, "context")
        result["seconds"] += 0 if is_subtest else report.duration
        if result["outcome"] in ("failed", "error"):
            return
        if report.failed:
            outcome = "failed" if report.when == "call" else "error"
        elif report.skipped and not is_subtest:
            outcome = "xfailed" if hasattr(report, "wasxfail") else "skipped"
        elif not report.passed and not report.skipped:  # a plugin is about to run it again
            outcome = "flaky"
        else:
            if report.when == "call" and not is_subtest and not result["outcome"]:
                result["outcome"] = "passed"
            return
        result["outcome"] = outcome
        result["message"], result["detail"] = _words(report)

    def check_gpu(self) -> str:
        runtime = loaded_runtime()
        if runtime and not self.used_gpu and runtime.has_context():
            self.used_gpu = True
            _send("gpu")
        return runtime.poison() if runtime else ""

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        _listener.start()
        _send("finishing")
        yield
        origins = {}
        for name, module in list(sys.modules.items()):
            if any(f"{name}.".startswith(f"{root}.") for root in _orders["roots"]):
                file = getattr(module, "__dict__", {}).get("__file__")
                if isinstance(file, str) and os.path.exists(file):
                    origins[name] = os.path.realpath(file)
        _send("finished", status=int(session.exitstatus), origins=origins)


def _words(report: Any) -> tuple[str, str]:
    """A report in one line, and in full."""
    if hasattr(report, "wasxfail") and not report.failed:
        return str(report.wasxfail), ""
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).removeprefix("Skipped: ")[:500], ""
    text = report.longreprtext[-_LONGEST_DETAIL:]
    crash = getattr(report.longrepr, "reprcrash", None)
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    message = crash.message if crash else errors[-1] if errors else text.strip().rpartition("\n")[2]
    return message.strip().partition("\n")[0][:500], text
