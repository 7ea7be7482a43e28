"""Keeps checksums of the bytecode in a cached environment.

Python checks only the header of a .pyc file. One that a full disk or a crash has damaged would fail every later run.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from zlib_ng import zlib_ng

from wheel_check.util.process import GUEST, query


class Checksums:
    """The checksums of the sound .pyc files in `environment`, which are stored in `file`."""

    def __init__(self, environment: Path, file: Path) -> None:
        self._environment, self._file = environment, file
        self._stored: dict[str, int] = {}
        self._confirmed: dict[str, int] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._stored = msgspec.msgpack.decode(file.read_bytes(), type=dict[str, int])

    def confirm(self, name: str) -> bool:
        """Return whether a file of the environment is bytecode that has not changed since it was found sound."""
        if name in self._stored and self._checksum(name) == self._stored[name]:
            self._confirmed[name] = self._stored[name]
        return name in self._confirmed

    def add_new(self, installed: Collection[str]) -> None:
        """Store the checksums of new bytecode for the `installed` files, if the environment's Python can load it."""
        with suppress(OSError):  # bytecode without a checksum is only compiled again
            if new := [name for name in self._bytecode_of(installed) if name not in self._confirmed]:
                python, script = self._environment / "bin/python", GUEST / "bytecode_check.py"
                sound = query([python, "-ISB", script, self._environment], stdin="\0".join(new)).split("\0")[:-1]
                self._confirmed |= {name: self._checksum(name) for name in sound}
            if self._confirmed != self._stored:
                self._file.write_bytes(msgspec.msgpack.encode(self._confirmed))

    def _bytecode_of(self, installed: Collection[str]) -> Iterator[str]:
        for folder in {name.rpartition("/")[0] for name in installed if name.endswith(".py")}:
            with suppress(FileNotFoundError, NotADirectoryError):
                for file in os.listdir(f"{self._environment}/{folder}/__pycache__"):  # noqa: PTH208
                    if file.endswith(".pyc") and f"{folder}/{file.partition('.')[0]}.py" in installed:
                        yield f"{folder}/__pycache__/{file}"

    def _checksum(self, name: str) -> int:
        with open(f"{self._environment}/{name}", "rb", buffering=0) as file:  # noqa: PTH123  # pathlib is slower
            return zlib_ng.crc32(file.read())
