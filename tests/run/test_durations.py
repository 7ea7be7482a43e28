"""Which earlier run gives a new record its durations."""

from pathlib import Path
from types import SimpleNamespace

from wheel_check.run import record as records
from wheel_check.run.durations import durations_for
from wheel_check.run.folder import Folder
from wheel_check.run.options import Shard


def options_with(shard=None):
    return SimpleNamespace(shard=shard, baseline=None)


def record_with(seconds, **fields):
    tests = [records.TestResult(name, "passed", value) for name, value in seconds.items()]
    return records.Record(variant="cpu", tests=tests, **fields)


def test_the_folders_last_run_counts_unless_shards_could_disagree():
    options, old = options_with(), {"a": 9, "gone": 1}
    assert durations_for("cpu", options, record_with({"a": 2}, durations=old)) == {"a": 2}
    assert durations_for("cpu", options, record_with({}, durations=old)) == old
    assert durations_for("cpu", options, record_with({"a": 2}, durations=old, shard=Shard(1, 2))) == old
    assert durations_for("cpu", options_with(shard=Shard(1, 2)), record_with({"a": 2})) == {}


def test_a_merged_report_gives_each_cell_its_own_and_may_be_missing(monkeypatch):
    monkeypatch.setenv("WHEEL_CHECK_DURATIONS", "merged")
    assert durations_for("cpu", options_with(), None) == {}
    tests = [records.TestResult("a", "passed", value, cell=cell) for cell, value in (("cpu", 1), ("cuda", 5))]
    Path("merged").mkdir()
    Folder(Path("merged").resolve()).save(records.Record(variant="cpu+cuda", tests=tests))
    assert [durations_for(cell, options_with(), None) for cell in ("cpu", "new")] == [{"a": 1}, {"a": 5}]
