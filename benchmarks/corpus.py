"""Audit many published wheels and list every error, to be looked into one by one.

python benchmarks/corpus.py FOLDER...
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

wheels = sorted({w.name: w for folder in sys.argv[1:] for w in Path(folder).glob("*.whl")}.values())
affected = defaultdict(set)
verdicts = Counter()
with tempfile.TemporaryDirectory() as scratch:
    for wheel in wheels:
        command = [sys.executable, "-m", "wheel_check", "audit", "--json", wheel.resolve()]
        report = json.loads(subprocess.run(command, cwd=scratch, capture_output=True).stdout)
        errors = defaultdict(list)
        for finding in report["findings"]:
            affected[finding["severity"], finding["rule"]].add(wheel.name)
            if finding["severity"] == "error":
                errors[finding["rule"]].append(finding)
        for rule, (first, *others) in errors.items():
            print(f"{wheel.name[:44]} {rule} {first['where']}: {first['message']} (+{len(others)})", flush=True)
        verdicts["pure" if wheel.name.endswith("-any.whl") else "compiled", bool(errors)] += 1

for (kind, failed), number in sorted(verdicts.items()):
    print(f"{number:5} {kind} wheels {'with' if failed else 'without'} errors")
for (severity, rule), names in sorted(affected.items()):
    print(f"{len(names):5} {severity} {rule}")
