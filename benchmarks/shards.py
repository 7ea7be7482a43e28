"""The slowest of four shards on a skewed suite, against the ideal: with and without the durations of an earlier run.

[ROUNDS=3] python benchmarks/shards.py

The tests sleep, so the shards can run at the same time on any machine. A shard's time is the wall time from the start
of its first test to the end of its last. The whole command also starts pytest and installs the wheel.
"""

import os
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import WHEEL_CHECK, medians, report_of, row, seconds

from support.wheels import make_wheel  # isort: skip

SHARDS, FILES, TESTS, TOTAL_SECONDS = 4, 12, 10, 60
ROUNDS = int(os.environ.get("ROUNDS", "3"))
HEAD = """
import os, time, demo

def work(seconds):
    started = time.time()
    time.sleep(seconds)
    with open(os.environ["TIMES"], "a") as file:
        print(started, time.time(), file=file)
"""


def run(name, *arguments, **variables):
    """Return the seconds of the tests, and of the whole command."""
    times = Path(tempfile.mkdtemp(dir=scratch), "times")
    command = [*WHEEL_CHECK, "test", wheel, "-C", "project", "--out", times.parent / "run", *arguments]
    whole = seconds(command, env=os.environ | variables | {"TIMES": str(times)})
    moments = list(map(float, times.read_text().split()))
    folders[name] = times.parent / "run"
    return max(moments) - min(moments), whole


def slowest_shard(**variables):
    with ThreadPoolExecutor(SHARDS) as threads:
        numbers = range(1, SHARDS + 1)
        times = list(threads.map(lambda n: run(n, "--shard", f"{n}/{SHARDS}", **variables), numbers))
    ran = [test["id"] for n in numbers for test in report_of(folders[n])["tests"] if test["outcome"] == "passed"]
    assert len(ran) == len(set(ran)) == FILES * TESTS
    commands.append(max(whole for _, whole in times))
    return max(tests for tests, _ in times)


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    wheel, folders, commands = make_wheel(), {}, []
    generator = random.Random(1)
    weights = [generator.lognormvariate(0, 2) for _ in range(FILES * TESTS)]
    sleeps = [weight * TOTAL_SECONDS / sum(weights) for weight in weights]
    Path("project").mkdir()
    for file in range(FILES):
        own = sleeps[file * TESTS : (file + 1) * TESTS]
        tests = "".join(f"\ndef test_{number}():\n    work({sleep})\n" for number, sleep in enumerate(own))
        Path(f"project/test_{file}.py").write_text(HEAD + tests)
    Path("project/wheel-check.toml").write_text("test.jobs = 6")
    run("earlier")
    Path("project/wheel-check.toml").write_text("test.jobs = 1")
    ideal = max(TOTAL_SECONDS / SHARDS, *sleeps)
    print(f"{len(sleeps)} tests sleep {TOTAL_SECONDS} s; the median {sorted(sleeps)[len(sleeps) // 2]:.2f} s", end="")
    print(f", the slowest {max(sleeps):.1f} s")
    row("durations", "ideal (s)", "slowest shard (s)", "above the ideal", "whole command, last round (s)")
    for label, folder in (("none", ""), ("of an earlier run", str(folders["earlier"]))):
        (slowest,) = medians(lambda folder=folder: slowest_shard(WHEEL_CHECK_DURATIONS=folder), rounds=ROUNDS)
        row(label, ideal, slowest, f"{slowest / ideal - 1:.1%}", commands[-1])
