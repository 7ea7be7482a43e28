"""The time from pasting a failure's command, in another checkout, to pdb's prompt. The caches are warm.

python benchmarks/debugging.py [TORCH_REQUIREMENT]
"""

import os
import resource
import shutil
import sys
import tempfile
import time

from timing import WHEEL_CHECK, medians, report_of, row, seconds  # isort: skip
from support.sources import PURE_PROJECT, git, project
from support.terminal import terminal


def time_to_prompt(command, cpu_times):
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with terminal("sh", "-c", command, cwd="other") as screen:
        assert "-> assert" in screen.expect("(Pdb) ")
        elapsed = time.perf_counter() - started
        screen.type("continue\n")
        screen.expect("1 failed")
        screen.process.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return elapsed


def measure(torch):
    files = PURE_PROJECT | {"demo/__init__.py": f"{'import torch' if torch else ''}\nANSWER = 41"}
    project(files, f"environment.user-supplied = ['{torch}']" if torch else "", folder="first")
    seconds([*WHEEL_CHECK, "build"], cwd="first")
    seconds([*WHEEL_CHECK, "test"], cwd="first", statuses=(1,))
    git("clone", "first", "other")
    shutil.move("first/.wheel-check", "other")
    command = next(each["repeat"] for each in report_of("other/.wheel-check/default")["findings"] if "repeat" in each)
    cpu_times = []
    (wall,) = medians(lambda: time_to_prompt(command, cpu_times))
    row(torch or "no dependency", wall, sorted(cpu_times)[1])


row("the wheel imports", "seconds to the prompt", "CPU seconds of the whole command")
for requirement in ["", *sys.argv[1:]]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure(requirement)
