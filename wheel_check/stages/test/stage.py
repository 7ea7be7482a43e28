"""Test: the project's own pytest suite against the installed wheel, under a supervisor."""

import datetime
import os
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
from wheel_check.stages.test.isolation import install_guards
from wheel_check.stages.test.launcher import Launcher
from wheel_check.stages.test.native_files import check_opened, files_named_in_binaries
from wheel_check.stages.test.observations import DependencyImport, WheelUsed, read_observations
from wheel_check.stages.test.open_watch import OpenWatch
from wheel_check.stages.test.project_use import check_project_use
from wheel_check.stages.test.results import Results
from wheel_check.stages.test.scheduler import Scheduler
from wheel_check.stages.test.state import State
from wheel_check.stages.test.tree import prepare_tree
from wheel_check.stages.test.undeclared import check_undeclared, requested_names
from wheel_check.stages.test.usage import check_unused, files_to_watch
from wheel_check.stages.test.variables import check_variables
from wheel_check.util.errors import Interrupted, UsageError
from wheel_check.util.text import count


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
                findings = _run_and_observe(run, wheel, environment, state, requirements)
            except Interrupted:
                yield from with_wheel(artifact.name, _findings_so_far(state))
                raise
            finally:
                _record_results(run, state)
            findings += state.findings
            findings += rules.check_outcomes(state.results.all)
            findings += _check_whole_run(state, overrides, is_narrowed=bool(run.options.pytest_args))
            yield from with_wheel(artifact.name, findings)


def _hash_seed(run: Run) -> str:
    """Return a PYTHONHASHSEED that differs between builds, but is the same for all shards and processes of one."""
    stated = run.replay.hash_seed if run.replay else os.environ.get("PYTHONHASHSEED", "")
    return stated if stated.isdecimal() else str(int(run.record.wheels[0].sha256[:8], 16))


def _new_suite(run: Run, wheel: Wheel, environment: Environment) -> Suite:
    suite = Suite(
        wheel=wheel.path.name if len(run.record.wheels) > 1 else "",
        python=environment.python.markers["python_version"],
        allow=[allow for allow in run.config.allow if allow.rule.startswith("test-")],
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
        if covered := [entry for entry in entries if override in entry.overrides]:
            yield rules.OVERRIDE.at(override.match, f"it covers {count(len(covered), 'test')}: {override.reason}")
        elif not state.shard and not is_narrowed:
            yield rules.OVERRIDE_UNUSED.at(override.match, f"the override {override.match} matches no test")


def _run_and_observe(
    run: Run, wheel: Wheel, environment: Environment, state: State, wanted: list[str]
) -> list[Finding]:
    """Run the tests under the guards, and return the findings about what the wheel and the tests used."""
    site, scratch = environment.site_packages, Path(mkdtemp(dir=run.scratch))
    project = copy_project(run)
    for path in run.config.test.paths:
        if not (project / path.partition("::")[0]).exists():
            raise UsageError(f"test.paths: there is no {path} in the project, or git ignores it")
    copy = run.scratch / project.relative_to(run.scratch).parts[0]
    tree = prepare_tree(copy, project, wheel, site)
    names = [wheel.metadata.name, run.record.project]
    observations_file = install_guards(environment, wheel, tree, scratch, names, run.config.allow)
    wheel_files, project_files = files_to_watch(wheel, site), files_named_in_binaries(wheel, site, project)
    with OpenWatch([*project_files, *wheel_files]) as watch:
        _supervise(run, wheel, environment, state, project, scratch)
        opened = watch.opened()
    observations = read_observations(observations_file)
    findings = list(check_project_use(observations, tree, site, state.test_modules))
    opened_in_project = {file: binary for file, binary in project_files.items() if file in opened}
    findings += check_opened(opened_in_project, project, state.test_modules)
    if imports := [each for each in observations if isinstance(each, DependencyImport)]:
        requested = requested_names(dependencies(wheel.metadata, environment.python, wanted, names), run.project.path)
        findings += check_undeclared(imports, wheel, environment, run.config.environment.provided_names, requested)
    if WheelUsed() not in observations and opened.isdisjoint(wheel_files):
        findings += check_unused(wheel, state.results.all, is_certain=watch.is_complete)
    return findings


def _supervise(run: Run, wheel: Wheel, environment: Environment, state: State, project: Path, scratch: Path) -> None:
    settings = run.config.test
    stated = split_words(settings.args, "test.args") if isinstance(settings.args, str) else settings.args
    arguments = [*settings.paths, *stated, *run.options.pytest_args]
    variables = environment.variables() | {"PYTHONHASHSEED": run.record.hash_seed, "PWD": str(project)}
    gpu_variables: list[dict[str, str]] = []
    if vendor := run.gpu_to_use(wheel):
        (environment.site_packages / "wheel-check-gpu-usage.pth").write_text(f"import {GUEST_PACKAGE}.gpu_usage_hook\n")
        if settings.jobs > 1:
            gpu_variables = split_between_workers(vendor, len(run.record.gpus), run.config.min_gpus)
    launchers, logs = [], []
    for job in range(settings.jobs):
        own_gpus = gpu_variables[job % len(gpu_variables)] if gpu_variables else {}
        launchers.append(Launcher(environment, project, arguments, variables | own_gpus))
        logs.append(run.folder.log(f"test-{job + 1}" if settings.jobs > 1 else "test"))
    run.progress.doing("running pytest")
    Scheduler(state, logs, scratch, uses_gpu=bool(vendor)).run(launchers)
    state.suite.used_gpu |= (environment.path / "used-gpu").exists()
