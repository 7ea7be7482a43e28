"""The pytest plugin of a repeated run. It changes the working folder; tests are still collected from the project."""

from __future__ import annotations

import os

import pytest

from .view import ELSEWHERE_VARIABLE


def _change_folder() -> None:
    if folder := os.environ.pop(ELSEWHERE_VARIABLE, ""):
        os.chdir(folder)
        os.environ["PWD"] = folder


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    """Change before a conftest can import the wheel. An older pytest looks for conftest files in the working folder."""
    if int(pytest.__version__.partition(".")[0]) >= 8:
        _change_folder()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Keep the reports that the first run wrote for --junitxml, --html and --report-log."""
    for option in ("xmlpath", "htmlpath", "report_log"):
        setattr(config.option, option, None)


def pytest_sessionstart() -> None:
    """Change now, if that has not been done."""
    _change_folder()
