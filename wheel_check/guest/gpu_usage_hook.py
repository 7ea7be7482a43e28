"""Loaded into every Python of a GPU test environment, so that a test's subprocess counts as GPU use."""

import atexit
import os
import sys


def record_gpu_use() -> None:
    """Leave a file in the environment if this process has a GPU context."""
    from .runtimes import loaded_runtime

    if (runtime := loaded_runtime()) and runtime.has_context():
        os.close(os.open(os.path.join(sys.prefix, "used-gpu"), os.O_CREAT | os.O_WRONLY))


atexit.register(record_gpu_use)
