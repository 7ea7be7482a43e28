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
    names = [*wheel.metadata.required, *wheel.metadata.optional, *provided]
    dependencies = set(map(canonicalize_name, names)) - {canonicalize_name(wheel.metadata.name)}
    yield from _modules(SourceModules(tree, wheel), _Dependencies(dependencies, wheel))
    for include, member in missing_includes(tree, wheel).items():
        yield INCLUDE_MISSING.at(member, f"it includes {include}, which is in the source but not in the wheel")


class _Dependencies:
    """Guesses from their names whether the dependencies supply a module, as they can in a shared repository."""

    def __init__(self, names: Collection[str], wheel: Wheel) -> None:
        self._names = {*names, *(re.sub(r"^py(thon)?-?|-py(thon)?$", "", name) for name in names)}  # PyYAML has yaml
        self._installed = set(map(installed_path, wheel.names))

    def supply(self, path: str) -> bool:
        """Return whether one is named after the module or a package above it, as acme-util is for acme/util/a.py."""
        parts = path.partition(".")[0].split("/")
        packages = ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]
        return any(
            canonicalize_name(package.replace("/", "-")) in self._names
            for package in packages
            if f"{package}/__init__.py" not in self._installed
        )

    def sharing_namespace(self, path: str) -> str:
        """Return one with the module's top-level name in its own, unless that is a package of the wheel, or ""."""
        top = path.partition(".")[0].partition("/")[0]
        if f"{top}/__init__.py" in self._installed:
            return ""
        return min((name for name in self._names if f"-{canonicalize_name(top)}-" in f"-{name}-"), default="")


def _modules(modules: SourceModules, dependencies: _Dependencies) -> Iterator[Finding]:
    reported = []  # files, and folders with a trailing slash
    for missing in modules.missing_imports():
        if dependencies.supply(missing.file):
            continue
        reported.append(missing.file.removesuffix("__init__.py"))
        message = f"it is in the source but not in the wheel, and {missing.importer} imports it on line {missing.line}"
        if sibling := dependencies.sharing_namespace(missing.file):
            yield SOURCE_MISSING.at(missing.file, f"{message}; the dependency {sibling} may supply it")
        else:
            yield SOURCE_MISSING.at(missing.file, message, severity="error")
    for folder, binary in modules.packages_of_binaries().items():
        if not f"{folder}/".startswith(tuple(reported)) and not dependencies.supply(folder):
            reported.append(f"{folder}/")
            message = f"the wheel has {binary}, but not the Python files of {folder}"
            yield SOURCE_MISSING.at(folder, message, severity="error")
    rest = [
        path for path in modules.left_out() if not path.startswith(tuple(reported)) and not dependencies.supply(path)
    ]
    if rest:
        yield SOURCE_MISSING.at(rest[0], f"in the source but not in the wheel: {join_truncated(rest)}")
