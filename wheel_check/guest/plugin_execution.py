"""The part of the pytest plugin that reports each test's result."""

from __future__ import annotations

import inspect
import os
import sys
from dataclasses import dataclass, field
from typing import Any

import pytest

from .capture import Captures
from .channel import channel
from .plugin_common import HAS_RETRY, POSITION, GpuMonitor, Wrapper, captured_output, summarize
from .stacks import Listener
from .variables import Changes

_FAILURES = ("failed", "error")
_MOST_SECTIONS = 12
_UNITTEST_RUNNERS = ("__call__", "run", "_callTestMethod")  # a subclass that can run coroutines replaces one


@dataclass
class _Test:
    """What is known about the running test, from its reports for setup, call, subtests and teardown."""

    outcome: str = ""
    seconds: float = 0.0
    message: str = ""
    detail: str = ""
    output: list[tuple[str, str]] = field(default_factory=list)
    raised: str = ""  # the name of the exception that its last call raised
    subtest_skips: list[str] = field(default_factory=list)
    has_executed_subtest: bool = False
    has_failed_teardown: bool = False
    ends_shared_fixture: bool = False

    def add(self, report: pytest.TestReport) -> None:
        """Add one report. The first failure decides the outcome."""
        is_subtest = hasattr(report, "context")
        if not is_subtest:
            self.seconds += report.duration
        if report.failed or self.outcome in _FAILURES:
            self._add_output(report)
        if report.outcome == "passed" and report.when != "call":
            return
        self.has_failed_teardown |= report.failed and report.when == "teardown"
        if self.outcome in _FAILURES:
            return
        if report.failed:
            self._set("failed" if report.when == "call" else "error", report)
        elif not report.passed and not report.skipped:  # a plugin is about to run it again
            self._set("flaky", report)
        elif is_subtest and report.skipped and not hasattr(report, "wasxfail"):
            self.subtest_skips.append(summarize(report)[0])
        elif is_subtest:
            self.has_executed_subtest = True
        elif report.skipped:
            self._set("xfailed" if hasattr(report, "wasxfail") else "skipped", report)
        elif report.when == "call" and not self.outcome:
            self.outcome = "passed"
            if self.subtest_skips and not self.has_executed_subtest:
                self.outcome, self.message = "skipped", f"all its subtests were skipped: {self.subtest_skips[0]}"

    def _add_output(self, report: pytest.TestReport) -> None:
        """Keep a report's captured output. Each report repeats the earlier ones' output, except that of subtests."""
        if len(self.output) < _MOST_SECTIONS:
            self.output += [section for section in captured_output(report) if section not in self.output]

    def _set(self, outcome: str, report: pytest.TestReport) -> None:
        self.outcome = outcome
        self.message, self.detail = summarize(report)


class Execution:
    """Reports the start and the result of each test."""

    def __init__(
        self, listener: Listener, changes: Changes, captures: Captures, gpu: GpuMonitor, *, gets_more: bool
    ) -> None:
        self._gets_more = gets_more
        self._listener, self._changes, self._captures, self._gpu = listener, changes, captures, gpu
        self._channel = channel()
        self._test = _Test()
        self._has_final_checks = False

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Note whether the project has a hook that could fail the session at its end, and prepare for retries."""
        if self._gets_more or any(HAS_RETRY in item.stash for item in session.items):
            session.config.pluginmanager.register(_UncountedFailures(session))
        hooks = session.config.hook.pytest_sessionfinish.get_hookimpls()
        self._has_final_checks = any(_is_projects(hook.function) for hook in hooks)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        """Note that the running test tears down a fixture that other tests may have used."""
        self._test.ends_shared_fixture |= fixturedef.scope != "function"

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        """Note a shared fixture of the project whose teardown could fail."""
        if fixturedef.scope != "function" and inspect.isgeneratorfunction(fixturedef.func):
            self._has_final_checks |= _is_projects(fixturedef.func)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        """Report the start of a test, and its result after its teardown."""
        self._test = test = _Test()
        position = item.stash.get(POSITION, -1)
        self._listener.start()
        self._changes.begin_test()
        self._channel.send_started(position)
        yield
        has_failed = test.outcome in _FAILURES
        watches_gpu = self._gpu.is_expected or has_failed
        gpu_error = self._gpu.check(in_test=True, was_skipped=test.outcome == "skipped") if watches_gpu else ""
        if gpu_error and not has_failed:
            test.outcome, test.message = "failed", f"it left the GPU unusable: {gpu_error}"
        if test.outcome == "passed" and _is_never_started(item):
            test.outcome, test.message = "skipped", "unittest.TestCase does not run an async or a generator method"
        variables = self._changes.during_test()
        if test.outcome == "passed" and not variables and not self._has_final_checks:
            self._channel.send_passed(position, test.seconds)
        elif test.outcome:
            self._channel.send(
                "Result",
                position=position,
                outcome=test.outcome,
                seconds=test.seconds,
                message=test.message,
                detail=test.detail,
                output=test.output,
                variables=variables,
                gpu_error=gpu_error,
                is_shared_failure=test.has_failed_teardown and test.ends_shared_fixture and position > 0,
                has_final_checks=self._has_final_checks,
            )
        if gpu_error:
            os._exit(1)  # every destructor that touches the GPU would fail too

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_setup(self) -> None:
        """Limit the captured output."""
        self._captures.trim()

    pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        """Notice a plugin that runs a failed test again without reporting the failure."""
        test = self._test
        if test.raised and not test.outcome:
            test.outcome, test.message = "flaky", f"{test.raised}, before a plugin ran it again"
        raised = (yield).excinfo
        test.raised = raised[0].__name__ if raised else ""
        self._changes.sample()
        self._captures.trim()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Add a report to the test's result."""
        self._test.add(report)


class _UncountedFailures:
    """Keeps pytest from counting a failure that gets a retry.

    Its exit status would be 1 anyway, which would hide a failure of the session itself. And -x would stop the others.
    """

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._has_retry = False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self._has_retry = item.stash.get(HAS_RETRY, False)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self) -> Wrapper:
        counted = self._session.testsfailed
        if self._has_retry:
            self._session.testsfailed = -1  # one more is then below every --maxfail
        yield
        if self._has_retry:
            self._session.testsfailed = counted


def _is_never_started(item: pytest.Item) -> bool:
    """Return whether unittest only made a coroutine or a generator of this test, which it reports as a pass."""
    unittest, cls = sys.modules.get("unittest"), getattr(item, "cls", None)
    if not (unittest and cls and issubclass(cls, unittest.TestCase)):
        return False
    if any(getattr(cls, name) is not getattr(unittest.TestCase, name) for name in _UNITTEST_RUNNERS):
        return False
    method = getattr(cls, item.name, None)
    return inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method)


def _is_projects(function: object) -> bool:
    """Return whether a function is from the project, and not from an installed package."""
    code = getattr(function, "__code__", None)
    return code is not None and not code.co_filename.startswith(sys.prefix)
