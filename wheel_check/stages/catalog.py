"""The list of all rules, for `explain`, the rules page and the check of waivers."""

from collections.abc import Iterable, Iterator
from types import ModuleType

from wheel_check.config.schema import Allow
from wheel_check.run import rules as run_rules
from wheel_check.run import suite_rules
from wheel_check.run.findings import Rule
from wheel_check.stages.build import rules as build_rules
from wheel_check.stages.repair import rules as repair_rules
from wheel_check.util.errors import UsageError
from wheel_check.util.text import suggestion


def _modules() -> Iterator[ModuleType]:
    """Yield every module that defines rules. They are imported in groups, since a waiver needs only its own rule."""
    yield from (run_rules, build_rules, repair_rules)

    from wheel_check.stages.audit import (
        archive,
        contents,
        elf,
        extensions,
        gpu,
        link,
        metadata,
        pypi,
        pypi_metadata,
        sources,
        symbols,
    )
    from wheel_check.stages.common import archive as common_archive
    from wheel_check.stages.common import binary_rules

    yield from (common_archive, archive, contents, sources, metadata, pypi, pypi_metadata)
    yield from (elf, extensions, symbols, link, gpu, binary_rules)

    from wheel_check.stages.common import runner_libraries
    from wheel_check.stages.smoke import bounds, file_conflicts, programs, scripts, syntax, torch_floor, with_extras
    from wheel_check.stages.smoke import rules as smoke_rules
    from wheel_check.stages.test import rules as test_rules

    yield from (runner_libraries, smoke_rules, syntax, scripts, programs, file_conflicts, torch_floor, bounds)
    yield from (with_extras, test_rules, suite_rules)

    from wheel_check.stages.common import baseline
    from wheel_check.stages.publish import last_release, verify
    from wheel_check.stages.publish import rules as publish_rules

    yield from (publish_rules, baseline, last_release, verify)


def _rules() -> Iterator[Rule]:
    for module in _modules():
        yield from (value for value in vars(module).values() if isinstance(value, Rule))


def _find_rule(name: str) -> Rule | None:
    """Return the rule with this id, if there is one."""
    return next((rule for rule in _rules() if rule.id == name), None)


def group_of(rule: Rule) -> str:
    """Return the first word of a rule's id."""
    return rule.id.partition("-")[0]


def all_rules() -> dict[str, Rule]:
    """Return every rule by its id. The rules of a group are together, and the groups are in the pipeline's order."""
    groups: dict[str, list[Rule]] = {}
    for rule in _rules():
        groups.setdefault(group_of(rule), []).append(rule)
    return {rule.id: rule for group in groups.values() for rule in group}


def check_waivers(waivers: Iterable[Allow]) -> None:
    """Raise an error if a waiver names an unknown rule, or one that cannot be waived."""
    faults = []
    for name in dict.fromkeys(waiver.rule for waiver in waivers):
        rule = _find_rule(name)
        if not rule:
            faults.append(f"allow: unknown rule '{name}'{suggestion(name, all_rules())}")
        elif not rule.waivable:
            faults.append(f"allow: '{name}' cannot be waived. {rule.remedy}")
    if faults:
        raise UsageError("\n".join(faults))
