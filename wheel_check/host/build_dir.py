"""The folder where a build happens. Its path is the same on every machine and in every run.

Compilers write the paths of sources and headers into binaries, and nvcc hashes them into symbol names,
which no flag maps away. A fixed path therefore makes builds both reproducible and cacheable.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wheel_check.util.errors import RunnerError
from wheel_check.util.files import remove, try_lock


@contextmanager
def lock_build_dir(root: Path, name: str, on_wait: Callable[[], object]) -> Iterator[Path]:
    """Builds of one project, variant and Python take turns."""
    outer = root / ("wheel-check-" + re.sub(r"[^\w.]+", "-", name))
    descriptor = _lock(outer, on_wait)
    try:
        # Other users must be able to open the outer folder, to wait for it, but not to look inside.
        inner = outer / "w"
        remove(inner, inside=outer)
        inner.mkdir(0o700)
        yield inner
    finally:
        try:
            remove(outer, inside=outer)
        finally:
            os.close(descriptor)


def _lock(folder: Path, on_wait: Callable[[], object]) -> int:
    has_waited = False
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        if try_lock(descriptor) and (state := os.fstat(descriptor)).st_nlink:
            if state.st_uid == os.geteuid():
                os.fchmod(descriptor, 0o755)
                return descriptor
            if time.time() - state.st_ctime > 2:  # else its owner is just about to lock it
                os.close(descriptor)
                raise RunnerError(f"{folder} was left by another user", "Remove it, or set `build.root`.")
        os.close(descriptor)
        if not has_waited:
            on_wait()
            has_waited = True
        time.sleep(0.1)
