"""What `build.image` adds to a second run of the whole pipeline, with every cache warm.

python benchmarks/image.py [PROJECT]

The image is the one that .ci/make-image makes. The default project is a small C++ extension. The same Python file is
changed before each run, and the whole command is timed, until its container is removed.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from timing import WHEEL_CHECK, medians, report_of, row, seconds

from support.image import CPP_PROJECT, IMAGE, podman_variables  # isort: skip
from support.sources import project  # isort: skip

source = Path(sys.argv[1]).resolve() if sys.argv[1:] else None


def second_run(place):
    with next(Path(place).glob("**/__init__.py")).open("a") as file:
        file.write("# edited\n")
    elapsed = seconds([*WHEEL_CHECK, "run", "-C", place, "--out", f"{place}-run"])
    assert report_of(f"{place}-run")["verdict"] == "passed"
    return elapsed


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ.update(podman_variables(scratch), WHEEL_CHECK_CACHE=f"{scratch}/cache")
    for place, setting in (("host", ""), ("image", f'build.image = "{IMAGE}"\n')):
        if source:
            shutil.copytree(source, place, ignore=shutil.ignore_patterns(".wheel-check", ".git"))
        own = Path(place, "wheel-check.toml")
        project({} if source else CPP_PROJECT, setting + (own.read_text() if own.exists() else ""), place)
        second_run(place)
    rounds = int(os.environ.get("ROUNDS", "5"))
    host, image = medians(lambda: second_run("host"), lambda: second_run("image"), rounds=rounds)
    tags = [
        report_of(f"{place}-run")["wheels"][0]["path"].rpartition("-")[2].partition(".")[0]
        for place in ("host", "image")
    ]
    row("project", "host (s)", "image (s)", "added (s)", "tag on the host", "tag in the image")
    row(source.name if source else "small C++ extension", host, image, image - host, *tags)
