"""Prints the names of the .pyc files that this Python can load. It runs none of them.

bytecode_check.py FOLDER, with names on standard input. In both directions, NUL characters separate the names.
"""

import marshal
import os
import sys
from types import CodeType

_HEADER_SIZE = 16


def is_sound(path: str) -> bool:
    """Return whether the file holds a whole code object."""
    try:
        with open(path, "rb") as file:
            return isinstance(marshal.loads(file.read()[_HEADER_SIZE:]), CodeType)
    except Exception:
        return False


if __name__ == "__main__":
    for name in sys.stdin.buffer.read().split(b"\0"):
        if is_sound(os.path.join(sys.argv[1], os.fsdecode(name))):
            sys.stdout.buffer.write(name + b"\0")
