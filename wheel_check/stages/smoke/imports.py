"""Imports and loads all of an installed wheel, and reports what fails."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.schema import Allow, Smoke
from wheel_check.formats.wheel import Wheel
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding, has_errors
from wheel_check.stages.smoke import execution, rules
from wheel_check.stages.smoke.failures import Verdicts
from wheel_check.stages.smoke.host_libraries import HostLibrary, host_libraries
from wheel_check.stages.smoke.plan import Plan
from wheel_check.util.text import count

_STEP_NOUNS = {
    "import": "import",
    "load": "library load",
    "entry_point": "entry point",
    "operator": "operator",
    "script": "script",
}


@dataclass(frozen=True)
class ImportSettings:
    """What `check_imports` needs to know of the run."""

    smoke: Smoke
    script: Path | None  # `smoke.script`, in a copy of the project
    waivers: tuple[Allow, ...]
    needs_gpu: bool
    no_gpu: bool  # --no-gpu was given
    built_torch: str  # "" if the wheel was built elsewhere
    scratch: Path
    log: Path


@dataclass(frozen=True)
class ImportResult:
    """The findings, and phrases such as "3 imports" for the stage's summary."""

    findings: list[Finding]
    summary: list[str]


def check_imports(wheel: Wheel, environment: Environment, settings: ImportSettings) -> ImportResult:
    """Import the wheel's modules and load its libraries, in the environment where it is installed."""
    plan = Plan(wheel, settings.smoke, environment.site_packages, has_torch=bool(environment.version_of("torch")))
    if settings.script:
        plan.add_script(settings.script, settings.smoke.script)
    if settings.needs_gpu and not settings.no_gpu:
        plan.add_imports_without_gpu()
    findings, from_host = _probe(plan, environment, settings)
    opened = [library for library in from_host if not library.is_linked]
    is_optional = (
        opened and not has_errors(findings, settings.waivers) and _passes_without(opened, plan, environment, settings)
    )
    for library in from_host:
        rule = rules.OPTIONAL_LIBRARY if is_optional and library in opened else rules.HOST_LIBRARY
        findings.append(rule.at(library.user, f"it takes {library.name} from this machine, at {library.path}"))
    if all(name.startswith(wheel.dist_info) for name in wheel.names) and not wheel.metadata.requirements:
        findings.append(rules.EMPTY.at(wheel.path.name, "it holds nothing but its metadata"))
    kinds = [step.kind for step in plan.steps if not step.retries and step.label != "torch"]
    return ImportResult(
        findings, [count(kinds.count(kind), noun) for kind, noun in _STEP_NOUNS.items() if kind in kinds]
    )


def _probe(plan: Plan, environment: Environment, settings: ImportSettings) -> tuple[list[Finding], list[HostLibrary]]:
    device = "CUDA" if settings.needs_gpu else "CPU"
    probed = execution.execute(plan, environment, device, settings.smoke.timeout, settings.scratch, settings.log)
    verdicts = Verdicts(plan.wheel, probed, settings.built_torch, environment.version_of("torch"), settings.no_gpu)
    return verdicts.findings(), list(host_libraries(plan.wheel, probed, environment))


def _passes_without(
    libraries: list[HostLibrary], plan: Plan, environment: Environment, settings: ImportSettings
) -> bool:
    """Return whether the wheel also works when these libraries cannot be loaded, as on a user's machine."""
    blockers = Path(mkdtemp(dir=settings.scratch))
    for library in libraries:
        (blockers / library.name).touch()  # an empty file, first on the search path, makes the loader fail
    findings, from_host = _probe(
        plan, replace(environment, library_path=(blockers, *environment.library_path)), settings
    )
    return not has_errors(findings, settings.waivers) and all(library.is_linked for library in from_host)
