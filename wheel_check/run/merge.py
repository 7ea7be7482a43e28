"""Merges the records of several jobs: first the jobs of each build, such as its shards, and then the builds."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from wheel_check.formats.policy import parse_platform
from wheel_check.run import coverage, rules, suite_rules
from wheel_check.run.findings import with_wheel
from wheel_check.run.options import Shard
from wheel_check.run.record import STAGES, CellResult, Record, Stage, TestResult, count_outcomes
from wheel_check.util.errors import Error
from wheel_check.util.text import count, join_truncated

Item = TypeVar("Item")
_SAME_RUN = "Merge only the folders of one pipeline run."
# Where jobs disagree about a test or a stage, the later value in these lists is shown.
_OUTCOME_ORDER = ("not-run", "skipped", "xfailed", "passed", "flaky")  # every failure comes after these
_STATUS_ORDER = ("not-run", "passed", "failed")


def merge_all(records: Sequence[Record], expected: Sequence[str] = (), *, allow_missing_shards: bool = False) -> Record:
    """Return one record for all jobs. Each of the `expected` cells that is not among them is an error."""
    builds = [
        merge_build([records[index] for index in group], allow_missing_shards=allow_missing_shards)
        for group in group_by_build(records)
    ]
    missing = [name for name in expected if all(build.cell_name != name for build in builds)]
    merged = combine_builds(builds) if len(builds) > 1 or missing else builds[0]
    for name in missing:
        merged.cells.append(CellResult(name, "missing"))
        merged.add_finding("build", rules.CELL_MISSING.at(name, f"there is no run folder for {name}"), waivers=())
    order = {name: index for index, name in enumerate(expected)}
    merged.cells.sort(key=lambda cell: order.get(cell.name, len(order)))
    for finding in suite_rules.check_never_executed(merged.tests, merged.suites):
        merged.add_finding("test", finding, waivers=())
    merged.verdict = merged.compute_verdict()
    return merged


def combine_builds(builds: Sequence[Record]) -> Record:
    """Return one record with a row for each build, in which every finding and test names its cell.

    A stage counts as passed only if it ran for every build.
    """
    labels = _labels(builds)
    merged = _combine([_with_cell(build, label) for build, label in zip(builds, labels, strict=True)])
    merged.variant = "+".join(dict.fromkeys(build.variant for build in builds))
    merged.python = _listed(build.python for build in builds)
    merged.torch = _listed(build.torch for build in builds)
    merged.config, merged.cell, merged.axes = "", "", {}
    merged.shard = next((build.shard for build in builds if build.shard), None)
    merged.cells = [_row(build, label) for build, label in zip(builds, labels, strict=True)]
    for stage in merged.stages:
        if stage.status == "passed" and any(build.stage(stage.name).status == "not-run" for build in builds):
            stage.status = "not-run"
    merged.verdict = merged.compute_verdict()
    return merged


def group_by_build(records: Sequence[Record]) -> list[list[int]]:
    """Return the indexes of the records for each build. A build is one cell's wheels for the same Pythons."""
    commits = [record.source.commit for record in records]
    if len(set(commits) - {""}) > 1:
        listed = join_truncated(commit[:7] for commit in commits)
        raise Error(f"these results are of different commits: {listed}", _SAME_RUN)
    groups: dict[tuple[str, ...], list[int]] = {}
    for index, record in enumerate(records):
        tags = sorted(_tags_without_libc_version(wheel.name) for wheel in record.wheels)
        groups.setdefault((record.cell_name, *tags), []).append(index)
    return list(groups.values())


def merge_build(records: Sequence[Record], *, allow_missing_shards: bool = False) -> Record:
    """Return the record that one run would have given in place of these shards and partial jobs of one build.

    A missing shard raises an error, or with `allow_missing_shards` makes the record a failed one.
    """
    _check_same_build(records)
    merged = _combine(records)
    shards_by_pythons: dict[tuple[str, ...], list[tuple[Shard, Record]]] = {}  # one wheel may be tested on several
    for record in records:
        if record.shard and record.stage("test").status != "not-run":
            pythons = tuple(suite.python for suite in record.suites)
            shards_by_pythons.setdefault(pythons, []).append((record.shard, record))
    for _, shards in sorted(shards_by_pythons.items()):
        if missing := _missing_shards([shard for shard, _ in shards]):
            message = f"a shard of {merged.cell_name} is missing: {join_truncated(missing)}"
            if not allow_missing_shards:
                raise Error(message, "Run it, or fetch its folder.")
            merged.add_finding("test", rules.CELL_MISSING.at(merged.cell_name, message), waivers=())
        else:
            _check_same_collection(shards)
            _judge_shards(shards, merged)
    if merged.has_errors_in("test"):
        merged.stage("test").status = "failed"
    merged.verdict = merged.compute_verdict()
    return merged


def _labels(builds: Sequence[Record]) -> list[str]:
    """Return a different name for each build. With no matrix, one variant may have been built for several Pythons."""
    times = Counter(build.cell_name for build in builds)
    labels: list[str] = []
    for build in builds:
        label = build.cell_name
        if times[label] > 1 and build.python:
            label += f"-{build.python.rpartition('.')[0]}"
        labels.append(f"{label}-{len(labels) + 1}" if label in labels else label)
    return labels


def _listed(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, values)))


def _with_cell(build: Record, label: str) -> Record:
    findings = [replace(finding, cell=label) for finding in build.findings]
    return replace(build, findings=findings, tests=[replace(test, cell=label) for test in build.tests])


def _row(build: Record, label: str) -> CellResult:
    errors = [finding for finding in build.findings if finding.severity == "error"]
    parts = [count_outcomes(build.tests)]
    if errors:
        parts.append(f"{count(len(errors), 'error')}, first {errors[0].rule}")
    statuses = {stage.name: stage.status for stage in build.stages}
    return CellResult(label, build.compute_verdict(), statuses, "; ".join(filter(None, parts)))


def _tags_without_libc_version(wheel: str) -> str:
    """Return the tags of a wheel's file name, without the version of the C library, which a rebuild may change."""
    *_, python, abi, platforms = ["", "", *wheel.removesuffix(".whl").split("-")]
    if platform := parse_platform(platforms.partition(".")[0]):
        platforms = f"{platform.family}_{platform.cpu}"
    return f"{python}-{abi}-{platforms}"


def _check_same_build(records: Sequence[Record]) -> None:
    first = records[0]
    for record in records:
        if {(file.name, file.sha256) for file in record.files} != {(file.name, file.sha256) for file in first.files}:
            names = (f"{file.name} ({file.sha256[:12]})" for file in first.wheels + record.wheels)
            raise Error(f"these results are for different wheels: {join_truncated(names)}", _SAME_RUN)
        if (record.config, record.channel) != (first.config, first.channel):
            raise Error(f"the results for {first.cell_name} were made under different configurations", _SAME_RUN)


def _combine(records: Sequence[Record]) -> Record:
    merged = copy.deepcopy(replace(records[0], tests=[], findings=[]))
    merged.shard = None
    merged.stages = [_combine_stages([record.stage(name) for record in records]) for name in STAGES]
    merged.wheels = list({wheel.sha256: wheel for record in records for wheel in record.wheels}.values())
    merged.sdists = _unique(record.sdists for record in records)
    merged.gpus = _unique(record.gpus for record in records)
    merged.suites = _unique(record.suites for record in records)
    merged.uploaded = _unique(record.uploaded for record in records)
    merged.would_upload = _unique(record.would_upload for record in records)
    merged.already_published = _unique(record.already_published for record in records)
    merged.unchanged_since = _unique(record.unchanged_since for record in records)
    merged.tags = _unique(record.tags for record in records)
    # Jobs that found the same differ in the run folder that they name.
    every = (finding for record in records for finding in record.findings)
    findings = {repr(replace(finding, repeat="", folder="")): finding for finding in every}.values()
    merged.findings = [finding for finding in findings if finding.rule != suite_rules.NEVER_EXECUTED.id]
    merged.source.dirty = sorted({name for record in records for name in record.source.dirty})
    for record in records:
        merged.environments |= record.environments
        merged.hash_seed = merged.hash_seed or record.hash_seed
    merged.tests = _combine_tests(test for record in records for test in record.tests)
    if merged.tests:
        merged.stage("test").summary = count_outcomes(merged.tests)
    return merged


def _unique(lists: Iterable[list[Item]]) -> list[Item]:
    return list({repr(item): item for items in lists for item in items}.values())


def _combine_tests(tests: Iterable[TestResult]) -> list[TestResult]:
    """Return each test once, with the outcome that matters most."""

    def rank(test: TestResult) -> int:
        return _OUTCOME_ORDER.index(test.outcome) if test.outcome in _OUTCOME_ORDER else len(_OUTCOME_ORDER)

    combined: dict[tuple[str, str, str], TestResult] = {}
    for test in tests:
        key = test.cell, test.wheel, test.id
        if key not in combined or rank(test) > rank(combined[key]):
            combined[key] = test
    return list(combined.values())


def _combine_stages(stages: list[Stage]) -> Stage:
    combined = copy.deepcopy(max(stages, key=lambda stage: (_STATUS_ORDER.index(stage.status), stage.seconds)))
    combined.gaps = _unique(stage.gaps for stage in stages)
    return combined


def _missing_shards(shards: list[Shard]) -> list[str]:
    total = shards[0].total
    if any(shard.total != total for shard in shards):
        raise Error(f"the shards were split in different ways: {join_truncated(map(str, shards))}", _SAME_RUN)
    present = {shard.number for shard in shards}
    return [str(Shard(number, total)) for number in range(1, total + 1) if number not in present]


def _check_same_collection(shards: list[tuple[Shard, Record]]) -> None:
    records = [record for _, record in shards]
    if any(record.stage("test").status == "failed" for record in records):
        return  # a failure may have cut a collection short, and the merged run fails anyway
    times_run: Counter[tuple[str, str]] = Counter()
    for record in dict(shards).values():  # a shard that was run twice counts once
        times_run.update({(test.wheel, test.id) for test in record.tests if "::" in test.id})
    collections = {tuple(suite.collection for suite in record.suites) for record in records}
    if len(collections) > 1 or any(times > 1 for times in times_run.values()):
        message = f"the shards of {records[0].cell_name} collected different tests, so some may never have run"
        raise Error(message, "Run all shards on the same kind of runner, and give parameters a fixed order.")


def _judge_shards(shards: list[tuple[Shard, Record]], merged: Record) -> None:
    """Apply the rules that need all of a wheel's tests, and add their findings to the merged record."""
    all_suites = [suite for _, record in shards for suite in record.suites]
    all_tests = [test for record in dict(shards).values() for test in record.tests]
    _, first = shards[0]
    if any(record.has_errors_in("test") and not record.tests for _, record in shards):
        return  # pytest did not start in that shard, and the merged run has its error
    for suite in map(copy.copy, first.suites):
        parts = [other for other in all_suites if other.wheel == suite.wheel]
        suite.used_gpu = any(part.used_gpu for part in parts)
        if measured := [part.coverage for part in parts if part.coverage]:
            suite.coverage = coverage.combine(measured)
        tests = [test for test in all_tests if test.wheel == suite.wheel]
        for finding in with_wheel(suite.wheel, suite_rules.check_whole_suite(tests, suite)):
            merged.add_finding("test", finding, suite.allow)
