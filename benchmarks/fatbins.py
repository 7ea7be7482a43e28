"""Compares the fatbin reader with cuobjdump, image by image, on every CUDA library in some wheels.

python benchmarks/fatbins.py WHEEL...
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from wheel_check.formats.wheel import read_wheel

KINDS = {"elf": "sm", "ptx": "compute"}

for path in map(Path, sys.argv[1:]):
    for name, elf in read_wheel(path).binaries.items():
        if ours := Counter(image for fatbin in elf.fatbins if fatbin.vendor == "cuda" for image in fatbin.images):
            with tempfile.TemporaryDirectory() as scratch:
                file = zipfile.ZipFile(path).extract(name, scratch)
                dump = subprocess.run(["cuobjdump", file], capture_output=True, text=True, check=True).stdout
            entries = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", dump)
            theirs = Counter(f"{KINDS[kind]}_{arch}" for kind, arch in entries)
            print(name, ours.total(), "agree" if ours == theirs else f"DIFFER: {ours - theirs} {theirs - ours}")
