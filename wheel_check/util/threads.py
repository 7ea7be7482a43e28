"""Thread pools that stop when the run is interrupted."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from wheel_check.util.errors import FormatError
from wheel_check.util.process import CORES, cancelling


def ahead(chunks: Iterator[bytes], depth: int = 4) -> Iterator[bytes]:
    """Yield the same chunks, but produce them on another thread while the caller works on earlier ones."""
    with pool(1) as thread:
        coming = deque(thread.submit(next, chunks, b"") for _ in range(depth))
        while chunk := coming.popleft().result():
            coming.append(thread.submit(next, chunks, b""))
            yield chunk


@contextmanager
def pool(workers: int = min(CORES, 8)) -> Iterator[ThreadPoolExecutor]:
    """Return a thread pool. The end of the block waits for its work, or cancels it after an exception."""
    executor = ThreadPoolExecutor(workers)
    try:
        yield executor
        executor.shutdown()
    except (FormatError, GeneratorExit):  # the run goes on, with a finding or without the rest
        executor.shutdown(cancel_futures=True)
        raise
    except BaseException:
        with cancelling():
            executor.shutdown(cancel_futures=True)
        raise
