"""The part of the pytest plugin that limits and reports the collection."""

from __future__ import annotations

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from . import cases, ties
from .channel import Orders, channel
from .plugin_common import GpuMonitor, Wrapper, captured_output, summarize
from .plugin_more import ask_for_more, has_own_loop, select
from .view import View


class Collection:
    """Collects only the files in the orders, and then keeps only the tests that the supervisor selects."""

    def __init__(self, config: pytest.Config, orders: Orders, view: View, gpu: GpuMonitor) -> None:
        self._config, self._view, self._gpu = config, view, gpu
        self._lists_files = orders["list_files"]
        self._finds_ties, self._asks_for_more = orders["find_ties"], orders["asks_for_more"]
        self._files = None if orders["files"] is None else set(map(Path, orders["files"]))
        self._folders = {folder for file in self._files or () for folder in file.parents}
        self._only_below = orders["only_below"]
        self._ignored = set(map(Path, orders["ignored"]))
        self._skipped = [(re.compile(pattern, re.DOTALL), message) for pattern, message in orders["skipped"]]
        self._listed: dict[str, str] = {}
        self._deselected: list[str] = []
        self._test_modules: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        """Drop the arguments that name other files, since arguments bypass `pytest_ignore_collect`."""
        arguments = []
        for argument in self._config.args:
            name, separator, selection = argument.partition("::")
            if self._config.option.pyargs and (source := self._source_of_package(name)):
                name, argument = source, source + separator + selection
            path = Path(os.path.abspath(self._config.invocation_params.dir / name))
            is_module = self._config.option.pyargs and not name.endswith(".py") and "/" not in name
            if is_module or not path.exists() or self._is_wanted(path):
                gives_no_tests = (
                    self._lists_files or self._is_left_out(self._id_of(path)) or self._skip_message(self._id_of(path))
                )
                arguments.append(name if gives_no_tests else argument)  # pytest would not find a selection in it
        self._config.args = arguments

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Leave out what is not in the orders, and skipped folders. None lets the project's own hooks decide."""
        if not self._is_wanted(collection_path) and collection_path.name != "__init__.py":
            return True
        name = self._id_of(collection_path) if self._skipped else ""
        if self._skip_message(name) and self._has_test_files(collection_path):
            self._report_skip(name)
            return True
        return None

    def pytest_pycollect_makemodule(self, module_path: Path) -> None:
        """Note a file that pytest takes for a test module."""
        if module_path.name != "__init__.py":
            self._test_modules.append(str(module_path))

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """Report the file or folder that is collected next. An empty report keeps a file from being imported."""
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if is_file and self._skip_message(collector.nodeid):
            self._report_skip(collector.nodeid)
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        if is_file and self._lists_files:
            self._listed.setdefault(str(collector.path), collector.nodeid)
        if is_file and (
            self._lists_files or not self._is_wanted(collector.path) or self._is_left_out(collector.nodeid)
        ):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        if "::" not in collector.nodeid and collector.parent:
            channel().send("Collecting", id=collector.nodeid, path=str(collector.path))
        return None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Report a file that gave no tests, and exit if importing it broke the GPU context."""
        if self._gpu.is_expected and "::" not in report.nodeid and (error := self._gpu.check(in_test=False)):
            print(f"Importing it left the GPU unusable: {error}", file=sys.stderr, flush=True)
            os._exit(1)
        if not report.passed:
            message, detail = summarize(report)
            outcome = "error" if report.failed else "skipped"
            output = captured_output(report) if report.failed else []
            channel().send(
                "NotCollected", id=report.nodeid, outcome=outcome, message=message, detail=detail, output=output
            )

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        """Note the tests that pytest's options leave out."""
        self._deselected += (item.nodeid for item in items)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        """Report the tests that the other hooks have left, and keep those that the supervisor selects."""
        channel().send("Collecting", id="", path="")
        yield
        found_ties = ties.find(items) if self._finds_ties else [[] for _ in items]
        start = str(self._config.invocation_params.dir)
        channel().send(
            "Collected",
            cases=cases.describe(items, self._view.layout["copy"], found_ties),
            files=self._listed,
            deselected=self._deselected,
            test_modules=self._test_modules,
            with_load_tests=[os.path.relpath(file, start) for file in self._files_with_load_tests()],
            has_own_loop=has_own_loop(self._config),
            may_import_torch=self._finds_ties and "torch" not in sys.modules and find_spec("torch") is not None,
        )
        collected = list(items)
        items[:] = select(collected, channel().receive(), 0)
        if self._asks_for_more:
            ask_for_more(self._config, collected, len(items))

    def _source_of_package(self, name: str) -> str:
        """Return the project's folder for a package that --pyargs names. It also has the tests that the wheel lacks."""
        try:
            spec = find_spec(name)
        except (AttributeError, ImportError, ValueError):  # pytest then takes it for a path
            return ""
        if not spec or not spec.origin or not spec.submodule_search_locations:
            return ""
        source = self._view.source_folder(os.path.dirname(spec.origin))
        return source if os.path.isdir(source) else ""

    def _skip_message(self, name: str) -> str:
        """Return the message of the override that skips all tests in a file or folder, or ""."""
        return next((message for pattern, message in self._skipped if pattern.fullmatch(f"{name}::")), "")

    def _report_skip(self, name: str) -> None:
        channel().send("NotCollected", id=name, outcome="skipped", message=self._skip_message(name), detail="")

    def _id_of(self, path: Path) -> str:
        return os.path.relpath(path, self._config.rootpath)

    def _has_test_files(self, folder: Path) -> bool:
        return folder.is_dir() and any(any(folder.rglob(pattern)) for pattern in self._config.getini("python_files"))

    def _is_wanted(self, path: Path) -> bool:
        if path in self._ignored:
            return False
        return self._files is None or path in self._files or path in self._folders

    def _is_left_out(self, name: str) -> bool:
        """Return whether --last-failed wants none of a file's tests."""
        return self._only_below is not None and not any(map(Path(name).is_relative_to, self._only_below))

    def _files_with_load_tests(self) -> list[str]:
        """Return the test modules and their packages that define unittest's `load_tests` hook."""
        candidates = set(self._test_modules)
        candidates |= {str(folder / "__init__.py") for file in self._test_modules for folder in Path(file).parents}
        files = []
        for module in list(sys.modules.values()):
            namespace = vars(module) if type(module) is type(sys) else {}
            # A hook that comes from a library, as torch's does, selects tests and adds none.
            code = getattr(namespace.get("load_tests"), "__code__", None)
            file = namespace.get("__file__")
            if (
                code
                and file in candidates
                and (code.co_filename == file or not code.co_filename.startswith(sys.prefix))
            ):
                files.append(str(file))
        return sorted(files)
