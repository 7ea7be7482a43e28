"""The steps of the test stage for one installed wheel."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.pytest_paths import expand_test_paths
from wheel_check.config.schema import Check
from wheel_check.formats.wheel import Wheel
from wheel_check.guest.view import ELSEWHERE_VARIABLE
from wheel_check.host.gpus import split_between_workers
from wheel_check.host.requirements import dependencies
from wheel_check.host.venv import GUEST_PACKAGE, Environment, path_with_pip
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.run.options import split_words
from wheel_check.run.record import TestResult
from wheel_check.stages.test.commands import Commands
from wheel_check.stages.test.fresh_start import FreshStart
from wheel_check.stages.test.installed_changes import InstalledFiles, check_copied_files, check_rewritten_files
from wheel_check.stages.test.isolation import install_guards
from wheel_check.stages.test.jobs import check_kept_together, number_of_jobs, thread_variables
from wheel_check.stages.test.last_failed import LastFailed
from wheel_check.stages.test.launcher import Launcher
from wheel_check.stages.test.observations import (
    DependencyImport,
    LeftOutScript,
    Observation,
    WheelUsed,
    WrittenByWheel,
    read_observations,
    read_uses,
    uses_file,
)
from wheel_check.stages.test.open_watch import OpenWatch
from wheel_check.stages.test.project_use import check_project_use
from wheel_check.stages.test.rerun import Rerun, RunTests
from wheel_check.stages.test.scheduler import Scheduler
from wheel_check.stages.test.shards import checks_of_shard
from wheel_check.stages.test.state import State
from wheel_check.stages.test.status import describe_progress
from wheel_check.stages.test.suspect_files import Suspect, Suspects, Usage, project_files
from wheel_check.stages.test.system_libraries import check_system_libraries
from wheel_check.stages.test.tree import Tree, package_roots, prepare_tree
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
        self.variables["PATH"] = path_with_pip(self.variables["PATH"], environment.executable, self._scratch / "pip")
        self.variables["PYTHONHASHSEED"] = run.record.hash_seed
        if run.options.verbose:
            self.variables["PYTHONUNBUFFERED"] = "1"
        self._wheel_files = list(map(str, files_to_watch(wheel, environment.site_packages)))
        self._of_pytest: list[Observation] = []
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
        wheel_files, started = self._wheel_files, time.time_ns()
        rerun = self._prepare_rerun(self._run_tests_again)
        usage = self._watch(lambda: self._supervise(state, {}))
        observations = self._of_pytest = usage.observations
        written_by_wheel = {each.file for each in observations if isinstance(each, WrittenByWheel)}
        state.findings += check_rewritten_files(wheel, site, started, written_by_wheel)
        state.findings += check_copied_files(self.tree, site, started)
        is_used = WheelUsed() in observations or not usage.opened.isdisjoint(wheel_files)
        if not is_used and not self._run.options.narrows_tests:
            state.findings += check_unused(wheel, state.results.all, is_certain=usage.unwatched.isdisjoint(wheel_files))
        self._check_suspects(rerun, self._suspects(usage, self.tree), state.results.all)

    def run_checks(self) -> None:
        """Run this shard's checks."""
        state = self._state
        wanted = [check for check in self._run.config.check if check.name in state.suite.checks]
        if not (checks := list(checks_of_shard(wanted, state.shard))):
            return
        rerun = self._prepare_rerun(lambda _, __, variables: self._run_checks(checks, state.for_trial(), variables))
        usage = self._watch(lambda: self._run_checks(checks, state, {}))
        # A check is repeated in the project's folder, since its command has paths that start there.
        suspects = self._suspects(usage, replace(self.tree, start=self.tree.project))
        self._check_suspects(rerun, [each for each in suspects if not each.tests_may_need_it], state.results.checks)

    def _run_checks(self, checks: list[Check], state: State, variables: dict[str, str]) -> list[TestResult]:
        commands = Commands(state, self.variables | variables)
        for check in checks:
            log = self._run.folder.log("test-again" if state.is_trial else f"check-{check.name}")
            commands.run_check(check, self._wheel.path.absolute(), self.tree.project, log)
        return state.results.checks

    def _run_tests_again(self, ids: set[str], folder: Path, variables: dict[str, str]) -> list[TestResult]:
        trial = self._state.for_trial()
        trial.last_failed = LastFailed(sorted(ids))
        self._supervise(trial, variables | {ELSEWHERE_VARIABLE: str(folder)})
        return trial.results.all

    def _prepare_rerun(self, run_again: RunTests) -> Rerun:
        """Return what repeats the next step, from the state that the files have now."""
        packages = [self._environment.site_packages / root for root in package_roots(self._wheel)]
        fresh_start = FreshStart([self.tree.copy, *packages], self._scratch, self.variables)
        return Rerun(self.tree, self._scratch, fresh_start, run_again)

    def _watch(self, step: Callable[[], object]) -> Usage:
        """Run a step, and return what the kernel and the guards saw of it."""
        files, earlier = project_files(self.tree), self._observations.stat().st_size
        uses_file(self._observations).write_bytes(b"")
        with OpenWatch([*self._wheel_files, *files]) as watch:
            step()
            opened = watch.opened()
        observations = read_observations(self._observations, earlier)
        return Usage(files, opened, watch.unwatched, read_uses(self._observations), observations)

    def _suspects(self, usage: Usage, tree: Tree) -> list[Suspect]:
        run, root = self._run, self._state.root or tree.start
        settings = [*self.configured_arguments, *run.options.pytest_args, *map(str, run.config.test.env.values())]
        settings += [check.command for check in run.config.check]
        settings += [value for value in self.variables.values() if os.path.lexists(f"{tree.start}/{value}")]
        modules = {Path(file): os.path.relpath(file, root) for file in self._state.test_modules}
        return list(Suspects(self._wheel, self._environment.site_packages, tree, usage, settings, modules))

    def _check_suspects(self, rerun: Rerun, suspects: list[Suspect], results: list[TestResult]) -> None:
        size = self._observations.stat().st_size
        self._state.findings += rerun.check(suspects, results, self._run.config.allow)
        os.truncate(self._observations, size)  # what the guards saw in those runs says nothing about the wheel

    def check_observations(self, wanted: list[str]) -> Iterator[Finding]:
        """Report what the guards have seen. `wanted` are the test requirements."""
        run, wheel, environment = self._run, self._wheel, self._environment
        # `test.before` and the checks may run any script of the project.
        observations = [
            each
            for each in read_observations(self._observations)
            if not isinstance(each, LeftOutScript) or each in self._of_pytest
        ]
        results, test_modules = self._state.results.all, self._state.test_modules
        have_all_passed = bool(results) and all(result.outcome == "passed" for result in results)
        yield from check_project_use(
            observations, self.tree, environment.site_packages, test_modules, have_all_passed=have_all_passed
        )
        named_by_smoke = " ".join(finding.message for finding in run.record.findings if finding.stage == "smoke")
        yield from check_system_libraries(observations, wheel, environment, named_by_smoke, run.config.repair.exclude)
        if imports := [each for each in observations if isinstance(each, DependencyImport)]:
            requirements = dependencies(wheel.metadata, environment.python, wanted, self._names)
            requested = requested_names(requirements, run.project.path)
            yield from check_undeclared(imports, wheel, environment, run.config.environment.provided_names, requested)

    def _supervise(self, state: State, further_variables: dict[str, str]) -> None:
        """Run pytest, for the first time or as a trial."""
        run, environment, settings = self._run, self._environment, state.settings
        arguments = [*self.configured_arguments, *run.options.pytest_args]
        variables = self.variables | {"PWD": str(self.tree.start)} | further_variables
        name, activity = "test", "running pytest"
        if state.is_trial:
            name, activity = "test-again", "running pytest again, to see which files the wheel needs"
            arguments = ["-p", f"{GUEST_PACKAGE}.plugin_elsewhere", *arguments, "--maxfail=0"]
        gpu_variables: list[dict[str, str]] = []
        if vendor := run.gpu_to_use(self._wheel):
            hook = environment.site_packages / "wheel-check-gpu-usage.pth"
            hook.write_text(f"import {GUEST_PACKAGE}.gpu_usage_hook\n")
            chooses_gpus = any(name.endswith("_VISIBLE_DEVICES") for name in settings.env)
            if settings.jobs != 1 and not chooses_gpus:
                gpu_variables = split_between_workers(vendor, len(run.record.gpus), run.config.min_gpus)
        jobs = state.jobs = number_of_jobs(settings, run.record.gpus if vendor else [], len(gpu_variables) or 1)
        state.durations = Durations(run.record.durations)
        variables |= thread_variables(settings, jobs, variables, self.tree.project)
        launchers, logs = [], []
        for job in range(jobs):
            own_gpus = gpu_variables[job % len(gpu_variables)] if gpu_variables and jobs > 1 else {}
            launchers.append(Launcher(environment, self.tree.start, arguments, variables | own_gpus))
            logs.append(run.folder.log(f"{name}-{job + 1}" if jobs > 1 else name))
        run.progress.doing(activity)
        with counting(run.progress, lambda: describe_progress(state)):
            Scheduler(state, launchers, logs, self._scratch, uses_gpu=bool(vendor)).run(self.tree.copy)
        state.findings += check_kept_together(state.results.entries, jobs, settings)
        state.suite.used_gpu |= (environment.path / "used-gpu").exists()
