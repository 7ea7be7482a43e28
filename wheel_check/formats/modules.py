"""The Python modules and packages that a wheel installs."""

import re
from collections.abc import Iterable

from wheel_check.formats.wheel import Wheel, installed_path

_MODULE_FILE = re.compile(r"((?:[^\W\d]\w*/)*[^\W\d]\w*)(?:\.py|(?:\.[\w-]+)?\.so)")


def module_path(member: str) -> str:
    """Return `pkg/mod` for an importable file, whatever its suffix, and "" for any other file."""
    found = _MODULE_FILE.fullmatch(installed_path(member))
    return found[1] if found else ""


def module_name(member: str) -> str:
    """Return the name under which a file is imported, such as `pkg.mod`, or "" if it has none."""
    return module_path(member).removesuffix("/__init__").replace("/", ".")


def with_packages(module: str) -> list[str]:
    """Return all that an import of the module imports on its way: `a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = module.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def import_roots(wheel: Wheel) -> list[str]:
    """Return the outermost packages and modules, as paths. For a namespace package, return those inside it."""
    return roots_among(name for name in wheel.names if name.endswith(".py") or name in wheel.extensions)


def roots_among(files: Iterable[str]) -> list[str]:
    """Return the outermost packages and modules that these importable files make up."""
    modules = set(map(module_path, files))
    roots = set()
    for module in modules - {""}:
        parts = module.split("/")
        folders = ("/".join(parts[:end]) for end in range(1, len(parts)))
        roots.add(next((folder for folder in folders if f"{folder}/__init__" in modules), module))
    return sorted(roots)
