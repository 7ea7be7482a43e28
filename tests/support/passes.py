"""Runs wheel-check, and writes to a JSON file how many bytes each stage has read and written.

python passes.py FILE.json [ARGUMENT...]

The counts are rchar and wchar of /proc/self/io, which include every child process that has ended. They cover read,
write and their variants, whether or not the page cache answers. sendfile and copy_file_range count once as a read and
once as a write. The kernel leaves out send and recv on sockets, and mapped files. So the pages that this process had
in memory of each file that it mapped are added as a read. What children map, as the loader does, is not counted.
What the build backend or `build.command` does is listed as "backend", and is not part of "build".
"""

import json
import mmap
import re
import sys
from collections import defaultdict
from pathlib import Path

from wheel_check.cli import main
from wheel_check.pipeline import Pipeline
from wheel_check.stages.build.backend import Builder

counts = defaultdict(lambda: [0, 0])  # a stage, "backend" or "other" -> bytes read and written
last = [0, 0]
current = "other"


def switch_to(name):
    """Add the bytes since the last call to the current part, and return that part's name."""
    global current
    now = [int(number) for number in re.findall(r"[rw]char: (\d+)", Path("/proc/self/io").read_text())]
    for kind in (0, 1):
        counts[current][kind] += now[kind] - last[kind]
    last[:] = now
    previous, current = current, name
    return previous


def counted(method, name=None):
    def wrapper(self, *arguments):
        previous = switch_to(name or arguments[0])
        try:
            return method(self, *arguments)
        finally:
            switch_to(previous)

    return wrapper


def mapped_bytes():
    return int(re.search(r"RssFile:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


class CountedMap(mmap.mmap):
    def __exit__(self, *_):
        before = mapped_bytes()
        self.close()
        counts[current][0] += max(0, before - mapped_bytes())


if __name__ == "__main__":
    mmap.mmap = CountedMap
    Pipeline._run_stage = counted(Pipeline._run_stage)
    Builder.build_files = counted(Builder.build_files, "backend")
    status = main(sys.argv[2:])
    switch_to("other")
    Path(sys.argv[1]).write_text(json.dumps(counts))
    sys.exit(status)
