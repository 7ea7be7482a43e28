"""Checks that the wheel has the files of its source tree that it needs."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.source_includes import missing_includes
from wheel_check.host.source_modules import SourceModules
from wheel_check.run.findings import Finding, Rule
from wheel_check.util.text import join_truncated

SOURCE_MISSING = Rule(
    "archive-source-missing",
    "warning",
    "Python files of the project are not in the wheel. It is an error if the wheel imports one outside a `try`, "
    "or has a binary in a package whose Python code it lacks.",
    "List the package in the build configuration. If it is left out on purpose, guard the import or waive the finding.",
)
INCLUDE_MISSING = Rule(
    "archive-include-missing",
    "warning",
    "A C, C++, CUDA or Cython source in the wheel includes a file of the project that is not in the wheel. "
    "Compiling it on a user's machine fails.",
    "Add the file to the package data, or leave out the source too.",
)


def check(tree: Path, wheel: Wheel, provided: Collection[str]) -> Iterator[Finding]:
    """Compare the wheel with its source tree. `provided` names packages that users have besides its requirements."""
    names = [*(requirement.name for requirement in wheel.metadata.requirements), *provided]
    dependencies = set(map(canonicalize_name, names)) - {canonicalize_name(wheel.metadata.name)}
    yield from _modules(SourceModules(tree, wheel), wheel, dependencies)
    for include, member in missing_includes(tree, wheel).items():
        yield INCLUDE_MISSING.at(member, f"it includes {include}, which is in the source but not in the wheel")


def _modules(modules: SourceModules, wheel: Wheel, dependencies: Collection[str]) -> Iterator[Finding]:
    reported = []  # files, and folders with a trailing slash
    for missing in modules.missing_imports():
        if _is_supplied(missing.file, dependencies):
            continue
        reported.append(missing.file.removesuffix("__init__.py"))
        message = f"it is in the source but not in the wheel, and {missing.importer} imports it on line {missing.line}"
        if sibling := _namespace_sibling(missing.file, wheel, dependencies):
            yield SOURCE_MISSING.at(missing.file, f"{message}; only the dependency {sibling} may supply it")
        else:
            yield SOURCE_MISSING.at(missing.file, message, severity="error")
    for folder, binary in modules.packages_of_binaries().items():
        if not f"{folder}/".startswith(tuple(reported)) and not _is_supplied(folder, dependencies):
            reported.append(f"{folder}/")
            message = f"the wheel has {binary}, but not the Python files of {folder}"
            yield SOURCE_MISSING.at(folder, message, severity="error")
    rest = [path for path in modules.left_out() if not path.startswith(tuple(reported))]
    if rest := [path for path in rest if not _is_supplied(path, dependencies)]:
        yield SOURCE_MISSING.at(rest[0], f"in the source but not in the wheel: {join_truncated(rest)}")


def _is_supplied(path: str, dependencies: Collection[str]) -> bool:
    """Return whether a dependency is named after the module or a package above it, as acme-util is for acme/util."""
    parts = re.sub(r"(/__init__)?\.pyx?$", "", path).split("/")
    name = canonicalize_name("-".join(parts))
    for dependency in dependencies:
        for spelling in (dependency, re.sub(r"^py(thon)?-?|-py(thon)?$", "", dependency)):
            if f"{name}-".startswith(f"{spelling}-"):
                return True
    return False


def _namespace_sibling(path: str, wheel: Wheel, dependencies: Collection[str]) -> str:
    """Return a dependency with the module's top-level name in its own, unless that is a package of the wheel."""
    top = path.partition("/")[0].removesuffix(".py")
    if f"{top}/__init__.py" in map(installed_path, wheel.names):
        return ""
    return min((name for name in dependencies if f"-{canonicalize_name(top)}-" in f"-{name}-"), default="")
