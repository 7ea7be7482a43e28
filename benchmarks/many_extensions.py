"""The repair of 1,000 small extensions that all need a grafted library, against `auditwheel repair`.

python benchmarks/many_extensions.py [COUNT]
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from timing import BIN, WHEEL_CHECK, medians, row, seconds

from support.binaries import SUFFIX, extension, library  # isort: skip
from support.wheels import make_wheel  # isort: skip

count = int(sys.argv[1]) if sys.argv[1:] else 1000


def ours():
    shutil.rmtree("ours", ignore_errors=True)
    return seconds([*WHEEL_CHECK, "repair", wheel, "--out", "ours"])


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ |= {"PATH": f"{BIN}:{os.environ['PATH']}", "LD_LIBRARY_PATH": scratch}
    Path("libhelper.so.1").write_bytes(helper := library("libhelper.so.1"))
    binary = extension(name="m0000", init="answer()", extra="int answer(void);", against=[helper])
    names = (f"m{number:04}" for number in range(count))
    wheel = make_wheel({f"demo/{name[:3]}/{name}{SUFFIX}": binary.replace(b"m0000", name.encode()) for name in names})
    theirs, own = medians(lambda: seconds([BIN / "auditwheel", "repair", "-w", "theirs", wheel]), ours)
    row("extensions", "auditwheel repair (s)", "repair (s)", "ratio")
    row(count, theirs, own, theirs / own)
