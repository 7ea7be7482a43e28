"""Puts the host's packages on sys.path, and keeps Python from writing bytecode into them."""

import os
import site
import sys
from importlib.machinery import SourceFileLoader
from typing import Any


def start(bytecode: str) -> None:
    """`bytecode` is the folder for what would have gone into the host's __pycache__ folders."""
    lent = os.path.join(sys.prefix, "host-packages", "")
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def ours(path: str) -> str:
        return bytecode + os.path.realpath(path) if path.startswith(lent) and path.endswith(".pyc") else path

    def get_data(loader: SourceFileLoader, path: Any) -> bytes:
        is_redirected = isinstance(path, str) and not os.path.exists(path)
        return read(loader, ours(path) if is_redirected else path)

    def set_data(loader: SourceFileLoader, path: str, data: bytes, **options: Any) -> None:
        write(loader, ours(path), data, **options)

    for replacement in (get_data, set_data):
        setattr(SourceFileLoader, replacement.__name__, replacement)
    site.addsitedir(lent)  # which also runs their own .pth files
