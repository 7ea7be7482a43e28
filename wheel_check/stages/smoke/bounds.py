"""Loads the wheel again, with the lowest and the newest versions of the dependencies that it was compiled against."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from wheel_check.formats.modules import module_name
from wheel_check.formats.policy import numbers
from wheel_check.formats.wheel import Wheel
from wheel_check.host.environments import Environments, Request
from wheel_check.host.installed_files import InstalledPackage
from wheel_check.host.requirements import name_of
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding, Rule, Severity, has_errors
from wheel_check.stages.smoke.compiled_against import compiled_against
from wheel_check.stages.smoke.import_paths import ImportPaths
from wheel_check.stages.smoke.imports import ImportSettings, check_imports
from wheel_check.util import process
from wheel_check.util.errors import Error

BOUND = Rule(
    "smoke-dependency-bound",
    "error",
    "The wheel does not load with a version of a dependency that its requirements accept: the lowest one, or the one "
    "that a plain `pip install` picks today. It is a warning if only extension modules fail that the package "
    "can do without.",
    "Narrow the requirement to the versions that work, or build for the older API.",
)
BOUND_UNCHECKED = Rule(
    "smoke-bound-unchecked",
    "note",
    "The wheel could not be tried with the lowest or the newest version of a dependency that it was compiled against.",
    "Run this where the index can be reached, or set `smoke.check-bounds = false`.",
)
LOWEST, NEWEST = "smoke-lowest", "smoke-newest"  # the names of these environments in the record
_DESCRIPTIONS = {LOWEST: "the lowest that its requirements accept", NEWEST: "which a plain `pip install` picks today"}


@dataclass
class BoundsResult:
    """The findings, the pins of each environment that was used, and phrases for the stage's summary."""

    findings: list[Finding] = field(default_factory=list)
    environments: dict[str, list[str]] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)


class BoundsCheck:
    """Tries the wheel in other environments than `main`. The result matters only if the wheel passes in `main`."""

    def __init__(
        self, wheel: Wheel, environments: Environments, main: Environment, request: Request, settings: ImportSettings
    ) -> None:
        self._wheel, self._environments, self._main, self._request = wheel, environments, main, request
        self._settings = settings
        self._result = BoundsResult()

    @property
    def can_run_beside_main(self) -> bool:
        """Whether to start before the result in `main` is known.

        An environment with torch is too large to make in vain, and a script or a GPU may not allow two runs at once.
        """
        return not (self._main.version_of("torch") or self._settings.script or self._settings.needs_gpu)

    def run(self, packages: Sequence[InstalledPackage], purposes: Sequence[str]) -> BoundsResult:
        """Check the bounds in `purposes`. `packages` are those of the main environment."""
        # NumPy often comes through another dependency, and users then get the newest that this one accepts.
        declared = set(map(name_of, self._request.requirements))
        with_range = _names_with_range(self._request.requirements) | ({"numpy"} - declared)
        dependencies = [package for package in packages if package.name in with_range]
        names = compiled_against(self._wheel, self._main.site_packages, dependencies)
        for package in dependencies:
            if package.is_from_host and package.name in names:
                names.remove(package.name)
                message = f"only the host's {package.name} was tried, because it is in `environment.host-packages`"
                hint = "Run smoke once without this host package."
                self._result.findings.append(BOUND_UNCHECKED.at(package.name, message, hint=hint))
        for purpose in purposes:
            if varied := [name for name in names if name in declared or purpose == NEWEST]:
                self._check(purpose, varied)
        return self._result

    def _check(self, purpose: str, names: list[str]) -> None:
        with ExitStack() as stack:
            try:
                request = self._request_for(purpose, names)
                changed = self._changed_pins(self._environments.resolve(request), names)
                if not changed:
                    return
                environment = stack.enter_context(self._environments.open(request))
                environment = self._environments.install_wheel(environment, self._wheel, self._main)
            except (Error, OSError) as error:
                self._note_unchecked(purpose, names, "that environment could not be made", str(error))
                return
            self._result.environments[purpose] = environment.pins
            self._load(purpose, changed, replace(environment, loader_variables=self._main.loader_variables))

    def _request_for(self, purpose: str, names: list[str]) -> Request:
        # The run's torch stays where only NumPy varies. Another torch would be a large download that shows nothing.
        kept = [line for line in self._request.constraints if name_of(line) not in names]
        request = replace(self._request, purpose=purpose, constraints=kept, configured_constraints=False)
        if purpose == NEWEST:
            return request
        try:
            self._environments.resolve(replace(request, lowest=names))
        except Error:
            # Another dependency may need a later version. Then find the lowest that all of them accept.
            pins = self._environments.resolve(replace(request, lowest=list(map(name_of, request.requirements))))
            return replace(request, constraints=[*kept, *(pin for pin in pins if name_of(pin) in names)])
        return replace(request, lowest=names)

    def _changed_pins(self, pins: list[str], names: list[str]) -> list[str]:
        """Return the pins of these packages that have not been tried. A label such as +cpu makes no other version."""
        earlier = [self._main.pins, *self._result.environments.values()]
        tried = {pin.partition("+")[0] for environment in earlier for pin in environment}
        return [pin for pin in pins if name_of(pin) in names and pin.partition("+")[0] not in tried]

    def _load(self, purpose: str, changed: list[str], environment: Environment) -> None:
        names = list(map(name_of, changed))
        versions = " + ".join(pin.replace("==", " ") for pin in changed)
        settings = self._settings
        if "torch" in names and settings.needs_gpu:  # this torch may not suit the runner's GPU
            settings = replace(settings, script=None)
        # The full check is slower, but only it can tell whether a failure is one that users get.
        errors = self._errors(environment, settings, is_quick=True) and self._errors(environment, settings)
        if not errors:
            self._result.summary.append(f"also with {versions}")
        elif output := self._import_error_of(names, environment):
            self._note_unchecked(purpose, names, f"{versions} cannot be imported on this machine", output)
        else:
            message = f"it fails with {versions}, {_DESCRIPTIONS[purpose]}: {errors[0].where}: {errors[0].message}"
            detail = "\n".join([*(f"{error.where}: {error.message}" for error in errors[1:10]), errors[0].detail])
            severity: Severity = "warning" if self._may_be_unused(errors) else "error"
            self._result.findings.append(BOUND.at(", ".join(names), message, detail=detail.strip(), severity=severity))

    def _errors(self, environment: Environment, settings: ImportSettings, *, is_quick: bool = False) -> list[Finding]:
        result = check_imports(self._wheel, environment, settings, is_quick=is_quick)
        errors = [finding for finding in result.findings if has_errors([finding], settings.waivers)]
        if errors and result.needs_extras and not is_quick:  # what lacks an extra fails with any version
            in_main = check_imports(self._wheel, self._main, replace(settings, script=None)).findings
            known = {(finding.rule, finding.where) for finding in in_main if finding.severity == "error"}
            return [error for error in errors if (error.rule, error.where) not in known]
        return errors

    def _may_be_unused(self, errors: list[Finding]) -> bool:
        """Return whether all errors are in extension modules that the package need not import.

        A package may have a module for one range of versions, as h5py has for NumPy 2, and choose at run time.
        """
        places = {error.where for error in errors}
        failed = [member for member in self._wheel.extensions if {member, module_name(member)} & places]
        if places - {*failed, *map(module_name, failed)} or len(failed) == len(self._wheel.extensions):
            return False
        paths = ImportPaths(self._wheel, self._main.site_packages, [], numbers(self._main.python.version)[1])
        return all(map(paths.is_optional, failed))

    def _import_error_of(self, names: list[str], environment: Environment) -> str:
        """Return the output if the dependencies fail to import even without the wheel, or else ""."""
        modules = [name for name in names if name.isidentifier() and environment.package_folder(name)]
        if not modules:
            return ""
        command: process.Command = [environment.executable, "-c", f"import {', '.join(modules)}"]
        log, timeout = self._settings.log, self._settings.smoke.timeout
        result = process.run(command, log, variables=environment.variables(), cwd=environment.path, timeout=timeout)
        return result.tail if result.status else ""

    def _note_unchecked(self, purpose: str, names: list[str], reason: str, detail: str) -> None:
        bound = "lowest" if purpose == LOWEST else "newest"
        message = f"the wheel was not tried with the {bound} {' and '.join(names)}: {reason}"
        self._result.findings.append(BOUND_UNCHECKED.at(", ".join(names), message, detail=detail))


def _names_with_range(requirements: Iterable[str]) -> set[str]:
    """Return the names of the requirements that accept more than one version."""
    names, exact = set(), set()
    for line in requirements:
        requirement = Requirement(line)
        names.add(name_of(line))
        pins = [each for each in requirement.specifier if each.operator in ("==", "===") and "*" not in each.version]
        if requirement.url or pins:
            exact.add(name_of(line))
    return names - exact
