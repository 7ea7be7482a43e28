"""`explain RULE`, and the rules page of the docs."""

import itertools
import textwrap

from wheel_check.errors import UsageError
from wheel_check.rules import catalogue
from wheel_check.rules.pypi import RULES_DATE
from wheel_check.text import suggestion

_INTRODUCTION = f"""\
# Rules

`invoke docs` writes this page from the rules themselves. `wheel-check explain RULE` prints one entry.

An **error** means that someone the wheel is tagged for cannot install, load or trust it, or that the index would
refuse it. It fails the stage. [`[[allow]]`](configuration.md#allow) waives a finding, except of a rule marked *fixed*.
The `pypi-` rules follow PyPI's source as of {RULES_DATE}, without its malware scan and without what depends on an
account or on earlier uploads."""


def main(name: str | None) -> int:
    rules = catalogue()
    if name is None:
        print("\n".join(f"{rule.id:28}{rule.severity}" for rule in rules.values()))
    elif rule := rules.get(name):
        notes = [] if rule.waivable else ["It cannot be waived."]
        notes += [f"PyPI's rules are those of {RULES_DATE}."] if name.startswith("pypi-") else []
        print(
            "\n\n".join(
                map(textwrap.fill, [f"{rule.id} ({rule.severity})", rule.meaning, f"Fix: {rule.remedy}", *notes])
            )
        )
    else:
        raise UsageError(f"unknown rule '{name}'{suggestion(name, rules)}", "`wheel-check explain` lists them all.")
    return 0


def rules_page() -> str:
    lines = [_INTRODUCTION]
    for group, rules in itertools.groupby(catalogue().values(), key=lambda rule: rule.id.partition("-")[0]):
        lines += ["", f"## {group}", "", "| Rule | Severity | Meaning | Remedy |", "|---|---|---|---|"]
        for rule in rules:
            severity = rule.severity if rule.waivable else f"{rule.severity}, fixed"
            lines.append(f"| `{rule.id}` | {severity} | {rule.meaning} | {rule.remedy} |")
    return "\n".join(lines) + "\n"
