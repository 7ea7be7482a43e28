"""Smoke: load all of the wheel, with nothing but its declared dependencies, on the GPU that it needs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config import waive
from wheel_check.errors import RunnerError, UsageError
from wheel_check.findings import Finding, about, has_errors
from wheel_check.formats.archs import support
from wheel_check.formats.device_code import Fatbin
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.environments import Environment
from wheel_check.host.gpus import NO_IMAGE, PTX_TOO_NEW, Place
from wheel_check.probing import execution
from wheel_check.probing.plan import Plan
from wheel_check.probing.provenance import HostLibrary, host_libraries
from wheel_check.probing.verdicts import Verdicts
from wheel_check.rules import gpu
from wheel_check.rules import smoke as rules
from wheel_check.run import Run
from wheel_check.stages.installed import checkout, installed
from wheel_check.text import count

_OUT_OF_MEMORY = 2


def execute(run: Run) -> Iterator[Finding]:
    summaries = []
    for artifact in run.record.wheels:
        wheel = run.wheel(artifact)
        with installed(run, "smoke", wheel) as environment:
            plan = _plan(run, wheel, environment)
            yield from about(artifact.name, _probe(run, plan, environment))
            kinds = [step.kind for step in plan.steps if not step.retries and step.label != "torch"]
            nouns = {
                "import": "import",
                "load": "library load",
                "entry_point": "entry point",
                "operator": "operator",
                "script": "script",
            }
            parts = [count(kinds.count(kind), noun) for kind, noun in nouns.items() if kind in kinds]
            if vendor := run.gpu_to_use(wheel):
                fatbins = [
                    (name, fatbin) for name, elf in wheel.binaries.items() for fatbin in gpu.kernels(elf, vendor)
                ]
                check = _load_on_gpu if vendor == "cuda" else _compare_with_gpu
                yield from about(artifact.name, check(run, fatbins, environment))
                parts.append(f"{count(len(fatbins), 'fatbin')} on {run.record.gpus[0].architecture}")
            summaries.append(", ".join(parts))
    run.stage.summary = "; ".join(summaries)


def _plan(run: Run, wheel: Wheel, environment: Environment) -> Plan:
    settings = run.config.smoke
    plan = Plan(wheel, settings, environment.site_packages, has_torch=bool(environment.version_of("torch")))
    if settings.script:
        if not (script := checkout(run) / settings.script).is_file():
            raise UsageError(
                f"smoke.script: there is no {settings.script} in the project, or git ignores it",
                "Give a Python file's path, from the project.",
            )
        plan.add_script(script, settings.script)
    if run.gpu_to_use(wheel):
        plan.add_imports_without_gpu()
    return plan


def _probe(run: Run, plan: Plan, environment: Environment) -> Iterator[Finding]:
    wheel = plan.wheel
    if all(name.startswith(wheel.dist_info) for name in wheel.names) and not wheel.metadata.requirements:
        yield rules.EMPTY.at(wheel.path.name, "it holds nothing but its metadata")
    run.progress.doing("importing and loading")
    findings, borrowed = _try(run, plan, environment)
    yield from findings
    opened = [library for library in borrowed if not library.is_linked]
    optional = opened if opened and not has_errors(findings) and _passes_without(opened, run, plan, environment) else []
    for library in borrowed:
        rule = rules.OPTIONAL_LIBRARY if library in optional else rules.HOST_LIBRARY
        yield rule.at(library.user, f"it takes {library.name} from this machine, at {library.path}")


def _try(run: Run, plan: Plan, environment: Environment) -> tuple[list[Finding], list[HostLibrary]]:
    wheel = plan.wheel
    probed = execution.execute(run, plan, environment, "CUDA" if run.gpu_needed_by(wheel) else "CPU")
    built_torch = run.record.torch if run.record.stage("build").status == "passed" else ""
    verdicts = Verdicts(wheel, probed, built_torch, environment.version_of("torch"), run.options.no_gpu)
    findings = verdicts.findings()
    for finding in findings:
        waive(run.config.allow, finding)
    return findings, list(host_libraries(wheel, probed, environment))


def _passes_without(libraries: list[HostLibrary], run: Run, plan: Plan, environment: Environment) -> bool:
    """An empty file of the same name, first on the search path, makes the loader fail as on a user's machine."""
    decoys = Path(mkdtemp(dir=run.scratch))
    for library in libraries:
        (decoys / library.name).touch()
    findings, borrowed = _try(run, plan, replace(environment, library_path=(decoys, *environment.library_path)))
    return not has_errors(findings) and all(library.is_linked for library in borrowed)


def _load_on_gpu(run: Run, fatbins: list[tuple[str, Fatbin]], environment: Environment) -> Iterator[Finding]:
    run.progress.doing("loading the device code")
    places = [Place(str(environment.site_packages / installed_path(n)), f.offset, f.size) for n, f in fatbins]
    lacking: dict[tuple[str, str], list[Fatbin]] = {}
    for refusal in run.gpus.load(places) if places else ():
        name, fatbin = fatbins[refusal.index]
        if refusal.code == PTX_TOO_NEW:
            raise RunnerError(f"the driver is too old for the PTX in {name}: {refusal.text}", "Upgrade the driver.")
        if refusal.code == _OUT_OF_MEMORY:
            raise RunnerError(f"the GPU has no memory left to load {name}", "Use a card that is not shared.")
        if refusal.code == NO_IMAGE:
            lacking.setdefault((name, refusal.architecture), []).append(fatbin)
        else:
            yield gpu.DAMAGED.at(name, f"the driver refuses the fatbin at {fatbin.offset:#x}: {refusal.text}")
    yield from _missing(lacking, fatbins)


def _compare_with_gpu(run: Run, fatbins: list[tuple[str, Fatbin]], _: Environment) -> Iterator[Finding]:
    """For ROCm the targets in the bundles are compared with the card's; they are not loaded."""
    lacking: dict[tuple[str, str], list[Fatbin]] = {}
    for architecture in {device.architecture for device in run.record.gpus}:
        for name, fatbin in fatbins:
            if support(fatbin.images, architecture) == "missing":
                lacking.setdefault((name, architecture), []).append(fatbin)
    return _missing(lacking, fatbins)


def _missing(lacking: dict[tuple[str, str], list[Fatbin]], fatbins: list[tuple[str, Fatbin]]) -> Iterator[Finding]:
    # The audit's own finding, so that a waiver for this library and architecture holds here too.
    for (library, architecture), refused in lacking.items():
        yield gpu.arch_missing(library, architecture, refused, sum(name == library for name, _ in fatbins))
