"""Smoke: load all of the wheel, with nothing but its declared dependencies, on the GPU that it needs."""

from collections.abc import Iterator

from wheel_check.formats.archs import Vendor
from wheel_check.formats.wheel import Wheel
from wheel_check.host.installed_files import installed_packages
from wheel_check.host.requirements import name_of
from wheel_check.host.runner import Runner
from wheel_check.host.venv import Environment
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, has_errors, with_wheel
from wheel_check.run.record import Record
from wheel_check.stages.common.false_libraries import check_false_libraries
from wheel_check.stages.common.install import copy_project, installed, request_for
from wheel_check.stages.smoke import device_code
from wheel_check.stages.smoke.bounds import LOWEST, NEWEST, BoundsCheck, BoundsResult
from wheel_check.stages.smoke.extras import NeedsExtras
from wheel_check.stages.smoke.file_conflicts import check_file_conflicts
from wheel_check.stages.smoke.imports import ImportSettings, check_imports
from wheel_check.stages.smoke.programs import ProgramCheck, programs_of
from wheel_check.stages.smoke.scripts import check_scripts
from wheel_check.stages.smoke.syntax import SyntaxCheck
from wheel_check.stages.smoke.torch_floor import check_glibc_floor
from wheel_check.stages.smoke.with_extras import WITH_EXTRAS, check_with_extras
from wheel_check.util.errors import UsageError
from wheel_check.util.text import count
from wheel_check.util.threads import pool


def execute(run: Run, runner: Runner) -> Iterator[Finding]:
    """Install each wheel in a clean environment, and check it there."""
    for purpose in (LOWEST, NEWEST, WITH_EXTRAS):  # an earlier smoke stage in this run folder may have left them
        run.record.environments.pop(purpose, None)
    summaries = []
    for artifact in run.record.wheels:
        wheel = run.wheel(artifact)
        with installed(run, runner, "smoke", wheel) as environment:
            smoke = _WheelSmoke(run, runner, wheel, environment)
            for finding in smoke.findings():
                yield from with_wheel(artifact.name, [finding])
        summaries.append(", ".join(smoke.summary))
    run.stage.summary = "; ".join(summaries)


class _WheelSmoke:
    """All checks of one installed wheel."""

    def __init__(self, run: Run, runner: Runner, wheel: Wheel, environment: Environment) -> None:
        self._run, self._runner, self._wheel, self._environment = run, runner, wheel, environment
        self._settings = _import_settings(run, wheel)
        self._request = request_for("smoke", environment.python, wheel.metadata, run.record)
        self.summary: list[str] = []

    def findings(self) -> Iterator[Finding]:
        run, wheel = self._run, self._wheel
        packages = list(installed_packages(self._environment))
        yield from check_file_conflicts(wheel.metadata, packages)
        yield from check_scripts(wheel)
        yield from check_glibc_floor(wheel, self._environment)
        if run.record.stage("audit").status == "not-run":  # or else the audit has reported these
            yield from check_false_libraries(wheel)
        supplied = set(map(name_of, run.config.environment.user_supplied))  # the wheel promises no range for these
        packages = [package for package in packages if package.name not in supplied]
        bounds, purposes = self._bounds_check(), _bounds_to_check(run.replay)
        with pool(1) as thread:
            started = thread.submit(bounds.run, packages, purposes) if bounds and bounds.can_run_beside_main else None
            findings = self._load_code()
        yield from findings
        if vendor := run.gpu_to_use(wheel):
            yield from self._load_device_code(vendor)
        if bounds and not has_errors(findings, run.config.allow):
            if not started and self._environment.version_of("torch"):
                run.progress.doing("checking the ranges of its dependencies")  # another torch may take minutes
            yield from self._record_bounds(started.result() if started else bounds.run(packages, purposes))

    def _load_code(self) -> list[Finding]:
        """Import the wheel. Meanwhile, compile it for its oldest Python and give its programs to the loader."""
        run, wheel, environment, log = self._run, self._wheel, self._environment, self._settings.log
        run.progress.doing("importing and loading")
        syntax = SyntaxCheck(wheel, environment, run.scratch, log)
        programs = ProgramCheck(wheel, environment, run.config.smoke.timeout, log)
        with pool(2) as threads:
            on_oldest_python = threads.submit(syntax.compile_for_oldest)
            program_findings = threads.submit(programs.findings)
            imported = check_imports(wheel, environment, self._settings)
        self.summary += imported.summary
        if number := len(programs_of(wheel)):
            self.summary.append(count(number, "program"))
        findings = imported.findings
        if imported.needs_extras:
            findings = self._load_with_extras(imported.needs_extras, findings)
        findings += syntax.findings(on_oldest_python.result(), imported.invalid_files)
        return [*findings, *program_findings.result()]

    def _load_with_extras(self, needs: NeedsExtras, findings: list[Finding]) -> list[Finding]:
        """Return the findings, with those about these binaries replaced by what they show with the extras."""
        main, environments = self._environment, self._runner.environments
        self._run.progress.doing("loading the binaries that need an extra")
        result = check_with_extras(self._wheel, environments, main, self._request, self._settings, needs)
        if result.pins:
            self._run.record.add_environment(WITH_EXTRAS, result.pins, main.python.version, torch="")
            findings = [finding for finding in findings if finding.where not in needs.members]
        known = {(finding.rule, finding.where) for finding in findings if finding.severity == "error"}
        return findings + [finding for finding in result.findings if (finding.rule, finding.where) not in known]

    def _load_device_code(self, vendor: Vendor) -> list[Finding]:
        devices = self._run.record.gpus
        fatbins = device_code.fatbins_of(self._wheel, vendor)
        self.summary.append(f"{count(len(fatbins), 'fatbin')} on {devices[0].architecture}")
        if vendor == "rocm":
            return device_code.compare_with_gpus(fatbins, devices)
        self._run.progress.doing("loading the device code")
        return device_code.load_on_gpus(fatbins, self._runner.gpus, self._environment.site_packages)

    def _bounds_check(self) -> BoundsCheck | None:
        if not self._run.config.smoke.check_bounds:
            return None
        return BoundsCheck(self._wheel, self._runner.environments, self._environment, self._request, self._settings)

    def _record_bounds(self, result: BoundsResult) -> list[Finding]:
        version = self._environment.python.version
        for purpose, pins in result.environments.items():
            self._run.record.add_environment(purpose, pins, version, torch="")  # the run keeps its own torch
        self.summary += result.summary
        return result.findings


def _bounds_to_check(replay: Record | None) -> list[str]:
    """Return the environments to try. A replay leaves out releases that are newer than the run that it repeats."""
    if replay and replay.stage("smoke").status == "passed" and NEWEST not in replay.environments:
        return [LOWEST]
    return [LOWEST, NEWEST]


def _import_settings(run: Run, wheel: Wheel) -> ImportSettings:
    smoke, script = run.config.smoke, None
    if smoke.script:
        script = copy_project(run, reuse=True) / smoke.script
        if not script.is_file():
            message = f"smoke.script: there is no {smoke.script} in the project, or git ignores it"
            raise UsageError(message, "Give the path of a Python file, relative to the project.")
    return ImportSettings(
        smoke=smoke,
        script=script,
        waivers=run.config.allow,
        needs_gpu=bool(run.gpu_needed_by(wheel)),
        no_gpu=run.options.no_gpu,
        built_torch=run.record.tools.get("torch", ""),
        scratch=run.scratch,
        log=run.folder.log("smoke"),
    )
