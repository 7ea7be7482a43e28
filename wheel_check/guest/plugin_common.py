"""What the parts of the pytest plugin share."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from .channel import channel
from .runtimes import Runtime, loaded_runtime

Wrapper = Generator[None, Any, None]
POSITION = pytest.StashKey[int]()  # of a test in the supervisor's selection
HAS_RETRY = pytest.StashKey[bool]()  # the supervisor will run the test again if it fails
_OTHER_ALLOCATORS = ("cupy", "jax", "numba.cuda", "onnxruntime", "pycuda", "rmm", "tensorflow", "tensorrt", "warp")
_LONGEST_DETAIL = 8000
_LONGEST_MESSAGE = 500
_LONGEST_SECTION = 1 << 16  # the supervisor masks secrets, and then keeps much less


class GpuMonitor:
    """Watches this process's GPU context.

    A context shows that a test used the GPU only if an executed test made it. If it was made earlier, for example in a
    condition for skipping, a test must allocate GPU memory. Only torch counts that, and the driver does not. So where
    other code may allocate, any executed test counts, with a warning.
    """

    def __init__(self, *, is_expected: bool, has_other_allocator: bool) -> None:
        self.is_expected, self._has_other_allocator = is_expected, has_other_allocator
        self._reported: set[bool] = set()
        self._is_early = False
        self._allocations_before: int | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        """Notice a context that a hook such as `pytest_collection_modifyitems` has made."""
        if self.is_expected:
            self.check(in_test=False)

    def check(self, *, in_test: bool, was_skipped: bool = False) -> str:
        """Report the first use of the GPU. Return the error that has made the context unusable, or ""."""
        runtime = loaded_runtime()
        if not runtime:
            return ""
        if True not in self._reported and runtime.has_context():
            allocations = None if self._has_other_allocator else _count_torch_allocations(runtime)
            if was_skipped or not in_test:
                from .gpu_usage_hook import record_gpu_use

                atexit.unregister(record_gpu_use)
                self._is_early, self._allocations_before = True, allocations
            elif allocations is None or allocations != self._allocations_before:
                self._report(in_test=True)
            if self._is_early and allocations is None:
                self._report(in_test=False)
        return runtime.sticky_error()

    def _report(self, *, in_test: bool) -> None:
        if in_test not in self._reported:
            self._reported.add(in_test)
            channel().send("GpuContext", in_test=in_test)


def _count_torch_allocations(runtime: Runtime) -> int | None:
    """Return how often torch has allocated GPU memory, or None if that count may miss the tests' allocations."""
    if any(module in sys.modules for module in _OTHER_ALLOCATORS):
        return None
    with suppress(Exception):  # a test may have replaced torch, or its allocator
        cuda = sys.modules["torch"].cuda
        is_uncached = any(f"PYTORCH_NO_{vendor}_MEMORY_CACHING" in os.environ for vendor in ("CUDA", "HIP"))
        if cuda.is_initialized() is True and cuda.get_allocator_backend() == "native" and not is_uncached:
            return sum(cuda.memory_stats(device)["allocation.all.allocated"] for device in runtime.devices_in_use())
    return None


def switch_xdist_off(config: pytest.Config) -> None:
    """Make the tests run in this process, whatever -n says."""
    if hasattr(config.option, "numprocesses"):
        vars(config.option).update(numprocesses=0, dist="no", distload=False, tx=[])


def summarize(report: Any) -> tuple[str, str]:
    """Return the text of a pytest report: in one line, and in full."""
    if hasattr(report, "wasxfail") and not report.failed:
        return str(report.wasxfail), ""
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).removeprefix("Skipped: ")[:_LONGEST_MESSAGE], ""
    text = report.longreprtext
    if len(text) > _LONGEST_DETAIL:  # in whole lines, since half of a secret would not be masked
        text = text[-_LONGEST_DETAIL:].partition("\n")[2] or text[-_LONGEST_DETAIL:]
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    if crash := getattr(report.longrepr, "reprcrash", None):
        message = crash.message
    elif errors:
        message = errors[-1]
    else:
        message = text.strip().rpartition("\n")[2]
    return message.strip().partition("\n")[0][:_LONGEST_MESSAGE], text


def captured_output(report: Any) -> list[tuple[str, str]]:
    """Return the title and the end of each section of a report, such as "Captured stdout call"."""
    return [(str(title), str(text)[-_LONGEST_SECTION:]) for title, text in report.sections]
