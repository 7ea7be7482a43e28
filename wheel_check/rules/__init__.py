"""Pure functions from parsed facts to findings, one module a group."""

from importlib import import_module

from wheel_check.findings import Rule

_MODULES = (
    *("run", "build", "archive", "metadata", "pypi", "pypi_metadata"),
    *("elf", "symbols", "link", "gpu", "smoke", "test", "publish"),
)


def catalogue() -> dict[str, Rule]:
    """Every rule by its id. `explain` and docs/rules.md are made from this."""
    modules = (import_module(f"{__name__}.{name}") for name in _MODULES)
    return {rule.id: rule for module in modules for rule in vars(module).values() if isinstance(rule, Rule)}
