"""The pytest plugin. It reports each step as it happens, and lets the supervisor choose what runs.

stages/test/events.py describes the events.
"""

from __future__ import annotations

import atexit
import os

import pytest

from . import coverage_paths
from .capture import Captures
from .channel import Orders, channel
from .isolation_hook import view
from .plugin_collection import Collection
from .plugin_common import GpuMonitor, Wrapper, switch_xdist_off
from .plugin_coverage import ShardCoverage
from .plugin_execution import Execution
from .stacks import Listener
from .variables import Changes

_orders: Orders = channel().receive()
_listener = Listener(os.dup(2), _orders["supervisor"])
_listener.start()
_changes = Changes()
_captures = Captures()
atexit.register(channel().send, "Exited")  # registered before the tests' own handlers, so it runs after them


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Wrapper:
    """Switch pytest-xdist off, because the supervisor could not see its workers, and pdb, which has no terminal."""
    switch_xdist_off(config)
    vars(config.option).update(usepdb=False, trace=False)
    yield


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    """Give the supervisor pytest's capture files, so that they outlive a crash, and adjust pytest-cov's options."""
    _captures.find()
    if _captures.descriptors:
        channel().share(_captures.descriptors)
    options = early_config.known_args_namespace
    if getattr(options, "cov_source", None):
        options.cov_source += coverage_paths.installed_folders(options.cov_source, view.layout)  # for subprocesses
        coverage_paths.extend_settings(view.layout)
    if getattr(options, "cov_source", None) and _orders["coverage"] != "whole":
        channel().send("MeasuresCoverage")
        if _orders["coverage"] == "part":
            options.cov_fail_under, options.cov_report = 0, {}
        else:
            options.cov_append = True
    yield
    if _orders["coverage"] == "shard":  # by now, pytest-cov has read the threshold from coverage's settings too
        early_config.pluginmanager.register(ShardCoverage(options, view.layout["start"]))


def pytest_configure(config: pytest.Config) -> None:
    """Register the other parts of the plugin."""
    gpu = GpuMonitor(is_expected=_orders["gpu"], has_other_allocator=_orders["kernels_without_torch"])
    config.pluginmanager.register(gpu)
    config.pluginmanager.register(Collection(config, _orders, view, gpu))
    config.pluginmanager.register(Execution(_listener, _changes, _captures, gpu, gets_more=_orders["asks_for_more"]))
    channel().send("Configured", maxfail=config.getoption("maxfail") or 0, root=str(config.rootpath))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> Wrapper:
    """Report the end of the session, with the status that the other hooks have left."""
    _listener.start()
    channel().send("Finishing")
    yield
    channel().send("Finished", status=int(session.exitstatus))
