"""Thread pools that do not outlive an interruption."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from wheel_check.errors import FormatError
from wheel_check.process import CORES, cancelling


@contextmanager
def pool(workers: int = min(CORES, 8)) -> Iterator[ThreadPoolExecutor]:
    """Waits for its work at the end of the block, unless the run itself is ending."""
    executor = ThreadPoolExecutor(workers)
    try:
        yield executor
        executor.shutdown()
    except FormatError:  # becomes a finding, and the run goes on
        executor.shutdown(cancel_futures=True)
        raise
    except BaseException:
        with cancelling():
            executor.shutdown(cancel_futures=True)
        raise
