"""The `explain` command, and the rules page of the docs."""

import itertools
import textwrap

from wheel_check.stages.audit.pypi import RULES_DATE
from wheel_check.stages.catalog import all_rules, group_of
from wheel_check.util.errors import UsageError
from wheel_check.util.text import suggestion

_INTRODUCTION = f"""\
# Rules

`invoke docs` writes this page from the rules themselves. `wheel-check explain RULE` prints one entry.

An **error** means that a user cannot install, load or trust the wheel, or that the index would refuse it. It fails the
stage. [`[[allow]]`](configuration.md#allow) waives a finding, unless the table says that its rule cannot be waived.
The `pypi-` rules follow PyPI's source as of {RULES_DATE}, without its malware scan and without what depends on an
account or on earlier uploads."""


def explain(name: str | None) -> int:
    """Print what a rule means and how to fix its findings. Without a name, list all rules."""
    rules = all_rules()
    if name is None:
        print("\n".join(f"{rule.id:28}{rule.severity}" for rule in rules.values()))
        return 0
    if name not in rules:
        raise UsageError(f"unknown rule '{name}'{suggestion(name, rules)}", "`wheel-check explain` lists them all.")
    rule = rules[name]
    paragraphs = [f"{rule.id} ({rule.severity})", rule.meaning, f"Fix: {rule.remedy}"]
    if not rule.waivable:
        paragraphs.append("It cannot be waived.")
    if group_of(rule) == "pypi":
        paragraphs.append(f"PyPI's rules are those of {RULES_DATE}.")
    print("\n\n".join(map(textwrap.fill, paragraphs)))
    return 0


def rules_page() -> str:
    """Return the text of docs/rules.md."""
    lines = [_INTRODUCTION]
    for group, rules in itertools.groupby(all_rules().values(), key=group_of):
        lines += ["", f"## {group}", "", "| Rule | Severity | Meaning | Remedy |", "|---|---|---|---|"]
        for rule in rules:
            severity = rule.severity if rule.waivable else f"{rule.severity}, cannot be waived"
            lines.append(f"| `{rule.id}` | {severity} | {rule.meaning} | {rule.remedy} |")
    return "\n".join(lines) + "\n"
