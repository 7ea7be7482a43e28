"""Background threads, and thread pools that stop when the run is interrupted."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from wheel_check.util.errors import FormatError
from wheel_check.util.process import CORES, cancelling

_CHUNKS_AHEAD = 4


def ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the same chunks, but produce them on another thread while the caller works on earlier ones."""
    with pool(1) as thread:
        coming = deque(thread.submit(next, chunks, b"") for _ in range(_CHUNKS_AHEAD))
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


@contextmanager
def repeating(work: Callable[[], object], interval: float, *, at_end: Callable[[], object]) -> Iterator[None]:
    """Call `work` on another thread every `interval` seconds during the block, and then `at_end` once."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(interval):
            work()
        at_end()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
