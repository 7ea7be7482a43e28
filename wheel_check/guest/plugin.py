"""The pytest plugin: reports each step as it happens, and lets the supervisor choose what runs."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .capture import Captures
from .channel import channel
from .origins import Origins
from .runtimes import loaded_runtime
from .stacks import Listener
from .variables import Changes

Wrapper = Generator[None, Any, None]
_LONGEST_DETAIL = 8000

_send = channel().send
_orders = channel().receive()
_listener = Listener(os.dup(2), _orders["supervisor"])
_listener.start()
_changes = Changes()
_gpu_reports: set[bool] = set()
_captures = Captures()
_origins = Origins(_orders["site"], _orders["roots"])
sys.meta_path.insert(0, _origins)
atexit.register(_send, "exited")  # registered before the tests' own handlers, so it runs after them


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Wrapper:
    if hasattr(config.option, "numprocesses"):  # xdist's workers would be out of the supervisor's sight
        vars(config.option).update(numprocesses=0, dist="no", distload=False, tx=[])
    yield


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    # pytest's capture files die with a crash, unless the supervisor holds them too.
    _captures.find()
    if _captures.descriptors:
        channel().share(_captures.descriptors)
    options = early_config.known_args_namespace
    for source in [each for each in getattr(options, "cov_source", ()) if isinstance(each, str)]:
        # coverage goes by real paths, and the packages in that folder are links to the wheel's
        options.cov_source += [
            str(path.resolve()) for path in Path(source).glob("*") if path.is_symlink() and path.is_dir()
        ]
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
        self.deselected: list[str] = []

    def is_wanted(self, path: Path) -> bool:
        return path not in self.ignored and (self.only is None or path in self.only or path in self.folders)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        """Arguments bypass `pytest_ignore_collect`, so those for other files are dropped here."""
        arguments = []
        for argument in self.config.args:
            path = Path(os.path.abspath(self.config.invocation_params.dir / argument.partition("::")[0]))
            is_module = self.config.option.pyargs and not argument.partition("::")[0].endswith(".py")
            if is_module or not path.exists() or self.is_wanted(path):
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
        if _orders["gpu"] and "::" not in report.nodeid and (poison := _check_gpu(in_test=False)):
            print(f"Importing it left the GPU unusable: {poison}", file=sys.stderr, flush=True)
            os._exit(1)
        if not report.passed:
            message, detail = _words(report)
            _send(
                "uncollected",
                id=report.nodeid,
                outcome="error" if report.failed else "skipped",
                message=message,
                detail=detail,
            )

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self.deselected += (item.nodeid for item in items)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.order[id(item)] = len(self.order)  # before any plugin shuffles them

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        _send("collecting", id="", path="")
        yield
        tests = [(item.nodeid, str(item.path), self.order.get(id(item), 0)) for item in items]
        _send("collected", tests=tests, files=self.listed, deselected=self.deselected)
        items[:] = [items[position] for position in channel().receive()]
        for position, item in enumerate(items):
            item.stash[_POSITION] = position


_POSITION = pytest.StashKey[int]()


class _Execution:
    def __init__(self) -> None:
        self.result: dict[str, Any] = {}
        self.raised = ""

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self.result = result = {"outcome": "", "seconds": 0.0}
        self.raised = ""
        position = item.stash.get(_POSITION, -1)
        _listener.start()
        _changes.begin_test()
        _send("started", position=position)
        yield
        poison = _check_gpu(in_test=True) if _orders["gpu"] or result["outcome"] in ("failed", "error") else ""
        if poison and result["outcome"] not in ("failed", "error"):
            result.update(outcome="failed", message=f"it left the GPU unusable: {poison}")
        if result["outcome"]:
            _send("result", position=position, variables=_changes.during_test(), poison=poison, **result)
        if poison:
            os._exit(1)  # every destructor that touches the GPU would fail too

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        # Some plugins run a failed test again without reporting the failure.
        if self.raised and not self.result["outcome"]:
            self.result.update(outcome="flaky", message=f"{self.raised}, before a plugin ran it again")
        raised = (yield).excinfo
        self.raised = raised[0].__name__ if raised else ""
        _changes.sample()
        _captures.trim()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_setup(self) -> None:
        _captures.trim()

    pytest_runtest_teardown = pytest_runtest_setup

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

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        _listener.start()
        _send("finishing")
        yield
        _send("finished", status=int(session.exitstatus), origins=_origins.report())


def _check_gpu(*, in_test: bool) -> str:
    """Reports the first context. Returns the error that has made it unusable, if one has."""
    runtime = loaded_runtime()
    if runtime and in_test not in _gpu_reports and runtime.has_context():
        _gpu_reports.add(in_test)
        _send("gpu", in_test=in_test)
    return runtime.poison() if runtime else ""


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
