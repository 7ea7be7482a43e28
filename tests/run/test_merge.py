"""Merging records, and the reports of several cells. No process runs here."""

import re
from xml.etree import ElementTree

import pytest

from wheel_check.config.schema import Allow
from wheel_check.host.facts import Source
from wheel_check.reports import github, html, junit
from wheel_check.run import merge
from wheel_check.run import record as records
from wheel_check.run.options import Shard
from wheel_check.run.record import STAGES, Artifact, Record, Stage, Suite
from wheel_check.stages.test.rules import FAILED
from wheel_check.util.errors import Error


def job(tests, *, cell="", shard=None, sha256="a", suite=None, commit="c", **fields):
    record = Record(
        variant="cpu",
        cell=cell,
        source=Source(commit),
        wheels=[Artifact("dist/demo-1-py3-none-any.whl", sha256)],
        stages=[Stage(name, "passed") for name in STAGES],
        tests=[records.TestResult(f"t.py::{name}", outcome) for name, outcome in tests.items()],
        suites=[suite or Suite()],
        shard=shard and Shard(*shard),
        **fields,
    )
    for test in record.tests:
        if test.outcome == "failed":
            record.add_finding("test", FAILED.at(test.id, "it failed"), ())
            record.stage("test").status = "failed"
    return record


def rules(record):
    return sorted(finding.rule for finding in record.findings)


def test_one_shard_is_incomplete_and_all_are_a_pass():
    shards = [job({"a": "passed"}, shard=(1, 2)), job({"b": "passed"}, shard=(2, 2))]
    assert shards[0].compute_verdict() == "incomplete"
    merged = merge.merge_all([*shards, shards[0]])
    assert merged.verdict == "passed"
    assert merged.stage("test").summary == "2 passed"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (job({"b": "passed"}, shard=(1, 2)), "missing: 2/2"),
        (job({"b": "passed"}, shard=(2, 3)), "split in different ways"),
        (job({"a": "passed"}, shard=(2, 2)), "collected different tests"),
        (job({"b": "passed"}, shard=(2, 2), suite=Suite(collection="other")), "collected different tests"),
        (job({"b": "passed"}, shard=(2, 2), sha256="b"), "different wheels"),
        (job({"b": "passed"}, shard=(2, 2), commit="d"), "different commits"),
        (job({"b": "passed"}, shard=(2, 2), config="other"), "different configurations"),
    ],
)
def test_shards_that_do_not_belong_together(second, message):
    with pytest.raises(Error, match=message):
        merge.merge_all([job({"a": "passed"}, shard=(1, 2)), second])


@pytest.mark.parametrize(("allow", "verdict"), [([], "failed"), ([Allow("test-min-passed", "known")], "passed")])
def test_the_rules_for_a_whole_suite_apply_to_all_shards_together(allow, verdict):
    suite = Suite(min_passed=2, needs_gpu=True, allow=allow)
    with_gpu = Suite(min_passed=2, needs_gpu=True, used_gpu=True, allow=allow)
    shards = [job({"a": "skipped"}, shard=(1, 2), suite=suite), job({"b": "passed"}, shard=(2, 2), suite=with_gpu)]
    merged = merge.merge_all(shards)
    assert rules(merged) == ["test-min-passed", "test-never-executed"]
    assert merged.verdict == verdict


def test_a_failure_is_not_hidden_by_a_second_try():
    merged = merge.merge_all([job({"a": "failed"}), job({"a": "passed"})])
    assert [test.outcome for test in merged.tests] == ["failed"]
    assert merged.verdict == "failed"


def test_a_stage_counts_only_if_it_ran_for_every_cell():
    partial = job({"a": "passed"}, cell="b")
    partial.clear(["smoke"])
    assert merge.merge_all([job({"a": "passed"}, cell="a"), partial]).verdict == "incomplete"


def test_a_report_of_several_cells_names_every_python_and_torch():
    merged = merge.merge_all([job({}, cell="a", python="3.11.7", torch="2.12.0"), job({}, cell="b", python="3.12.1")])
    assert (merged.python, merged.torch) == ("3.11.7, 3.12.1", "2.12.0")


def test_a_missing_shard_fails_its_cell():
    merged = merge.merge_all([job({"a": "passed"}, cell="a", shard=(1, 2))], ["a"], allow_missing_shards=True)
    assert rules(merged) == ["run-cell-missing"]
    assert merged.verdict == "failed"


def test_every_report_shows_every_cell():
    jobs = [job({"a": "failed", "b": "passed"}, cell="cell-2"), job({"a": "passed", "b": "passed"}, cell="cell-1")]
    merged = merge.merge_all(jobs, ["cell-1", "cell-2", "cell-3"])
    assert [(cell.name, cell.verdict) for cell in merged.cells] == [
        ("cell-1", "passed"),
        ("cell-2", "failed"),
        ("cell-3", "missing"),
    ]
    for page in (html.render(merged), github.markdown(merged)):
        assert "cell-1" in page
        assert "a in cell-2" in re.sub("</?code[^>]*>", "", page)
        assert "3 passed, 1 failed" in page
    cases = ElementTree.fromstring(junit.render(merged))
    assert len(cases.findall(".//testcase")) == 5
    assert [case.get("classname") for case in cases.findall(".//testcase[failure]")] == [
        "cell-2.t",
        "cell-3.wheel-check",
    ]
