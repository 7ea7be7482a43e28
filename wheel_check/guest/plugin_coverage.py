"""Reports what a shard has covered, so that pytest-cov's threshold can be applied when the shards are merged."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from typing import Any

import pytest

from .channel import channel


class ShardCoverage:
    """Takes the threshold away from pytest-cov, and sends it to the supervisor with the lines that were missed."""

    def __init__(self, options: Any, start: str) -> None:
        self._threshold, self._precision = options.cov_fail_under, getattr(options, "cov_precision", None) or 0
        self._start = start
        options.cov_fail_under = 0

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Send the result. By now, pytest-cov has combined the data of all the shard's processes."""
        plugin: Any = session.config.pluginmanager.getplugin("_cov")
        if not self._threshold or not plugin.cov_controller:
            return
        sizes, missed = {}, {}
        for path, file in _report(plugin.cov_controller.cov).items():
            name, summary = self._name_of(path), file["summary"]
            branches = (f"{source}>{target}" for source, target in file.get("missing_branches", ()))
            sizes[name] = summary["num_statements"] + summary.get("num_branches", 0)
            missed[name] = " ".join([*map(str, file["missing_lines"]), *branches])
        coverage = {"threshold": self._threshold, "precision": self._precision, "sizes": sizes, "missed": missed}
        channel().send("Covered", coverage=coverage)

    def _name_of(self, path: str) -> str:
        """Return a name for the file that is the same on each runner."""
        path, environment = os.path.realpath(os.path.join(self._start, path)), os.path.realpath(sys.prefix)
        folder = environment if path.startswith(f"{environment}/") else os.path.realpath(self._start)
        return os.path.relpath(path, folder)


def _report(measurement: Any) -> dict[str, Any]:
    """Return coverage's JSON report for each file, or nothing if no file was measured."""
    from coverage import CoverageException

    with tempfile.NamedTemporaryFile() as file:
        try:
            measurement.json_report(outfile=file.name, ignore_errors=True)
        except CoverageException:
            return {}
        return dict(json.load(file)["files"])
