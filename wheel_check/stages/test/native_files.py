"""Finds files of the project that the wheel's compiled code opened through the working folder.

The guards see only Python code. So the files whose relative paths are written in a binary are watched instead.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules

_LARGEST_BINARY = 64 << 20  # larger ones are mostly device code, and would take seconds to search
# Compilers embed the names of source files, and pytest or the tests open these and the project's settings anyway.
_NOT_DATA = re.compile(r".*\.(py|pyx|pxd|pxi|c|cc|cpp|cxx|h|hpp|cu|cuh|rs|f|f90)|[^/]*\.(toml|cfg|ini|md|rst)|\.[^/]*")


def files_named_in_binaries(wheel: Wheel, site: Path, start: Path) -> dict[Path, str]:
    """Return the files whose path from `start` is a string in one of the wheel's binaries, each with that binary."""
    top_names = [os.fsencode(path.name) for path in start.iterdir()]
    found = {}
    for member in wheel.binaries:
        binary = site / installed_path(member)
        if not binary.is_file() or binary.stat().st_size > _LARGEST_BINARY:
            continue
        data = binary.read_bytes()
        for name in {name for top in top_names for name in _strings_starting_with(top, data)}:
            file = start / name
            # A link leads to a shipped file, which the wheel may also open where it is installed.
            if not _NOT_DATA.fullmatch(name) and os.path.isfile(file) and not file.is_symlink():  # noqa: PTH113
                found[file] = member
    return found


def check_opened(opened: dict[Path, str], project: Path, test_modules: set[str]) -> Iterator[Finding]:
    """Report each of those files that was opened, unless a test or a conftest names it and so may have opened it."""
    if not opened:
        return
    test_files = [*map(Path, test_modules), *project.rglob("conftest.py")]
    sources = [file.read_bytes() for file in test_files if file.is_file()]
    for file, binary in sorted(opened.items()):
        if not any(os.fsencode(file.name) in source for source in sources):
            name = str(file.relative_to(project))
            yield rules.FILE_OPENED.at(
                name, f"{binary} names {name}, and it was opened in the project during the tests"
            )


def _strings_starting_with(start: bytes, data: bytes) -> Iterator[str]:
    """Yield the C strings that are this name or a path below it, also after "./"."""
    for match in re.finditer(re.escape(start) + rb"(/[^\0\n]{1,200})?\0", data):
        before = data[max(0, match.start() - 3) : match.start()].removesuffix(b"./")
        if not re.search(rb"[\w./-]$", before):
            yield os.fsdecode(match[0][:-1])
