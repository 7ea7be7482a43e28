"""The whole `wheel-check test` command against plain pytest in an environment that is already there.

[ROUNDS=5] python benchmarks/supervision.py
"""

import os
import tempfile
from pathlib import Path

from timing import WHEEL_CHECK, environment, medians, row, seconds

from support.wheels import make_wheel  # isort: skip

ROUNDS = int(os.environ.get("ROUNDS", "5"))

with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    wheel = make_wheel()
    python = environment("env", "pytest", wheel)
    row("tests", "pytest (s)", "wheel-check test (s)", "added (s)")
    for files, each in ((10, 10), (100, 200)):
        project = Path(f"project-{files}")
        project.mkdir()
        for number in range(files):
            test = f"import demo, pytest\n@pytest.mark.parametrize('n', range({each}))\ndef test_it(n): assert n >= 0\n"
            (project / f"test_{number}.py").write_text(test)
        commands = ([python, "-m", "pytest"], [*WHEEL_CHECK, "test", wheel])
        plain, ours = medians(*(lambda c=c, p=project: seconds(c, cwd=p) for c in commands), rounds=ROUNDS)
        row(files * each, plain, ours, ours - plain)
