"""A pytest plugin for `--require-every-rule`: each rule must be in some report that a test got.

Several runs can add up their rules in the file that TRIGGERED_RULES names.
"""

import os
from pathlib import Path

import pytest

from wheel_check.stages.catalog import all_rules

from .running import seen_rules

_triggered = set()


def pytest_addoption(parser):
    parser.addoption("--require-every-rule", action="store_true", help="fail if a rule is triggered by no test")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.rules = sorted(seen_rules)  # xdist sends a report's attributes on to the controller
    seen_rules.clear()
    return report


def pytest_runtest_logreport(report):
    _triggered.update(getattr(report, "rules", ()))


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workerinput"):
        return
    if name := os.environ.get("TRIGGERED_RULES"):
        with Path(name).open("a") as file:
            file.writelines(f"{rule}\n" for rule in _triggered)
        _triggered.update(Path(name).read_text().split())
    if not config.getoption("require_every_rule"):
        return
    if missing := sorted(all_rules().keys() - _triggered):
        config.get_terminal_writer().line(f"\nNo test triggers these rules: {', '.join(missing)}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
