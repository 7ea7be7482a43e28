"""Test: the project's own pytest suite against the installed wheel, under a supervisor."""

import datetime
import os
import re
from collections.abc import Iterator

from wheel_check.config.schema import Override
from wheel_check.formats.elf import Elf, images_of
from wheel_check.formats.libraries import family_of
from wheel_check.formats.wheel import Wheel
from wheel_check.host.runner import Runner
from wheel_check.host.venv import Environment
from wheel_check.run import suite_rules
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, with_wheel
from wheel_check.run.record import FAILURES, Suite, count_outcomes
from wheel_check.stages.common.install import copy_project, installed
from wheel_check.stages.common.requirements import place_of_requirements, test_requirements
from wheel_check.stages.test import advice, rules
from wheel_check.stages.test.captured import limit_total
from wheel_check.stages.test.last_failed import LastFailed
from wheel_check.stages.test.results import Results
from wheel_check.stages.test.session import Session
from wheel_check.stages.test.state import State
from wheel_check.stages.test.variables import check_variables
from wheel_check.util.errors import Interrupted, UsageError
from wheel_check.util.text import command_line, count, join_truncated


def execute(run: Run, runner: Runner) -> Iterator[Finding]:
    """Test each wheel in an environment of its own."""
    record, settings = run.record, run.config.test
    last_failed = LastFailed(record.earlier_failures) if run.options.last_failed else None
    record.shard = None if last_failed else run.options.shard  # a shard's folder has only its own failures
    record.hash_seed = hash_seed(run)
    overrides = []
    for override in settings.override:
        if override.variants and record.variant not in override.variants:
            continue
        if is_expired(override):
            yield rules.OVERRIDE_EXPIRED.at(override.match, f"it expired on {override.until}: {override.reason}")
        else:
            overrides.append(override)
    if run.options.pytest_args:
        run.stage.gaps.append("tests narrowed by arguments for pytest")
    if last_failed:
        run.stage.gaps.append("tests narrowed by --last-failed")
    runs_pytest = not last_failed or bool(last_failed.paths)
    for artifact in record.wheels:
        wheel = run.wheel(artifact)
        state = State(settings, record.shard, Results(overrides), Suite(), run.progress, last_failed)
        requirements = test_requirements(settings, run.project, wheel.metadata)
        with installed(run, runner, "test", wheel, requirements) as environment:
            state.suite = _new_suite(run, wheel, environment, last_failed)
            state.has_kernels_without_torch = any(map(_has_kernels_without_torch, wheel.binaries.values()))
            session = Session(run, wheel, environment, state, copy_project(run, reuse=True))
            try:
                if is_prepared := session.run_before():
                    if runs_pytest:
                        session.run_pytest()
                    session.run_checks()
            except Interrupted:
                findings = _findings_so_far(state)
                advice.add_commands(findings, state, session.tree, run.options.pytest_args)
                yield from with_wheel(artifact.name, findings)
                raise
            finally:
                _record_results(run, state)
            if is_prepared and runs_pytest:
                _check_arguments(state, run.options.pytest_args)
            findings = [*session.check_observations(requirements), *_without_expected_stop(state)]
            findings += rules.check_outcomes(state.results.all)
            if is_prepared and runs_pytest:
                findings += _check_whole_run(state, overrides, is_narrowed=run.options.narrows_tests)
            advice.add_commands(findings, state, session.tree, run.options.pytest_args)
            place = place_of_requirements(settings, run.project, wheel.metadata)
            advice.explain_missing_packages(findings, wheel, session.tree, place)
            advice.explain_left_out_files(findings, wheel, session.tree)
            yield from with_wheel(artifact.name, findings)
    if not run.options.pytest_args and not record.has_errors_in("test"):
        record.earlier_failures = []  # any that did not run no longer exist


def is_expired(override: Override) -> bool:
    """Return whether an override is past its `until` date."""
    return override.until is not None and override.until < datetime.datetime.now(datetime.UTC).date()


def hash_seed(run: Run) -> str:
    """Return a PYTHONHASHSEED that differs between builds, but is the same for all shards and processes of one."""
    configured = str(run.config.test.env.get("PYTHONHASHSEED", os.environ.get("PYTHONHASHSEED", "")))
    stated = run.replay.hash_seed if run.replay else configured
    return stated if stated.isdecimal() else str(int(run.record.wheels[0].sha256[:8], 16))


def _new_suite(run: Run, wheel: Wheel, environment: Environment, last_failed: LastFailed | None) -> Suite:
    suite = Suite(
        wheel=wheel.path.name if len(run.record.wheels) > 1 else "",
        python=environment.python.markers["python_version"],
        allow=[allow for allow in run.config.allow if allow.rule.startswith("test-")],
        checks=[check.name for check in run.config.check if not last_failed or last_failed.has_check(check.name)],
    )
    if not (run.options.narrows_tests or run.options.no_gpu):
        suite.needs_gpu = bool(run.gpu_to_use(wheel))
        suite.min_passed = run.config.test.min_passed
        suite.require_run = list(run.config.test.require_run)
    return suite


def _has_kernels_without_torch(elf: Elf) -> bool:
    return bool(images_of(elf)) and "torch" not in map(family_of, elf.needed)


def _record_results(run: Run, state: State) -> None:
    results = state.results.all
    limit_total(results)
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


def _without_expected_stop(state: State) -> list[Finding]:
    """Return the findings without the stop that --maxfail asks for, which only follows from the failed tests."""
    is_expected = 0 < state.maxfail <= sum(test.outcome in FAILURES for test in state.results.all)
    return [finding for finding in state.findings if not (is_expected and finding.rule == rules.STOPPED.id)]


def _check_arguments(state: State, pytest_args: tuple[str, ...]) -> None:
    """Raise an error if the command line's arguments for pytest are wrong, so that the wheel is not blamed."""
    output = "\n".join(finding.detail for finding in state.findings if finding.rule == rules.PYTEST_STATUS.id)
    unknown = re.search(r"error: unrecognized arguments: (\S+)", output)
    if unknown and unknown[1] in pytest_args:
        hint = "Correct it, or add its plugin to the test requirements."
        raise UsageError(f"pytest does not know the argument {unknown[1]}", hint)
    absent = re.search(r"ERROR: file or directory not found: (.+)", output)
    if absent and absent[1] in pytest_args:
        raise UsageError(f"pytest does not find {absent[1]}", "Paths start in the folder in which pytest runs.")
    is_empty = all(test.outcome == "skipped" and "::" not in test.id for test in state.results.all if not test.is_check)
    if pytest_args and state.results.deselected and is_empty and not state.shard:
        raise UsageError(f"{command_line(pytest_args)} selects no test", "Correct the arguments for pytest.")


def _check_whole_run(state: State, overrides: list[Override], *, is_narrowed: bool) -> Iterator[Finding]:
    entries = state.results.entries
    # These cannot be waived, so the stage fails without the findings that follow from them.
    fatal = {rules.PYTEST_STATUS.id, rules.CRASHED.id, rules.TIMEOUT.id}
    has_not_started = not entries and any(finding.rule in fatal for finding in state.findings)
    is_collected = not (has_not_started or suite_rules.has_collection_failure(state.results.all))
    if not state.shard and not has_not_started:
        yield from suite_rules.check_whole_suite(state.results.all, state.suite)
    yield from check_variables(entries, state.settings.protect_env)
    for override in overrides:
        covered = state.results.skipped_paths(override)
        if tests := sum(override in entry.overrides for entry in entries):
            covered.append(count(tests, "test"))
        if covered:
            yield rules.OVERRIDE.at(override.match, f"it covers {join_truncated(covered)}: {override.reason}")
        elif is_collected and not state.shard and not is_narrowed:
            yield rules.OVERRIDE_UNUSED.at(override.match, f"the override {override.match} matches no test")
