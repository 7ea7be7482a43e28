"""The steps of the test stage for one installed wheel."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.pytest_paths import expand_test_paths
from wheel_check.formats.wheel import Wheel
from wheel_check.host.gpus import split_between_workers
from wheel_check.host.requirements import dependencies
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.run.options import split_words
from wheel_check.stages.test.commands import Commands
from wheel_check.stages.test.installed_changes import InstalledFiles, check_copied_files, check_rewritten_files
from wheel_check.stages.test.isolation import install_guards
from wheel_check.stages.test.jobs import check_kept_together, number_of_jobs, thread_variables
from wheel_check.stages.test.launcher import Launcher
from wheel_check.stages.test.native_files import check_opened, files_named_in_binaries
from wheel_check.stages.test.observations import DependencyImport, WheelUsed, WrittenByWheel, read_observations
from wheel_check.stages.test.open_watch import OpenWatch
from wheel_check.stages.test.project_use import check_project_use
from wheel_check.stages.test.scheduler import Scheduler
from wheel_check.stages.test.shards import checks_of_shard
from wheel_check.stages.test.state import State
from wheel_check.stages.test.status import describe_progress
from wheel_check.stages.test.system_libraries import check_system_libraries
from wheel_check.stages.test.tree import prepare_tree
from wheel_check.stages.test.undeclared import check_undeclared, requested_names
from wheel_check.stages.test.units import Durations
from wheel_check.stages.test.usage import check_unused, files_to_watch
from wheel_check.stages.test.variables import variables_for_tests
from wheel_check.util.progress import counting


class Session:
    """Runs `test.before`, pytest and the checks for one wheel, under the guards. `project` is a copy."""

    def __init__(self, run: Run, wheel: Wheel, environment: Environment, state: State, project: Path) -> None:
        self._run, self._wheel, self._environment, self._state = run, wheel, environment, state
        self._scratch = Path(mkdtemp(dir=run.scratch))
        self._names = [wheel.metadata.name, run.record.project]
        self.variables = variables_for_tests(environment, run.config.test.env)
        self.variables["PYTHONHASHSEED"] = run.record.hash_seed
        if run.options.verbose:
            self.variables["PYTHONUNBUFFERED"] = "1"
        self._commands = Commands(state, self.variables)
        copy = run.scratch / project.relative_to(run.scratch).parts[0]
        self.tree = prepare_tree(copy, project, run.config.test.directory, wheel, environment.site_packages)
        self._observations = install_guards(environment, wheel, self.tree, self._scratch, self._names, run.config.allow)

    @property
    def configured_arguments(self) -> list[str]:
        """`test.paths` and `test.args`."""
        settings = self._state.settings
        return [
            *expand_test_paths(settings, self.tree.start, must_exist=False),
            *(split_words(settings.args, "test.args") if isinstance(settings.args, str) else settings.args),
        ]

    def run_before(self) -> bool:
        """Run `test.before`, and return whether it succeeded."""
        before = self._run.config.test.before
        if not before:
            return True
        commands = [before] if isinstance(before, str) else before
        installed_files = InstalledFiles(self._wheel, self._environment)
        has_succeeded = self._commands.run_before(commands, self.tree.start, self._run.folder.log("test-before"))
        self._state.findings += installed_files.check_unchanged()
        return has_succeeded

    def run_pytest(self) -> None:
        """Run the tests. Only they count as a use of the wheel or the GPU, not `test.before` or a check."""
        wheel, state, site, start = self._wheel, self._state, self._environment.site_packages, self.tree.start
        expand_test_paths(state.settings, start)  # by now, `test.before` has made its files
        wheel_files, project_files = files_to_watch(wheel, site), files_named_in_binaries(wheel, site, start)
        earlier, started = self._observations.stat().st_size, time.time_ns()
        with OpenWatch([*project_files, *wheel_files]) as watch:
            self._supervise()
            opened = watch.opened()
        observations = read_observations(self._observations, earlier)
        written_by_wheel = {each.file for each in observations if isinstance(each, WrittenByWheel)}
        state.findings += check_rewritten_files(wheel, site, started, written_by_wheel)
        state.findings += check_copied_files(self.tree, site, started)
        opened_in_project = {file: binary for file, binary in project_files.items() if file in opened}
        state.findings += check_opened(opened_in_project, self.tree.project, state.test_modules)
        is_used = WheelUsed() in observations or not opened.isdisjoint(wheel_files)
        if not is_used and not self._run.options.narrows_tests:
            state.findings += check_unused(wheel, state.results.all, is_certain=watch.is_complete)

    def run_checks(self) -> None:
        """Run this shard's checks."""
        run = self._run
        checks = [check for check in run.config.check if check.name in self._state.suite.checks]
        for check in checks_of_shard(checks, self._state.shard):
            log = run.folder.log(f"check-{check.name}")
            self._commands.run_check(check, self._wheel.path.absolute(), self.tree.project, log)

    def check_observations(self, wanted: list[str]) -> Iterator[Finding]:
        """Report what the guards have seen. `wanted` are the test requirements."""
        run, wheel, environment = self._run, self._wheel, self._environment
        observations = read_observations(self._observations)
        results, test_modules = self._state.results.all, self._state.test_modules
        have_all_passed = bool(results) and all(result.outcome == "passed" for result in results)
        yield from check_project_use(
            observations, self.tree, environment.site_packages, test_modules, have_all_passed=have_all_passed
        )
        named_by_smoke = " ".join(finding.message for finding in run.record.findings if finding.stage == "smoke")
        yield from check_system_libraries(observations, wheel, environment, named_by_smoke)
        if imports := [each for each in observations if isinstance(each, DependencyImport)]:
            requirements = dependencies(wheel.metadata, environment.python, wanted, self._names)
            requested = requested_names(requirements, run.project.path)
            yield from check_undeclared(imports, wheel, environment, run.config.environment.provided_names, requested)

    def _supervise(self) -> None:
        run, environment, settings = self._run, self._environment, self._state.settings
        arguments = [*self.configured_arguments, *run.options.pytest_args]
        variables = self.variables | {"PWD": str(self.tree.start)}
        gpu_variables: list[dict[str, str]] = []
        if vendor := run.gpu_to_use(self._wheel):
            hook = environment.site_packages / "wheel-check-gpu-usage.pth"
            hook.write_text(f"import {GUEST_PACKAGE}.gpu_usage_hook\n")
            chooses_gpus = any(name.endswith("_VISIBLE_DEVICES") for name in settings.env)
            if settings.jobs != 1 and not chooses_gpus:
                gpu_variables = split_between_workers(vendor, len(run.record.gpus), run.config.min_gpus)
        jobs = self._state.jobs = number_of_jobs(settings, run.record.gpus if vendor else [], len(gpu_variables) or 1)
        self._state.durations = Durations(run.record.durations)
        variables |= thread_variables(settings, jobs, variables, self.tree.project)
        launchers, logs = [], []
        for job in range(jobs):
            own_gpus = gpu_variables[job % len(gpu_variables)] if gpu_variables and jobs > 1 else {}
            launchers.append(Launcher(environment, self.tree.start, arguments, variables | own_gpus))
            logs.append(run.folder.log(f"test-{job + 1}" if jobs > 1 else "test"))
        run.progress.doing("running pytest")
        with counting(run.progress, lambda: describe_progress(self._state)):
            Scheduler(self._state, launchers, logs, self._scratch, uses_gpu=bool(vendor)).run(self.tree.copy)
        self._state.findings += check_kept_together(self._state.results.entries, jobs, settings)
        self._state.suite.used_gpu |= (environment.path / "used-gpu").exists()
