"""Test: the project's own pytest suite against the installed wheel, under a supervisor."""

import datetime
import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config.schema import Override
from wheel_check.formats.wheel import Wheel
from wheel_check.host.gpus import split_between_workers
from wheel_check.host.requirements import dependencies
from wheel_check.host.runner import Runner
from wheel_check.host.venv import GUEST_PACKAGE, Environment
from wheel_check.run import suite_rules
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, with_wheel
from wheel_check.run.options import split_words
from wheel_check.run.record import Suite, count_outcomes
from wheel_check.stages.common.install import copy_project, installed
from wheel_check.stages.common.requirements import test_requirements
from wheel_check.stages.test import rules
from wheel_check.stages.test.commands import Commands
from wheel_check.stages.test.installed_changes import InstalledFiles, check_copied_files
from wheel_check.stages.test.isolation import install_guards
from wheel_check.stages.test.launcher import Launcher
from wheel_check.stages.test.native_files import check_opened, files_named_in_binaries
from wheel_check.stages.test.observations import DependencyImport, WheelUsed, read_observations
from wheel_check.stages.test.open_watch import OpenWatch
from wheel_check.stages.test.project_use import check_project_use
from wheel_check.stages.test.results import Results
from wheel_check.stages.test.scheduler import Scheduler
from wheel_check.stages.test.shards import checks_of_shard
from wheel_check.stages.test.state import State
from wheel_check.stages.test.tree import prepare_tree
from wheel_check.stages.test.undeclared import check_undeclared, requested_names
from wheel_check.stages.test.usage import check_unused, files_to_watch
from wheel_check.stages.test.variables import check_variables, variables_for_tests
from wheel_check.util.errors import Interrupted, UsageError
from wheel_check.util.text import count, join_truncated


def execute(run: Run, runner: Runner) -> Iterator[Finding]:
    """Test each wheel in an environment of its own."""
    record, settings = run.record, run.config.test
    record.shard = run.options.shard
    record.hash_seed = _hash_seed(run)
    today = datetime.datetime.now(datetime.UTC).date()
    overrides = []
    for override in settings.override:
        if override.variants and record.variant not in override.variants:
            continue
        if override.until and override.until < today:
            yield rules.OVERRIDE_EXPIRED.at(override.match, f"it expired on {override.until}: {override.reason}")
        else:
            overrides.append(override)
    if run.options.pytest_args:
        run.stage.gaps.append("tests narrowed by --pytest-args")
    for artifact in record.wheels:
        wheel = run.wheel(artifact)
        state = State(settings, record.shard, Results(overrides), Suite(), run.progress.worker_doing)
        requirements = test_requirements(settings, run.project, wheel.metadata)
        with installed(run, runner, "test", wheel, requirements) as environment:
            state.suite = _new_suite(run, wheel, environment)
            try:
                session = _Session(run, wheel, environment, state)
                if is_prepared := session.run_before():
                    session.run_pytest()
                    session.run_checks()
            except Interrupted:
                yield from with_wheel(artifact.name, _findings_so_far(state))
                raise
            finally:
                _record_results(run, state)
            findings = [*session.check_observations(requirements), *state.findings]
            findings += rules.check_outcomes(state.results.all)
            if is_prepared:
                findings += _check_whole_run(state, overrides, is_narrowed=bool(run.options.pytest_args))
            yield from with_wheel(artifact.name, findings)


def _hash_seed(run: Run) -> str:
    """Return a PYTHONHASHSEED that differs between builds, but is the same for all shards and processes of one."""
    configured = str(run.config.test.env.get("PYTHONHASHSEED", os.environ.get("PYTHONHASHSEED", "")))
    stated = run.replay.hash_seed if run.replay else configured
    return stated if stated.isdecimal() else str(int(run.record.wheels[0].sha256[:8], 16))


def _new_suite(run: Run, wheel: Wheel, environment: Environment) -> Suite:
    suite = Suite(
        wheel=wheel.path.name if len(run.record.wheels) > 1 else "",
        python=environment.python.markers["python_version"],
        allow=[allow for allow in run.config.allow if allow.rule.startswith("test-")],
        checks=[check.name for check in run.config.check],
    )
    if not (run.options.pytest_args or run.options.no_gpu):
        suite.needs_gpu = bool(run.gpu_to_use(wheel))
        suite.min_passed = run.config.test.min_passed
        suite.require_run = list(run.config.test.require_run)
    return suite


def _record_results(run: Run, state: State) -> None:
    results = state.results.all
    for result in results:
        result.wheel = state.suite.wheel
    state.suite.deselected = sorted(state.results.deselected)
    run.record.tests += results
    run.record.suites.append(state.suite)
    run.stage.summary = count_outcomes(run.record.tests) or "no tests"


def _findings_so_far(state: State) -> list[Finding]:
    """Return the findings of an interrupted run. A test that did not get to its end has not failed."""
    finished = [test for test in state.results.all if test.outcome != "not-run" and test not in state.interrupted]
    return [*state.findings, *rules.check_outcomes(finished)]


def _check_whole_run(state: State, overrides: list[Override], *, is_narrowed: bool) -> Iterator[Finding]:
    entries = state.results.entries
    if not state.shard:
        yield from suite_rules.check_whole_suite(state.results.all, state.suite)
    yield from check_variables(entries, state.settings.protect_env)
    for override in overrides:
        covered = state.results.skipped_paths(override)
        if tests := sum(override in entry.overrides for entry in entries):
            covered.append(count(tests, "test"))
        if covered:
            yield rules.OVERRIDE.at(override.match, f"it covers {join_truncated(covered)}: {override.reason}")
        elif not state.shard and not is_narrowed:
            yield rules.OVERRIDE_UNUSED.at(override.match, f"the override {override.match} matches no test")


class _Session:
    """Runs `test.before`, pytest and the checks for one wheel, in a copy of the project and under the guards."""

    def __init__(self, run: Run, wheel: Wheel, environment: Environment, state: State) -> None:
        self._run, self._wheel, self._environment, self._state = run, wheel, environment, state
        self._scratch = Path(mkdtemp(dir=run.scratch))
        self._names = [wheel.metadata.name, run.record.project]
        self._variables = variables_for_tests(environment, run.config.test.env) | {
            "PYTHONHASHSEED": run.record.hash_seed
        }
        self._commands = Commands(state, self._variables, run.progress)
        project = copy_project(run)
        copy = run.scratch / project.relative_to(run.scratch).parts[0]
        self._tree = prepare_tree(copy, project, run.config.test.directory, wheel, environment.site_packages)
        self._observations = install_guards(
            environment, wheel, self._tree, self._scratch, self._names, run.config.allow
        )

    def run_before(self) -> bool:
        """Run `test.before`, and return whether it succeeded."""
        before = self._run.config.test.before
        if not before:
            return True
        commands = [before] if isinstance(before, str) else before
        installed_files = InstalledFiles(self._wheel, self._environment)
        has_succeeded = self._commands.run_before(commands, self._tree.start, self._run.folder.log("test-before"))
        self._state.findings += installed_files.check_unchanged()
        return has_succeeded

    def run_pytest(self) -> None:
        """Run the tests. Only they count as a use of the wheel or the GPU, not `test.before` or a check."""
        wheel, state, site, start = self._wheel, self._state, self._environment.site_packages, self._tree.start
        for path in state.settings.paths:
            if not (start / path.partition("::")[0]).exists():
                folder = state.settings.directory or "the project"
                raise UsageError(f"test.paths: there is no {path} in {folder}, or git ignores it")
        wheel_files, project_files = files_to_watch(wheel, site), files_named_in_binaries(wheel, site, start)
        earlier, started = self._observations.stat().st_size, time.time_ns()
        with OpenWatch([*project_files, *wheel_files]) as watch:
            self._supervise()
            opened = watch.opened()
        state.findings += check_copied_files(self._tree, site, started)
        opened_in_project = {file: binary for file, binary in project_files.items() if file in opened}
        state.findings += check_opened(opened_in_project, self._tree.project, state.test_modules)
        if WheelUsed() not in read_observations(self._observations, earlier) and opened.isdisjoint(wheel_files):
            state.findings += check_unused(wheel, state.results.all, is_certain=watch.is_complete)

    def run_checks(self) -> None:
        """Run this shard's checks."""
        run = self._run
        for check in checks_of_shard(run.config.check, self._state.shard):
            log = run.folder.log(f"check-{check.name}")
            self._commands.run_check(check, self._wheel.path.absolute(), self._tree.project, log)

    def check_observations(self, wanted: list[str]) -> Iterator[Finding]:
        """Report what the guards have seen. `wanted` are the test requirements."""
        run, wheel, environment = self._run, self._wheel, self._environment
        observations = read_observations(self._observations)
        results, test_modules = self._state.results.all, self._state.test_modules
        have_all_passed = bool(results) and all(result.outcome == "passed" for result in results)
        yield from check_project_use(
            observations, self._tree, environment.site_packages, test_modules, have_all_passed=have_all_passed
        )
        if imports := [each for each in observations if isinstance(each, DependencyImport)]:
            requirements = dependencies(wheel.metadata, environment.python, wanted, self._names)
            requested = requested_names(requirements, run.project.path)
            yield from check_undeclared(imports, wheel, environment, run.config.environment.provided_names, requested)

    def _supervise(self) -> None:
        run, environment, settings = self._run, self._environment, self._state.settings
        stated = split_words(settings.args, "test.args") if isinstance(settings.args, str) else settings.args
        arguments = [*settings.paths, *stated, *run.options.pytest_args]
        variables = self._variables | {"PWD": str(self._tree.start)}
        gpu_variables: list[dict[str, str]] = []
        if vendor := run.gpu_to_use(self._wheel):
            hook = environment.site_packages / "wheel-check-gpu-usage.pth"
            hook.write_text(f"import {GUEST_PACKAGE}.gpu_usage_hook\n")
            chooses_gpus = any(name.endswith("_VISIBLE_DEVICES") for name in settings.env)
            if settings.jobs > 1 and not chooses_gpus:
                gpu_variables = split_between_workers(vendor, len(run.record.gpus), run.config.min_gpus)
        launchers, logs = [], []
        for job in range(settings.jobs):
            own_gpus = gpu_variables[job % len(gpu_variables)] if gpu_variables else {}
            launchers.append(Launcher(environment, self._tree.start, arguments, variables | own_gpus))
            logs.append(run.folder.log(f"test-{job + 1}" if settings.jobs > 1 else "test"))
        run.progress.doing("running pytest")
        Scheduler(self._state, logs, self._scratch, uses_gpu=bool(vendor)).run(launchers)
        self._state.suite.used_gpu |= (environment.path / "used-gpu").exists()
