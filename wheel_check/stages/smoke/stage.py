"""Smoke: load all of the wheel, with nothing but its declared dependencies, on the GPU that it needs."""

from collections.abc import Iterator

from wheel_check.formats.wheel import Wheel
from wheel_check.host.runner import Runner
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, with_wheel
from wheel_check.stages.common.install import copy_project, installed
from wheel_check.stages.smoke import device_code
from wheel_check.stages.smoke.imports import ImportSettings, check_imports
from wheel_check.util.errors import UsageError
from wheel_check.util.text import count


def execute(run: Run, runner: Runner) -> Iterator[Finding]:
    """Install each wheel in a clean environment, and check it there."""
    summaries = []
    for artifact in run.record.wheels:
        wheel = run.wheel(artifact)
        with installed(run, runner, "smoke", wheel) as environment:
            run.progress.doing("importing and loading")
            result = check_imports(wheel, environment, _import_settings(run, wheel))
            yield from with_wheel(artifact.name, result.findings)
            parts = list(result.summary)
            if vendor := run.gpu_to_use(wheel):
                fatbins = device_code.fatbins_of(wheel, vendor)
                if vendor == "cuda":
                    run.progress.doing("loading the device code")
                    findings = device_code.load_on_gpus(fatbins, runner.gpus, environment.site_packages)
                else:
                    findings = device_code.compare_with_gpus(fatbins, run.record.gpus)
                yield from with_wheel(artifact.name, findings)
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
