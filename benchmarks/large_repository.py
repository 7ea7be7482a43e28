"""The six stages on a repository with many files: how often it is copied, and the seconds of each stage.

python benchmarks/large_repository.py [FILES]     # 100000; ROUNDS defaults to 3

The wheel has one module, and the test requirements come from a file. The copies are the bytes that the whole process
tree writes (see tests/support/passes.py), less those of the same project without the files, over the files' size.
git's index of the copy is part of those bytes. `cp -r`, and pytest's own walk of the tree, are timed for scale.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from timing import report_of, row, seconds

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.large import FILE_SIZE, counting_command, many_files_project

FILES = int(sys.argv[1] if sys.argv[1:] else 100_000)


def run(project):
    """Return the bytes written, the whole run's seconds and user CPU seconds, and each stage's seconds."""
    counts, before = project.parent / "counts", os.times().children_user
    elapsed = seconds([*counting_command(counts), "run"], cwd=project)
    written = sum(written for _, written in json.loads(counts.read_text()).values())
    stages = report_of(project / ".wheel-check/default")["stages"]
    return written, elapsed, os.times().children_user - before, *(stage["seconds"] for stage in stages)


with tempfile.TemporaryDirectory() as scratch:
    small, large = (many_files_project(f"{scratch}/{files}", files) for files in (0, FILES))
    run(small)  # fills the cache of environments
    base = run(small)
    rounds = [run(large) for _ in range(int(os.environ.get("ROUNDS", "3")))]
    written, *times = map(statistics.median, zip(*rounds, strict=True))
    row("files", "copies", "seconds", "user CPU", "build", "repair", "audit", "smoke", "test", "publish")
    row(0, "", *base[1:])
    row(FILES, (written - base[0]) / FILES / FILE_SIZE, *times)
    collect = [sys.executable, "-B", "-m", "pytest", "--collect-only", "-p", "no:cacheprovider"]
    row("pytest --collect-only", "", seconds(collect, cwd=large))
    row("cp -r", 1, seconds([shutil.which("cp"), "-r", large / "third_party", f"{scratch}/copy"]))
