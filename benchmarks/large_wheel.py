"""How many times the six stages read and write a large wheel. The target is at most 6 reads and 4 writes.

python benchmarks/large_wheel.py [MEGABYTES [KIND...]]     # 150, and every kind in tests/support/large.py

STATIC=1 rehearses on a static index and not with twine. ROUNDS (default 1) repeats each run for the median time.
Making the input takes about four times its size in memory.

tests/support/passes.py does the counting, for the whole process tree, and says how mmap, sendfile, copy_file_range and
sockets are counted. The large member does not compress, so reading it packed or unpacked is one pass either way. The
counts of a run with a tiny member are subtracted: they are Python's own files, pytest and so on. The backend only
copies a prepared wheel. Its share is shown apart, and is not in the total. The member is not in the repository, where
the copy of the source would add one read and one write. "loopback" is the traffic of all processes on this machine.
"""

import os
import re
import statistics
import sys
import tempfile
from pathlib import Path

from timing import report_of, row, seconds

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.large import KINDS, counting_command, large_project, passes

PARTS = ("build", "repair", "audit", "smoke", "test", "publish", "other")
SIZE = int(sys.argv[1] if sys.argv[1:] else 150) << 20
STATIC = 'publish.static-index = "index"\nnightly.version = "{base}.dev1"'
CONFIG = STATIC if os.environ.get("STATIC") else ""


def loopback_bytes():
    return int(re.search(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[1])


def run(project):
    """Return the seconds, the peak memory of the largest process in MB, and the passes over loopback."""
    peak, before = project.parent / "peak", loopback_bytes()
    command = ["/usr/bin/time", "-f", "%M", "-o", peak, *counting_command(project.parent / "counts"), "run"]
    elapsed = seconds(command, cwd=project)
    return elapsed, int(peak.read_text()) >> 10, (loopback_bytes() - before) / SIZE


row("member", *PARTS, "reads", "writes", "backend", "loopback", "seconds", "peak MB", "sha256")
for kind in sys.argv[2:] or KINDS:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (large_project(f"{scratch}/{size}", kind, size, CONFIG) for size in (1, SIZE))
        run(small)  # fills the cache of environments
        run(small)
        rounds = [run(large) for _ in range(int(os.environ.get("ROUNDS", "1")))]
        elapsed, peak, loopback = map(statistics.median, zip(*rounds, strict=True))
        found = passes(small.parent / "counts", large.parent / "counts", SIZE)
        totals = [sum(found[part][side] for part in PARTS) for side in (0, 1)]
        cells = {part: f"{abs(read):.1f}/{abs(written):.1f}" for part, (read, written) in found.items()}
        digest = report_of(large / ".wheel-check/default")["wheels"][0]["sha256"][:12]
        row(kind, *map(cells.get, PARTS), *totals, cells["backend"], loopback, elapsed, peak, digest)
