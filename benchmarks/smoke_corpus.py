"""Run the smoke stage on published wheels, and list every error and warning, to be looked into one by one.

python benchmarks/smoke_corpus.py WHEEL...
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from timing import WHEEL_CHECK

wheels = [Path(argument).resolve() for argument in sys.argv[1:]]
affected = defaultdict(list)
clean = []
for wheel in wheels:
    with tempfile.TemporaryDirectory() as scratch:
        run = subprocess.run([*WHEEL_CHECK, "smoke", "--json", wheel], cwd=scratch, capture_output=True, text=True)
    name = "-".join(wheel.name.split("-")[:2])
    report = json.loads(run.stdout)
    stage = next(stage for stage in report["stages"] if stage["name"] == "smoke")
    print(f"{name}: {stage['status']} in {stage['seconds']:.1f} s; {stage.get('summary', '')}", flush=True)
    findings = [finding for finding in report["findings"] if finding["severity"] != "note"]
    for finding in findings:
        print(f"  {finding['severity']} {finding['rule']} {finding['where']}: {finding['message']}")
        for line in finding.get("detail", "").splitlines()[-8:]:
            print(f"      {line[:200]}")
    for kind in {(finding["severity"], finding["rule"]) for finding in findings}:
        affected[kind].append(name)
    if not findings:
        clean.append(name)

print(f"{len(clean)} of {len(wheels)} wheels have no error or warning: {', '.join(clean)}")
for (severity, rule), names in sorted(affected.items()):
    print(f"{len(names):3} {severity} {rule}: {', '.join(names)}")
