"""What our sessions add to `nox -l` and our tasks to `invoke -l`, and how soon the command answers.

python benchmarks/startup.py
"""

import os
import sys
import tempfile
from pathlib import Path

from timing import BIN, medians, row, seconds

FILES = {
    "without/noxfile.py": "import nox\n@nox.session\ndef tests(session): pass",
    "with/noxfile.py": "from wheel_check.nox import register\nregister()",
    "without/tasks.py": "import invoke\n@invoke.task\ndef tests(context): pass",
    "with/tasks.py": "from wheel_check.invoke import collection\nns = collection()",
}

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
