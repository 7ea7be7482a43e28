"""Puts the host's packages on sys.path, and keeps Python from writing bytecode into them."""

import os
import site
import sys
from binascii import crc32
from importlib.machinery import SourceFileLoader
from typing import Any


def start(bytecode: str) -> None:
    """Add the host's packages to sys.path. Their new bytecode goes into the folder `bytecode`."""
    host_packages = os.path.join(sys.prefix, "host-packages", "")
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def redirect(path: str) -> str:
        if path.startswith(host_packages) and path.endswith(".pyc"):
            return bytecode + os.path.realpath(path)
        return path

    def get_data(loader: SourceFileLoader, path: Any) -> bytes:
        if not isinstance(path, str) or os.path.exists(path) or redirect(path) == path:  # the host's own comes first
            return read(loader, path)
        stored = read(loader, redirect(path))
        if _with_checksum(stored[:-4]) != stored:
            raise OSError("damaged bytecode")  # Python then compiles the source again
        return stored[:-4]

    def set_data(loader: SourceFileLoader, path: str, data: bytes, **options: Any) -> None:
        write(loader, redirect(path), data if redirect(path) == path else _with_checksum(data), **options)

    for replacement in (get_data, set_data):
        setattr(SourceFileLoader, replacement.__name__, replacement)
    site.addsitedir(host_packages)  # this also runs their own .pth files


def _with_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(4, "little")
