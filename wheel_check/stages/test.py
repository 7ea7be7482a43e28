"""Test: the project's own pytest suite against the installed wheel, under a supervisor."""

import datetime
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.config import Override
from wheel_check.errors import UsageError
from wheel_check.findings import Finding, about
from wheel_check.formats.wheel import Wheel
from wheel_check.host import snapshot
from wheel_check.host.environments import GUEST_PACKAGE, Environment
from wheel_check.host.gpus import share_out
from wheel_check.host.layout import import_roots
from wheel_check.options import split_words
from wheel_check.record import Source, Suite, tally
from wheel_check.rules import test as rules
from wheel_check.run import Run
from wheel_check.stages.installed import installed
from wheel_check.supervisor.launcher import Launcher
from wheel_check.supervisor.ledger import Entry, Ledger
from wheel_check.supervisor.requirements import test_requirements
from wheel_check.supervisor.scheduler import Scheduler
from wheel_check.supervisor.state import State
from wheel_check.supervisor.tree import swap_in_wheel
from wheel_check.text import count, matches, some


def execute(run: Run) -> Iterator[Finding]:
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
    for artifact in record.wheels:
        wheel = run.wheel(artifact)
        with installed(run, "test", wheel, test_requirements(settings, run.project, wheel.metadata)) as environment:
            yield from about(artifact.name, _test(run, wheel, environment, overrides))
    if run.options.pytest_args:
        run.stage.gaps.append("tests narrowed by --pytest-args")
    run.stage.summary = tally(record.tests) or "no tests"


def _hash_seed(run: Run) -> str:
    """It differs from build to build, yet is the same for all shards and all processes of one."""
    stated = run.replay.hash_seed if run.replay else os.environ.get("PYTHONHASHSEED", "")
    return stated if stated.isdecimal() else str(int(run.record.wheels[0].sha256[:8], 16))


def _test(run: Run, wheel: Wheel, environment: Environment, overrides: list[Override]) -> Iterator[Finding]:
    settings, options = run.config.test, run.options
    is_full = not (options.pytest_args or options.no_gpu)
    suite = Suite(
        wheel=wheel.path.name if len(run.record.wheels) > 1 else "",
        needs_gpu=is_full and bool(run.gpu_to_use(wheel)),
        min_passed=settings.min_passed if is_full else 0,
        require_run=list(settings.require_run) if is_full else [],
        allow=[allow for allow in run.config.allow if allow.rule.startswith("test-")],
    )
    state = State(settings, options.shard, Ledger(overrides), suite, run.progress.at)
    try:
        _supervise(run, wheel, environment, state)
    finally:  # an interrupted run still shows how far it got
        results = state.ledger.results
        for result in results:
            result.wheel = suite.wheel
        run.record.tests += results
        run.record.suites.append(suite)
    yield from state.findings
    yield from rules.check_outcomes(results)
    is_whole = not options.shard or options.shard[1] == 1
    if is_whole:
        yield from rules.check_whole(results, suite)
    yield from _origins(state, environment, was_used=any(result.was_executed for result in results))
    yield from _variables(state.ledger.entries, settings.protect_env)
    for override in overrides:
        if covered := [entry for entry in state.ledger.entries if override in entry.overrides]:
            yield rules.OVERRIDE.at(override.match, f"it covers {count(len(covered), 'test')}: {override.reason}")
        elif is_whole and not options.pytest_args:
            yield rules.OVERRIDE_UNUSED.at(override.match, f"the override {override.match} matches no test")


def _supervise(run: Run, wheel: Wheel, environment: Environment, state: State) -> None:
    settings, site = run.config.test, environment.site_packages
    scratch = Path(mkdtemp(dir=run.scratch))
    source = snapshot.take(
        run.project.path, scratch / "tree", include=run.config.build.include, avoid=[run.folder.path, run.scratch]
    )
    _note_source(run, source.source)
    for path in settings.paths:
        if not (source.project / path.partition("::")[0]).exists():
            raise UsageError(f"test.paths: there is no {path} in the project, or git ignores it")
    swap_in_wheel(source.project, wheel, site)
    stated = split_words(settings.args, "test.args") if isinstance(settings.args, str) else settings.args
    arguments = [*settings.paths, *stated, *run.options.pytest_args]
    if environment.version_of("pytest-xdist"):
        arguments += ["-n0", "--dist=no"]  # its workers would be out of our sight; `jobs` does that job
    variables = environment.variables() | {"PYTHONHASHSEED": run.record.hash_seed, "PWD": str(source.project)}
    own_gpus: list[dict[str, str]] = []
    if vendor := run.gpu_to_use(wheel):
        (site / "wheel-check-witness.pth").write_text(f"import {GUEST_PACKAGE}.witness\n")
        own_gpus = share_out(vendor, len(run.record.gpus), run.config.min_gpus) if settings.jobs > 1 else []
    launchers = [
        Launcher(
            environment, source.project, arguments, variables | (own_gpus[job % len(own_gpus)] if own_gpus else {})
        )
        for job in range(settings.jobs)
    ]
    logs = [run.log(f"test-{job + 1}" if settings.jobs > 1 else "test") for job in range(settings.jobs)]
    roots = [root.replace("/", ".") for root in import_roots(wheel) if root not in ("test", "tests", "conftest")]
    run.progress.doing("running pytest")
    Scheduler(state, {"site": str(site), "roots": roots, "gpu": bool(vendor)}, logs, scratch).run(launchers)
    state.suite.used_gpu |= (environment.path / "used-gpu").exists()


def _note_source(run: Run, source: Source) -> None:
    """Tests that are not the built commit's cannot vouch for a release."""
    built = run.record.source
    if run.record.stage("build").status == "passed" and (source.commit, source.dirty) != (built.commit, built.dirty):
        difference = f"changed files ({some(source.dirty, 3)})" if source.commit == built.commit else "another commit"
        run.stage.gaps.append(f"the tests came from {difference}")


def _origins(state: State, environment: Environment, *, was_used: bool) -> Iterator[Finding]:
    site = environment.site_packages.resolve()
    for module, file in sorted(state.origins):
        if not Path(file).is_relative_to(site):
            yield rules.SOURCE_IMPORTED.at(module, f"{module} was loaded from {file}, not from the wheel")
    if was_used and not state.origins and not state.deaths:
        yield rules.WHEEL_UNUSED.at("pytest", "no module of the wheel was imported")


def _variables(entries: list[Entry], protected: tuple[str, ...]) -> Iterator[Finding]:
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        for name in set(entry.variables) if entry.result.was_executed else ():
            by_name.setdefault(name, []).append(entry)
    for name, affected in sorted(by_name.items()):
        uncovered = [entry.result.id for entry in affected if not entry.overrides]
        if uncovered and any(matches(pattern, name) for pattern in protected):
            yield rules.PROTECTED.at(
                name, f"{name} was changed for {count(len(uncovered), 'test')}: {some(uncovered, 3)}"
            )
    if by_name:
        changes = (f"{name} ({count(len(affected), 'test')})" for name, affected in sorted(by_name.items()))
        yield rules.VARIABLES.at("pytest", f"changed while tests ran: {some(changes, 40)}")
