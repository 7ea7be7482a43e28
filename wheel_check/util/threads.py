"""Thread pools that do not outlive an interruption."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from wheel_check.util.errors import FormatError
from wheel_check.util.process import CORES, cancelling


def ahead(chunks: Iterator[bytes], depth: int = 4) -> Iterator[bytes]:
    """The same chunks, made on another thread while the caller works on the earlier ones."""
    with pool(1) as thread:
        coming = deque(thread.submit(next, chunks, b"") for _ in range(depth))
        while chunk := coming.popleft().result():
            coming.append(thread.submit(next, chunks, b""))
            yield chunk


@contextmanager
def pool(workers: int = min(CORES, 8)) -> Iterator[ThreadPoolExecutor]:
    """Waits for its work at the end of the block, unless the run itself is ending."""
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
