"""The Python modules and packages that a wheel installs."""

import re

from wheel_check.formats.wheel import Wheel, installed_path

_MODULE_FILE = re.compile(r"((?:[^\W\d]\w*/)*[^\W\d]\w*)(?:\.py|(?:\.[\w-]+)?\.so)")


def module_path(member: str) -> str:
    """pkg/mod for an importable file, whatever its suffix; empty for any other."""
    found = _MODULE_FILE.fullmatch(installed_path(member))
    return found[1] if found else ""


def import_roots(wheel: Wheel) -> list[str]:
    """The outermost packages and modules, as paths. Namespace folders are looked through."""
    modules = {module_path(name) for name in wheel.names if name.endswith(".py") or name in wheel.extensions}
    roots = set()
    for module in filter(None, modules):
        parts = module.split("/")
        prefixes = ("/".join(parts[:end]) for end in range(1, len(parts)))
        roots.add(next((prefix for prefix in prefixes if f"{prefix}/__init__" in modules), module))
    return sorted(roots)
