"""Sets the process up for a command: signals, secrets, the home folder, and the libraries that it uses."""

import gc
import logging
import os
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from wheel_check.host.cache_location import make_private_folder
from wheel_check.util import secrets
from wheel_check.util.errors import Interrupted


def early_read_for(name: str | None, given: dict[str, Any]) -> AbstractContextManager[object]:
    """Return a block that starts to read the given wheel, if the command is `audit`. Import the rest inside it."""
    if name != "audit":
        return nullcontext()
    from wheel_check.formats.early_read import reading_early

    return reading_early(given["arguments"])


@contextmanager
def command_context() -> Iterator[None]:
    """Set the process up for a command, and put everything back at the end of the block."""
    secrets.learn_variables(os.environ)
    with _interruptible(), _with_home(), _libraries_silenced(), _pypa_build_first(), _tuned_for_threads():
        yield


@contextmanager
def _with_home() -> Iterator[None]:
    """Give an account that has neither HOME nor a passwd entry a home folder. Many libraries fail without one."""
    with ExitStack() as stack:
        if os.path.expanduser("~") == "~":  # noqa: PTH111
            home = make_private_folder(Path(tempfile.gettempdir(), f"wheel-check-home.{os.geteuid()}"))
            os.environ["HOME"] = str(home)
            stack.callback(os.environ.pop, "HOME", None)
        yield


@contextmanager
def _tuned_for_threads() -> Iterator[None]:
    """Switch threads sooner, collect garbage less often, and reuse the memory of large buffers.

    A thread that inflates a wheel needs the GIL for a moment after each chunk, and by default waits 5 ms for it.
    glibc returns each freed chunk to the kernel, which must then clear a new one, until a larger block has been freed.
    """
    bytes(16 << 20)  # never written to, so it costs nothing
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(0.0001)
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*thresholds)


@contextmanager
def _pypa_build_first() -> Iterator[None]:
    """Move folders with a build.py to the end of sys.path, so that they do not hide PyPA's `build`.

    Invoke and `python -m` put the project's folder first.
    """
    before = list(sys.path)
    sys.path.sort(key=lambda entry: Path(entry, "build.py").exists())
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def _libraries_silenced() -> Iterator[None]:
    """Hide the logs and warnings of libraries. nox would show their debug logs, which hold URLs with passwords."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Raise `Interrupted` on the first signal, and ignore later ones so that the clean-up can finish."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # nohup ignores it
    numbers = [signal.SIGINT, signal.SIGTERM, *hangup] if in_main_thread else []

    def interrupt(number: int, _: object) -> None:
        for each in numbers:
            signal.signal(each, lambda *_: None)
        raise Interrupted(number)

    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
