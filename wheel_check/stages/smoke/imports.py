"""Imports and loads all of an installed wheel, and reports what fails."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.schema import Allow, Smoke
from wheel_check.formats.wheel import Wheel
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding, has_errors
from wheel_check.stages.smoke import rules
from wheel_check.stages.smoke.execution import Probed, Prober
from wheel_check.stages.smoke.extras import NeedsExtras, binaries_that_need_extras
from wheel_check.stages.smoke.failures import Explainer
from wheel_check.stages.smoke.host_libraries import HostLibrary, host_libraries
from wheel_check.stages.smoke.library_finder import LibraryFinder
from wheel_check.stages.smoke.other_modules import check_other_modules
from wheel_check.stages.smoke.plan import Plan
from wheel_check.stages.smoke.pth_files import added_folders, check_pth_files, pth_files
from wheel_check.stages.smoke.second_tries import SecondTries
from wheel_check.stages.smoke.side_effects import check_side_effects
from wheel_check.stages.smoke.sources import Sources
from wheel_check.stages.smoke.undefined_symbols import SymbolCheck
from wheel_check.stages.smoke.verdicts import Verdicts
from wheel_check.util.text import count

_KINDS_IN_SUMMARY = {
    "library load": ("load",),
    "entry point": ("command", "plugin"),
    "operator": ("operator",),
    "script": ("script", "shipped_script"),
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
    own_exports: dict[str, frozenset[str]] = field(default_factory=dict)  # for LibraryFinder


@dataclass
class ImportResult:
    """What the imports and loads have shown."""

    findings: list[Finding]
    summary: list[str] = field(default_factory=list)  # phrases such as "3 imports"
    from_host: list[HostLibrary] = field(default_factory=list)
    needs_extras: NeedsExtras | None = None
    invalid_files: set[str] = field(default_factory=set)  # the members in which an import found a syntax error


def check_imports(
    wheel: Wheel, environment: Environment, settings: ImportSettings, *, is_quick: bool = False
) -> ImportResult:
    """Import the wheel's modules and load its libraries, in the environment where it is installed.

    `Plan` says what a quick check leaves out.
    """
    has_torch = bool(environment.version_of("torch"))
    sources = Sources(wheel, environment.site_packages, added_folders(wheel, environment, settings.smoke.timeout))
    plan = Plan(sources, settings.smoke, has_torch=has_torch, is_quick=is_quick)
    if settings.script:
        plan.add_script(settings.script, settings.smoke.script)
    if settings.needs_gpu and not settings.no_gpu and not is_quick:
        plan.add_imports_without_gpu()
    result = _probe(plan, environment, settings)
    findings, from_host = result.findings, result.from_host
    opened = [library for library in from_host if _may_be_needed_by_import(library)]
    can_do_without = False
    if opened and not has_errors(findings, settings.waivers):
        can_do_without = _passes_without(opened, plan, environment, settings)
    for library in from_host:
        is_optional = library.is_for_other_module or (can_do_without and library in opened)
        rule = rules.OPTIONAL_LIBRARY if is_optional else rules.HOST_LIBRARY
        message = f"it takes {library.name} from this machine, at {Path(library.path).resolve()}"
        findings.append(rule.at(library.user, message))
    if all(name.startswith(wheel.dist_info) for name in wheel.names) and not wheel.metadata.requirements:
        findings.append(rules.EMPTY.at(wheel.path.name, "it has nothing but its metadata"))
    return result


def _probe(plan: Plan, environment: Environment, settings: ImportSettings) -> ImportResult:
    """Run the plan and the second tries."""
    wheel = plan.wheel
    device = "CUDA" if settings.needs_gpu else "CPU"
    prober = Prober(plan, environment, device, settings.smoke.timeout, settings.scratch, settings.log)
    first = prober.run(plan)
    findings = list(check_pth_files(wheel, plan.site, first.reports[0]))
    explainer = Explainer(wheel, first, settings.built_torch, environment.version_of("torch"), settings.no_gpu)
    if not first.reports[0].done:  # Python did not start
        return ImportResult(findings or [explainer.failed_step(first.steps[0], first.reports[0])])

    loaded = (path for report in first.reports for path in report.libraries)
    finder = LibraryFinder(plan, environment, loaded, settings.own_exports)
    symbols = SymbolCheck(plan, environment, finder, first)
    second_tries = SecondTries(plan, first, environment, finder)
    second_tries.add_symbol_lookups(symbols.open)
    second = prober.run(second_tries) if len(second_tries.steps) > 1 else Probed([], [], {})

    findings += Verdicts(plan, first, second, symbols, explainer).findings()
    findings += check_other_modules(wheel, environment, [*first, *second], findings)
    findings += check_side_effects(plan, first)
    faulty = {finding.where for finding in findings if finding.severity == "error"}
    needs_extras = binaries_that_need_extras(plan, first, finder, faulty)
    outcomes = [outcome for report in first.reports for outcome in (report, *report.modules.values())]
    invalid_files = {first.member_at(outcome.invalid_file) for outcome in outcomes}
    from_host = host_libraries(wheel, [first, second], environment)
    return ImportResult(findings, _summary(plan), from_host, needs_extras, invalid_files)


def _passes_without(
    libraries: list[HostLibrary], plan: Plan, environment: Environment, settings: ImportSettings
) -> bool:
    """Return whether the wheel also works when these libraries cannot be loaded, as on a user's machine."""
    blockers = Path(mkdtemp(dir=settings.scratch))
    for library in libraries:
        (blockers / library.name).touch()  # an empty file, first on the search path, makes the loader fail
    blocked = replace(environment, library_path=(blockers, *environment.library_path))
    tried = _probe(plan, blocked, settings)
    return not has_errors(tried.findings, settings.waivers) and not any(map(_may_be_needed_by_import, tried.from_host))


def _may_be_needed_by_import(library: HostLibrary) -> bool:
    return not library.is_linked and not library.is_for_other_module


def _summary(plan: Plan) -> list[str]:
    numbers = {"import": len(plan.modules)}
    for noun, kinds in _KINDS_IN_SUMMARY.items():
        numbers[noun] = sum(step.kind in kinds for step in plan.steps)
    numbers[".pth file"] = len(pth_files(plan.wheel))
    return [count(number, noun) for noun, number in numbers.items() if number]
