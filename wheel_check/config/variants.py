"""Gives each variant its settings: the common ones, then those that it inherits, then its own."""

import re

from wheel_check.config.files import RawTable
from wheel_check.util.text import suggestion

DEFAULT_VARIANT = "default"
_LISTS_THAT_ADD_UP = ("allow", "override", "check")


def variant_tables(settings: RawTable) -> dict[str, RawTable]:
    """Return the whole settings of each variant, the default first. Raise `ValueError` for a mistake."""
    common = dict(settings)
    variants = common.pop("variants", {})
    if not isinstance(variants, dict) or not all(isinstance(own, dict) for own in variants.values()):
        raise ValueError("write each variant as a table, such as [variants.cuda]")
    variants = variants or {DEFAULT_VARIANT: {}}
    tables = {}
    for name in variants:
        if not re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,63}", name):
            raise ValueError(f"the variant name '{name}' may hold only letters, digits and . _ + -")
        table = common
        for ancestor in reversed(_ancestry(name, variants)):
            table = _merge(table, {key: value for key, value in variants[ancestor].items() if key != "inherit"})
        tables[name] = table
    return tables


def _ancestry(name: str, variants: dict[str, RawTable]) -> list[str]:
    """Return the variant, the one that it inherits from, and so on."""
    chain = [name]
    while (parent := variants[chain[-1]].get("inherit")) is not None:
        if not isinstance(parent, str):
            raise ValueError(f"variants.{chain[-1]}.inherit must be the name of one variant, in quotes")
        if parent not in variants:
            hint = suggestion(parent, variants)
            raise ValueError(f"variants.{chain[-1]}.inherit: unknown variant '{parent}'{hint}")
        if parent in chain:
            raise ValueError(f"these variants inherit from each other: {' -> '.join([*chain, parent])}")
        chain.append(parent)
    return chain


def _merge(base: RawTable, own: RawTable) -> RawTable:
    merged = dict(base)
    for key, value in own.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge(base[key], value)
        elif key in _LISTS_THAT_ADD_UP and isinstance(value, list) and isinstance(base.get(key), list):
            merged[key] = [*base[key], *value]
        else:
            merged[key] = value
    for named, other in (("repository", "repository-url"), ("repository-url", "repository")):
        if named in own and other not in own:  # a variant's destination replaces the common one
            merged.pop(other, None)
    return merged
