"""Puts the records of several jobs together."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence

from wheel_check.config import waive
from wheel_check.errors import Error
from wheel_check.findings import Finding, has_errors
from wheel_check.formats.policy import parse_platform
from wheel_check.record import STAGES, Record, Stage, TestResult, tally
from wheel_check.rules import test as rules
from wheel_check.text import count, some

_SAME_RUN = "Merge only the folders of one pipeline run."


def groups(records: Sequence[Record]) -> list[list[int]]:
    """The positions of the records that are about the same build: one variant, for the same Pythons."""
    if len({record.source.commit for record in records if record.source.commit}) > 1:
        raise Error(f"these results are of different commits: {some(r.source.commit[:7] for r in records)}", _SAME_RUN)
    found: dict[tuple[str, ...], list[int]] = {}
    for position, record in enumerate(records):
        tags = (_audience(wheel.name) for wheel in record.wheels)
        found.setdefault((record.variant, *sorted(tags)), []).append(position)
    return list(found.values())


def _audience(wheel: str) -> str:
    """Its tags without the C library's version, which a rebuild may change."""
    *_, python, abi, platforms = ["", "", *wheel.removesuffix(".whl").split("-")]
    platform = parse_platform(platforms.partition(".")[0])
    return f"{python} {abi} {(platform.family, platform.cpu) if platform else platforms}"


def builds(records: Sequence[Record]) -> list[Record]:
    return [one_build([records[position] for position in group]) for group in groups(records)]


def one_build(records: Sequence[Record]) -> Record:
    """Shards and partial jobs of one build, as the record of a single run."""
    first = records[0]
    for record in records:
        if {(f.name, f.sha256) for f in record.files} != {(f.name, f.sha256) for f in first.files}:
            names = (f"{file.name} ({file.sha256[:12]})" for each in (first, record) for file in each.wheels)
            raise Error(f"these results are for different wheels: {some(names)}", _SAME_RUN)
        if (record.config, record.channel) != (first.config, first.channel):
            raise Error(f"the results for {first.variant} were made under different configurations", _SAME_RUN)
    merged = _combine(records)
    tested = [record for record in records if record.stage("test").status != "not-run"]
    shards = [record for record in tested if record.shard and record.shard[1] > 1]
    for pythons in sorted(set(map(_pythons, shards))):  # one wheel may be tested on several
        alike = [record for record in shards if _pythons(record) == pythons]
        _check_shards(alike)
        merged.findings += _judge_shards(alike)
        if has_errors(finding for finding in merged.findings if finding.stage == "test"):
            merged.stage("test").status = "failed"
    merged.verdict = merged.judge()
    return merged


def _pythons(record: Record) -> tuple[str, ...]:
    return tuple(suite.python for suite in record.suites)


def all_builds(builds: Sequence[Record]) -> Record:
    """A view over several builds. A stage counts only if it ran for each of them."""
    merged = builds[0] if len(builds) == 1 else _combine(builds)
    if len(builds) > 1:
        merged.variant, merged.config = "+".join(dict.fromkeys(build.variant for build in builds)), ""
        for stage in merged.stages:
            if stage.status == "passed" and any(build.stage(stage.name).status == "not-run" for build in builds):
                stage.status = "not-run"
    merged.findings += _never_executed(merged)
    merged.verdict = merged.judge()
    return merged


def _combine(records: Sequence[Record]) -> Record:
    merged = copy.deepcopy(records[0])
    merged.shard = None
    merged.stages = [_combine_stage([record.stage(name) for record in records]) for name in STAGES]
    for part in ("wheels", "sdists", "findings", "gpus", "suites", "uploaded"):
        setattr(merged, part, list({repr(each): each for record in records for each in getattr(record, part)}.values()))
    merged.wheels = list({wheel.sha256: wheel for wheel in merged.wheels}.values())
    merged.findings = [finding for finding in merged.findings if finding.rule != rules.NEVER_EXECUTED.id]
    for record in records:
        merged.environments |= record.environments
        merged.hash_seed = merged.hash_seed or record.hash_seed
        merged.source.dirty = sorted({*merged.source.dirty, *record.source.dirty})
    # A test that several jobs know is shown with the outcome that matters most.
    tests: dict[tuple[str, str], TestResult] = {}
    for test in (test for record in records for test in record.tests):
        tests[test.wheel, test.id] = max(tests.get((test.wheel, test.id), test), test, key=_weight)
    merged.tests = list(tests.values())
    if merged.tests:
        merged.stage("test").summary = tally(merged.tests)
    return merged


def _weight(test: TestResult) -> int:
    return {"not-run": 0, "skipped": 1, "xfailed": 2, "passed": 3, "flaky": 4}.get(test.outcome, 5)


def _combine_stage(stages: list[Stage]) -> Stage:
    worst = copy.deepcopy(
        max(stages, key=lambda stage: (("not-run", "passed", "failed").index(stage.status), stage.seconds))
    )
    worst.gaps = list(dict.fromkeys(gap for stage in stages for gap in stage.gaps))
    return worst


def _check_shards(shards: Sequence[Record]) -> None:
    numbers = [record.shard for record in shards if record.shard]
    total = numbers[0][1]
    if any(of != total for _, of in numbers):
        raise Error(f"the shards were split in different ways: {some(f'{i}/{n}' for i, n in numbers)}", _SAME_RUN)
    present = {index for index, _ in numbers}
    if len(present) < total:
        absent = (f"{index}/{total}" for index in range(1, total + 1) if index not in present)
        raise Error(f"a shard of {shards[0].variant} is missing: {some(absent)}", "Run it, or fetch its folder.")
    once_each = {record.shard: record for record in shards}.values()
    seen = Counter(key for record in once_each for key in {(t.wheel, t.id) for t in record.tests if "::" in t.id})
    collections = {tuple(suite.collection for suite in record.suites) for record in shards}
    has_failed = any(record.stage("test").status == "failed" for record in shards)  # which may cut a collection short
    if not has_failed and (len(collections) > 1 or any(times > 1 for times in seen.values())):
        hint = "Shards need alike runners, and parameters in a fixed order."
        raise Error(f"the shards of {shards[0].variant} collected different tests, so some may never have run", hint)


def _judge_shards(shards: Sequence[Record]) -> Iterator[Finding]:
    once_each = {record.shard: record for record in shards}.values()
    for suite in map(copy.copy, shards[0].suites):
        suite.used_gpu = any(s.used_gpu for record in shards for s in record.suites if s.wheel == suite.wheel)
        tests = [test for record in once_each for test in record.tests if test.wheel == suite.wheel]
        for finding in rules.check_whole(tests, suite):
            finding.stage, finding.wheel = "test", suite.wheel
            waive(suite.allow, finding)
            yield finding


def _never_executed(record: Record) -> Iterator[Finding]:
    deselected = [TestResult(name, "not-run", message="deselected") for s in record.suites for name in s.deselected]
    tests = deselected + record.tests
    executed = {test.id for test in tests if test.was_executed}
    executed |= {name.partition("::")[0] for name in executed}  # one job may skip a whole file that another runs
    if idle := {test.id: test.message or test.outcome for test in tests if test.id not in executed}:
        detail = "\n".join(f"{name}: {reason}" for name, reason in idle.items())
        finding = rules.NEVER_EXECUTED.at(
            next(iter(idle)), f"no job executed {count(len(idle), 'test')}: {some(idle)}", detail=detail
        )
        finding.stage = "test"
        yield finding
