"""What the benchmarks share: whole commands, interleaved, and the median of each."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent
WHEEL_CHECK = [sys.executable, "-m", "wheel_check"]
sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for support.wheels


def seconds(command, *, statuses=(0,), **options):
    started = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    elapsed = time.perf_counter() - started
    if result.returncode not in statuses:
        sys.exit(f"{command} exited with {result.returncode}:\n{result.stdout[-3000:]}{result.stderr[-3000:]}")
    return elapsed


def medians(*contenders, rounds=3):
    """Each contender is a function that does its work once and returns the seconds that count."""
    times = [[contender() for contender in contenders] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def report_of(folder):
    return json.loads(Path(folder, "report.json").read_text())


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def environment(folder, *requirements):
    """A plain virtual environment for the other side, made by pip. Returns its Python."""
    seconds([sys.executable, "-m", "venv", "--without-pip", folder])
    seconds([sys.executable, "-m", "pip", "--python", Path(folder, "bin/python"), "install", *requirements])
    return Path(folder, "bin/python").absolute()
