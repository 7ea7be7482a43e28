"""What our sessions add to `nox -l` and our tasks to `invoke -l`, and how soon the command answers.

python benchmarks/startup.py
"""

import os
import resource
import sys
import tempfile
from pathlib import Path

from timing import BIN, medians, row, seconds

FILES = {
    "without/noxfile.py": "import nox\n@nox.session\ndef tests(session): pass",
    "with/noxfile.py": "from wheel_check.nox import register\nregister()",
    "without/tasks.py": "import invoke\n@invoke.task\ndef tests(context): pass",
    "with/tasks.py": "from wheel_check.invoke import collection\nns = collection()",
    "matrix/noxfile.py": "from wheel_check.nox import register\nregister()",
    "matrix/wheel-check.toml": 'matrix = { python = ["3.10", "3.11", "3.12", "3.13"], torch = [1, 2, 3, 4, 5] }\n'
    + "".join(f"[variants.v{number}]\n" for number in range(10)),
}


def cpu_seconds(command, folder):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds(command, cwd=folder)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    row("command", "without (ms)", "with (ms)")
    for name, without, ours in (
        ("nox -l", [BIN / "nox", "-l"], [BIN / "nox", "-l"]),
        ("invoke -l", [BIN / "invoke", "-l"], [BIN / "invoke", "-l"]),
        ("python -c pass, wheel-check --help", [sys.executable, "-c", "pass"], [BIN / "wheel-check", "--help"]),
    ):
        pair = medians(lambda c=without: seconds(c, cwd="without"), lambda c=ours: seconds(c, cwd="with"), rounds=21)
        row(name, *(round(1000 * elapsed) for elapsed in pair))
    listing = [BIN / "nox", "-l"]
    without, ours = medians(lambda: cpu_seconds(listing, "without"), lambda: cpu_seconds(listing, "matrix"), rounds=21)
    row("nox -l with 200 cells, CPU time", round(1000 * without), round(1000 * ours))
    if ours - without > 0.1:
        sys.exit("listing 200 cells must add at most 100 ms to `nox -l`")
