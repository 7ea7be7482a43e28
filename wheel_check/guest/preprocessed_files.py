"""Computes a checksum of the files that the preprocessor reads.

The caches take equal output of the preprocessor for equal code. But that output has no comments and no runs of spaces,
while the object has column numbers in its debug information.
"""

from __future__ import annotations

import os
import subprocess
import sys
import zlib

from .compiler_words import checksum, read_bytes


def main(*command: str) -> None:
    """Run ccache's preprocessor command, and add the checksum to its error output, which ccache hashes."""
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    sys.stdout.buffer.write(result.stdout)
    print(_checksum_of_files(result.stdout or read_bytes(_output_of(list(command)))), file=sys.stderr)
    sys.exit(result.returncode)


def checksum_for(command: list[str]) -> str:
    """Preprocess the source of a compile command, and return the checksum."""
    output = _output_of(command)
    preprocess = [*(word for word in command if word != "-c"), "-E"]
    text = subprocess.run(preprocess, capture_output=True, check=False).stdout or read_bytes(output)
    if os.path.isfile(output):
        os.unlink(output)
    return _checksum_of_files(text)


def _output_of(command: list[str]) -> str:
    return next((word for previous, word in zip(command, command[1:]) if previous == "-o"), "")


def _checksum_of_files(preprocessed: bytes) -> str:
    """Return a checksum of the content of the files that the line markers name."""
    markers = (part.partition(b"\n")[0] for part in (b"\n" + preprocessed).split(b"\n# ")[1:])
    names = {marker.partition(b'"')[2].rpartition(b'"')[0] for marker in markers}
    paths = (os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in sorted(names))
    return checksum([f"{len(data)} {zlib.crc32(data)}" for data in map(read_bytes, paths)])
