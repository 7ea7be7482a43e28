"""Shards, and merging their results."""

import shutil
from random import Random

import pytest
from hypothesis import given, strategies
from support import check, command
from support.suites import junit, suite

from wheel_check.run.options import Shard
from wheel_check.stages.test import shards as dealing
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.units import Durations

pytestmark = pytest.mark.usefixtures("offline")


SHARDED = {
    "test_a.py": "@pytest.mark.parametrize('n', {'x', 'y', 'z'})\ndef test_a(n): pass",
    "test_b.py": "def test_b(): pass\ndef test_three_gpus(): pytest.skip('needs 3 GPUs')",
    "test_c.py": "pytest.importorskip('absent')",
}


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_shards_cover_every_test_once_and_merge(isolation):
    config = f'isolation = "{isolation}"\nmin-passed = 4'
    shards = [suite(SHARDED, config, "--shard", f"{n}/2", "--out", f"run{n}") for n in (1, 2)]
    assert [(shard.status, shard.report["verdict"]) for shard in shards] == [(0, "incomplete")] * 2
    assert not {name for name in shards[0].tests if ".py" not in name} & shards[1].tests.keys()
    merged = check("report", "run1", "run2", "--out", "merged")
    assert merged.status == 0
    assert len(merged.tests) == 6
    assert len(junit("merged")) == 6
    assert "test_b.py::test_three_gpus" in merged.says("test-never-executed")
    shutil.copytree("run1", "again")
    missing = command("report", "run1", "again")
    assert missing.status == 1
    assert "2/2" in missing.text


def test_merging_judges_the_whole_and_refuses_strangers():
    for n in (1, 2):
        assert suite(SHARDED, "min-passed = 5", "--shard", f"{n}/2", "--out", f"run{n}").status == 0
    assert check("report", "run1", "run2").errors == {"test-min-passed"}
    suite(SHARDED, "min-passed = 5", "--shard", "2/2", "--out", "other", package={"demo/__init__.py": "# other"})
    assert "different wheels" in command("report", "run1", "other").text
    suite(SHARDED | {"test_0.py": "def test_0(): pass"}, "min-passed = 5", "--shard", "2/2", "--out", "run2")
    assert "collected different tests" in command("report", "run1", "run2").text


def test_a_test_that_one_variant_executes_is_not_listed():
    tests = "def test_a(): pass\n@pytest.mark.skipif('GPU' not in os.environ, reason='no GPU')\ndef test_b(): pass"
    variants = "[variants.cpu]\n[variants.big]"
    suite(tests, variants, "--out", "cpu")
    suite(tests, variants, "--out", "big", "--variant", "big", env={"GPU": "1"})
    assert "test-never-executed" in check("report", "cpu").rules("warning")
    assert "test-never-executed" not in check("report", "cpu", "big").rules("warning")


def test_a_deselected_test_counts_as_never_executed():
    suite("def test_a(): pass\ndef test_three_gpus(): pass", 'args = ["-k", "not three"]', "--out", "run")
    assert "test_three_gpus" in check("report", "run").says("test-never-executed")


@given(strategies.lists(strategies.integers(1, 9), max_size=6), strategies.integers(2, 4), strategies.randoms())
def test_shards_agree_whatever_order_each_collects_in(sizes, total, random):
    cases = [
        Case(f"f{n}[{key}]", "t.py", f"f{n}", str(key), n % 2 == 0)
        for n, size in enumerate(sizes)
        for key in range(size)
    ]
    durations = Durations({case.id: random.randint(0, 99) for case in cases if random.random() < 0.7})
    dealt = []
    for number in range(1, total + 1):
        collected = random.sample(cases, len(cases))
        split = dealing.stable_functions(collected, cases)
        own = dealing.cases_of_shard(collected, split, Shard(number, total), durations)
        dealt += own
        assert all(
            other in own for case in own if not case.is_scalar for other in cases if other.function == case.function
        )
    assert sorted(case.id for case in dealt) == sorted(case.id for case in cases)


def test_only_a_function_with_the_same_values_in_two_processes_is_split():
    def collect(random_value):
        values = {"fixed": ["1", "2"], "random": ["1", random_value]}
        return [Case(f"{name}[{key}]", "t.py", name, key) for name, keys in values.items() for key in keys]

    assert dealing.stable_functions(collect("7"), collect("8")) == {"fixed"}


def slowest_over_ideal(seconds, total):
    cases = [Case(f"t.py::f{n}", "t.py", f"t.py::f{n}") for n in range(len(seconds))]
    times = {case.id: value for case, value in zip(cases, seconds, strict=True)}
    parts = [dealing.cases_of_shard(cases, set(), Shard(n + 1, total), Durations(times)) for n in range(total)]
    return max(sum(times[case.id] for case in part) for part in parts) / max(sum(seconds) / total, *seconds)


@pytest.mark.parametrize("total", [2, 4, 8])
def test_the_slowest_shard_is_within_a_tenth_of_the_ideal(total):
    for seed in range(10):
        random = Random(seed)
        assert slowest_over_ideal([random.lognormvariate(0, 2) for _ in range(200)], total) < 1.1


def test_a_few_slow_tests_are_exchanged_until_they_fit():
    assert slowest_over_ideal([3, 3, 2, 2, 2], 2) == 1


def test_shards_with_other_durations_have_another_digest():
    cases = [Case("t.py::f", "t.py", "t.py::f")]
    assert len({dealing.digest_of_cases(cases, set(), Durations({"t.py::f": time})) for time in (1, 2)}) == 2


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_shards_are_balanced_by_an_earlier_run(isolation):
    files = {f"test_{name}.py": f"def test_{name}(): time.sleep({0.3 if name == 'b' else 0})" for name in "abcd"}
    config = f'isolation = "{isolation}"'
    suite(files, config, "--out", "earlier")
    env = {"WHEEL_CHECK_DURATIONS": "earlier"}
    shards = [suite(files, config, "--shard", f"{n}/2", "--out", f"run{n}", env=env) for n in (1, 2)]
    assert [len(shard.tests) for shard in shards] == [1, 3]
    assert check("report", "run1", "run2").status == 0
