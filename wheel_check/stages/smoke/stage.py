"""Smoke: load all of the wheel, with nothing but its declared dependencies, on the GPU that it needs."""

from collections.abc import Iterator

from wheel_check.formats.archs import support
from wheel_check.formats.device_code import Fatbin
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.facts import Gpu
from wheel_check.host.gpus import NO_IMAGE, OUT_OF_MEMORY, PTX_TOO_NEW, FatbinLocation, Gpus
from wheel_check.host.runner import Runner
from wheel_check.host.venv import Environment
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, with_wheel
from wheel_check.stages.common import binary_rules
from wheel_check.stages.common.install import copy_project, installed
from wheel_check.stages.smoke.imports import ImportSettings, check_imports
from wheel_check.util.errors import RunnerError, UsageError
from wheel_check.util.text import count


def execute(run: Run, runner: Runner) -> Iterator[Finding]:
    summaries = []
    for artifact in run.record.wheels:
        wheel = run.wheel(artifact)
        with installed(run, runner, "smoke", wheel) as environment:
            run.progress.doing("importing and loading")
            result = check_imports(wheel, environment, _import_settings(run, wheel))
            yield from with_wheel(artifact.name, result.findings)
            parts = list(result.summary)
            if vendor := run.gpu_to_use(wheel):
                fatbins = [(name, fatbin) for name, elf in wheel.binaries.items() for fatbin in elf.kernels(vendor)]
                if vendor == "cuda":
                    run.progress.doing("loading the device code")
                    yield from with_wheel(artifact.name, _load_on_gpu(runner.gpus, fatbins, environment))
                else:
                    yield from with_wheel(artifact.name, _compare_with_gpu(run.record.gpus, fatbins))
                parts.append(f"{count(len(fatbins), 'fatbin')} on {run.record.gpus[0].architecture}")
            summaries.append(", ".join(parts))
    run.stage.summary = "; ".join(summaries)


def _import_settings(run: Run, wheel: Wheel) -> ImportSettings:
    smoke, script = run.config.smoke, None
    if smoke.script:
        script = copy_project(run) / smoke.script
        if not script.is_file():
            message = f"smoke.script: there is no {smoke.script} in the project, or git ignores it"
            raise UsageError(message, "Give the path of a Python file, relative to the project.")
    return ImportSettings(
        smoke=smoke,
        script=script,
        waivers=run.config.allow,
        needs_gpu=bool(run.gpu_needed_by(wheel)),
        no_gpu=run.options.no_gpu,
        built_torch=run.record.torch if run.record.stage("build").status == "passed" else "",
        scratch=run.scratch,
        log=run.folder.log("smoke"),
    )


def _load_on_gpu(gpus: Gpus, fatbins: list[tuple[str, Fatbin]], environment: Environment) -> Iterator[Finding]:
    places = [FatbinLocation(str(environment.site_packages / installed_path(n)), f.offset, f.size) for n, f in fatbins]
    lacking: dict[tuple[str, str], list[Fatbin]] = {}
    for refusal in gpus.load(places) if places else ():
        name, fatbin = fatbins[refusal.index]
        if refusal.code == PTX_TOO_NEW:
            raise RunnerError(f"the driver is too old for the PTX in {name}: {refusal.text}", "Upgrade the driver.")
        if refusal.code == OUT_OF_MEMORY:
            raise RunnerError(f"the GPU has no memory left to load {name}", "Use a card that is not shared.")
        if refusal.code == NO_IMAGE:
            lacking.setdefault((name, refusal.architecture), []).append(fatbin)
        else:
            yield binary_rules.GPU_DAMAGED.at(
                name, f"the driver refuses the fatbin at {fatbin.offset:#x}: {refusal.text}"
            )
    yield from _missing(lacking, fatbins)


def _compare_with_gpu(devices: list[Gpu], fatbins: list[tuple[str, Fatbin]]) -> Iterator[Finding]:
    """For ROCm the targets in the bundles are compared with the card's; they are not loaded."""
    lacking: dict[tuple[str, str], list[Fatbin]] = {}
    for architecture in {device.architecture for device in devices}:
        for name, fatbin in fatbins:
            if support(fatbin.images, architecture) == "missing":
                lacking.setdefault((name, architecture), []).append(fatbin)
    return _missing(lacking, fatbins)


def _missing(lacking: dict[tuple[str, str], list[Fatbin]], fatbins: list[tuple[str, Fatbin]]) -> Iterator[Finding]:
    # The audit's own finding, so that a waiver for this library and architecture holds here too.
    for (library, architecture), refused in lacking.items():
        yield binary_rules.arch_missing(library, architecture, refused, sum(name == library for name, _ in fatbins))
