"""Audit many published wheels, list every error to be looked into one by one, and count the findings by rule.

python benchmarks/corpus.py [--warnings] FOLDER...
"""

import argparse
import io
import json
import tempfile
from collections import Counter, defaultdict
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from wheel_check.cli import main


def audit(wheel):
    """Return the wheel's findings, grouped by severity and rule."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()):
        main(["audit", "--json", str(wheel)])
    groups = defaultdict(list)
    for finding in json.loads(stdout.getvalue())["findings"]:
        groups[finding["severity"], finding["rule"]].append(finding)
    return groups


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--warnings", action="store_true", help="list the warnings too")
parser.add_argument("folders", nargs="+", type=Path)
arguments = parser.parse_args()
listed = {"error", "warning"} if arguments.warnings else {"error"}
wheels = {wheel.name: wheel.resolve() for folder in arguments.folders for wheel in folder.glob("*.whl")}

by_rule, totals = Counter(), Counter()
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    for name, wheel in sorted(wheels.items()):
        groups = audit(wheel)
        by_rule.update(groups.keys())
        for (severity, rule), (first, *others) in groups.items():
            if severity in listed:
                print(
                    f"{name[:44]} {severity} {rule} {first['where']}: {first['message']} (+{len(others)})", flush=True
                )
        kind = "pure" if name.endswith("-any.whl") else "platform"
        totals[f"{kind} wheels"] += 1
        for severity in {severity for severity, rule in groups if not rule.startswith("pypi-")}:
            totals[f"{kind} wheels with {severity}s outside pypi-"] += 1

for label, number in sorted(totals.items()):
    print(f"{number:5} {label}")
for (severity, rule), number in sorted(by_rule.items()):
    print(f"{number:5} {severity} {rule}")
