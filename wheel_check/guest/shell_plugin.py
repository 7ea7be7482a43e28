"""The pytest plugin of `wheel-check shell`. It makes a plain `pytest` behave as in the test stage.

It is loaded through PYTEST_ADDOPTS, where `test.paths` and `test.args` follow it.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import TracebackType

import pytest

from .plugin_common import Wrapper, switch_xdist_off

if os.getcwd() not in sys.path:  # as under `python -m pytest`
    sys.path.insert(0, os.getcwd())
# A pytest that a test starts gets only what `test.env` has set.
if _configured := os.environ.pop("PYTEST_ADDOPTS", "").partition(f"-p {__name__}")[0].strip():
    os.environ["PYTEST_ADDOPTS"] = _configured
_wanted_cases: dict[tuple[Path, str], set[str]] = {}  # by file and function


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Wrapper:
    """Switch pytest-xdist off, as the test stage does."""
    switch_xdist_off(config)
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_exception_interact(call: pytest.CallInfo[object]) -> None:
    """Make --pdb open at the failing line, and not inside pytest's collection or one of unittest's assert methods."""
    if not call.excinfo:
        return
    cause = call.excinfo.value.__cause__
    if isinstance(call.excinfo.value, pytest.Collector.CollectError) and cause and cause.__traceback__:
        call.excinfo = pytest.ExceptionInfo.from_exc_info((type(cause), cause, cause.__traceback__))
    elif isinstance(call.excinfo.value, AssertionError):
        last: TracebackType = call.excinfo.tb
        entry = last.tb_next
        while entry:
            last = last if "__unittest" in entry.tb_frame.f_globals else entry
            entry = entry.tb_next
        last.tb_next = None


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """Let the tests on the command line replace the configured paths, and set the ids of their cases aside."""
    config = session.config
    typed = [argument for argument in dict.fromkeys(config.args) if argument in config.invocation_params.args]
    arguments = []
    for argument in typed:
        function, bracket, case = argument.partition("[")
        file, _, name = function.partition("::")
        if bracket and name and os.path.isfile(file) and function not in typed:
            _wanted_cases.setdefault((Path(os.path.abspath(file)), name), set()).add(f"{name}[{case}")
            argument = function
        arguments.append(argument)
    config.args = list(dict.fromkeys(arguments)) or config.args


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keep the wanted cases of each function. If it has none of them, as with random parameters, keep all."""
    for (file, function), wanted in _wanted_cases.items():
        names = {item: item.nodeid.partition("::")[2] for item in items if item.path == file}
        cases = {item: name for item, name in names.items() if name.partition("[")[0] == function}
        if wanted.intersection(cases.values()):
            items[:] = [item for item in items if item not in cases or cases[item] in wanted]
        elif reporter := config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(f"{function} has no such case this time, so all its cases run")
