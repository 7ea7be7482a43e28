"""Finds the packages that the wheel imported during the tests, but that a user would not have."""

from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheel_check.config.schema import FILE_LINE
from wheel_check.formats.wheel import Wheel
from wheel_check.guest.code_kinds import is_test_code, is_test_helper
from wheel_check.host.installed_files import installed_packages
from wheel_check.host.requirements import applies, dependencies, name_of
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding
from wheel_check.stages.test import rules
from wheel_check.stages.test.import_sites import ImportSites
from wheel_check.stages.test.observations import DependencyImport


class Packages:
    """The packages of the test environment, and why each is there."""

    def __init__(self, environment: Environment) -> None:
        self._python = environment.python
        self._files = {package.name: package.hashes for package in installed_packages(environment)}
        self._distributions: dict[str, Distribution] = {}
        for found in distributions(path=[str(environment.site_packages), str(environment.host_packages)]):
            self._distributions[canonicalize_name(found.name or "")] = found

    def owners_of(self, path: str) -> set[str]:
        """Return the packages that installed this file. For a namespace's folder there are none."""
        return {name for name, files in self._files.items() if path in files}

    def with_dependencies(self, lines: Iterable[str]) -> set[str]:
        """Return the names of these requirements, and of all installed packages that they need."""
        queue = list(_parse(lines))  # grows during the loop
        followed = set()
        for requirement in queue:
            name = canonicalize_name(requirement.name)
            for extra in {"", *requirement.extras}:
                if (name, extra) not in followed and name in self._distributions:
                    needs = _parse(self._distributions[name].requires or ())
                    queue += (need for need in needs if applies(need, self._python, extra))
                followed.add((name, extra))
        return {name for name, _ in followed}


def requested_names(requirements: list[str], project: Path) -> set[str]:
    """Return the packages that the test requirements name, directly or on the lines of a file."""
    lines = []
    for line in requirements:
        if found := FILE_LINE.fullmatch(line):
            lines += (project / found["file"]).read_bytes().replace(b"\0", b"").decode("ascii", "ignore").splitlines()
        else:
            lines.append(line)
    return {name_of(line.strip()) for line in lines}


def check_undeclared(
    imports: list[DependencyImport], wheel: Wheel, environment: Environment, provided: list[str], requested: set[str]
) -> Iterator[Finding]:
    """Report each package that the wheel imports without a guard, and that only the tests' requirements brought.

    `provided` are the packages that users have anyway, and `requested` those that the test requirements name.
    """
    packages, sites, metadata = Packages(environment), ImportSites(environment.site_packages), wheel.metadata
    optional = [str(each) for each in metadata.requirements if canonicalize_name(each.name) in metadata.optional]
    required = dependencies(metadata, environment.python, [], [metadata.name])
    own = canonicalize_name(metadata.name)
    declared = {own} | packages.with_dependencies(
        line for line in (*required, *optional, *provided) if name_of(line) != own
    )
    from_pytest = packages.with_dependencies(["pytest"])
    imported = {name for each in imports for name in packages.owners_of(each.path)}
    # What the tests ask for by name and the wheel imports is a feature, and so is all that it needs.
    on_purpose = packages.with_dependencies(requested & imported - {"pytest"}) | {"pytest"}
    pytest_users = {each.stack[0][0] for each in imports if "pytest" in packages.owners_of(each.path)}
    is_plugin = b"[pytest11]" in wheel.texts.get("entry_points.txt", b"")
    findings: dict[str, Finding] = {}
    for each in imports:
        owners = packages.owners_of(each.path)
        if not owners or owners & declared or sites.is_guarded(each.stack):
            continue
        name, (file, line) = min(owners), each.stack[0]
        needed_by = sites.modules_being_imported(each.stack) or [file]
        is_for_tests = is_test_helper(needed_by[-1]) or is_test_code(needed_by[-1])
        if name in from_pytest and (is_plugin or (is_for_tests and pytest_users & {file, *needed_by})):
            continue  # whoever uses this module has pytest
        is_in_function = not sites.modules_being_imported(each.stack)
        message = f"{file}:{line} imports {each.module}, but the wheel does not declare {name}"
        if name in on_purpose and (is_in_function or is_for_tests):
            if name != "pytest":
                findings.setdefault(name, rules.UNDECLARED_OPTIONAL.at(name, message))
        elif name not in findings or findings[name].rule != rules.UNDECLARED.id:
            source = "pytest" if name in from_pytest and name not in requested else "the test requirements"
            findings[name] = rules.UNDECLARED.at(name, f"{message}. The tests had it only through {source}")
    yield from findings.values()


def _parse(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue
