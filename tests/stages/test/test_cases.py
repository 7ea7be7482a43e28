"""Each case runs exactly once, whatever order its parameters have in each process."""

from pathlib import Path

import pytest
from support import check
from support.suites import suite

pytestmark = pytest.mark.usefixtures("offline")


def test_parameters_that_differ_between_processes_survive_a_crash():
    tests = "def test_a(): os.abort()\n@pytest.mark.parametrize('n', [os.urandom(4).hex() for _ in range(3)])\ndef test_b(n): pass"
    assert list(suite(tests).tests.values()) == ["crashed", "passed", "passed", "passed"]


def shuffled(tmp_path, values, body="pass", size=6):
    """Return a test whose cases have another order in each process. Each case notes its number when it runs."""
    return f"""
        import random
        class Case:
            def __init__(self, n): self.n = n
        class Opaque:
            def __init__(self, n): NUMBERS[self] = n
            n = property(lambda self: NUMBERS[self])
        NUMBERS = {{}}
        @pytest.mark.parametrize("case", random.SystemRandom().sample([{values}(n) for n in range({size})], {size}))
        def test_case(case):
            with open("{tmp_path}/ran", "a") as file: print(case.n, file=file)
            ran = open("{tmp_path}/ran").read().split()
            {body}
    """


def ran():
    return [int(number) for number in Path("ran").read_text().split()]


@pytest.mark.parametrize(
    ("values", "config", "notes"),
    [("Case", 'isolation = "test"', set()), ("Opaque", 'isolation = "test"\njobs = 2', {"test-cases-together"})],
)
def test_each_case_runs_once_in_other_processes(tmp_path, values, config, notes):
    result = suite(shuffled(tmp_path, values), config)
    assert result.status == 0
    assert sorted(ran()) == list(range(6))
    assert list(result.tests.values()) == ["passed"] * 6
    assert result.rules("note") == notes


def test_each_case_runs_in_one_shard(tmp_path):
    for number in (1, 2):
        suite(
            shuffled(tmp_path, "Case", size=40) + "\n        def test_other(): pass",
            "",
            "--shard",
            f"{number}/2",
            "--out",
            f"run{number}",
        )
    assert sorted(ran()) == list(range(40))
    assert list(check("report", "run1", "run2").tests.values()) == ["passed"] * 41


def test_a_crashed_case_is_retried_and_the_others_run_once(tmp_path):
    tests = shuffled(tmp_path, "Case", "if len(ran) == 3: os.abort()", size=20)
    result = suite(tests, '[[test.override]]\nmatch = "*"\nreason = "x"\nretries = 1')
    assert result.status == 0
    assert sorted(ran()) == sorted([*range(20), ran()[2]])


@pytest.mark.parametrize(
    ("body", "errors"),
    [("assert case.n != 2", {"test-failed"}), ("assert len(ran) != 3", set()), ("if len(ran) == 3: os.abort()", set())],
)
def test_a_case_that_cannot_be_found_again_is_retried_with_its_whole_function(tmp_path, body, errors):
    result = suite(shuffled(tmp_path, "Opaque", body), '[[test.override]]\nmatch = "*"\nreason = "x"\nretries = 1')
    assert sorted(ran()[-6:]) == list(range(6))
    assert len(ran()) == (9 if "abort" in body else 12)
    assert result.errors == errors


def test_generated_tests_with_numbered_names_are_cases_too(tmp_path):
    tests = f"""
        import random
        def make(n): return lambda: print(n, file=open("{tmp_path}/ran", "a"), flush=True)
        for index, n in enumerate(random.SystemRandom().sample(range(20), 20)): globals()[f"test_case_{{index}}"] = make(n)
    """
    assert suite(tests, "jobs = 2").status == 0
    assert sorted(ran()) == list(range(20))


def test_a_case_with_a_stated_id_is_retried_although_its_value_is_random(tmp_path):
    tests = f"""
        @pytest.mark.parametrize("data", [pytest.param(bytearray(os.urandom(8)), id=name) for name in ("small", "large")])
        def test_case(data, request):
            if "large" in request.node.name and not os.path.exists("{tmp_path}/tried"): os.mkdir("{tmp_path}/tried"); assert 0
    """
    result = suite(tests, '[[test.override]]\nmatch = "*"\nreason = "x"\nretries = 1')
    assert result.tests == {"test_case[small]": "passed", "test_case[large]": "flaky"}
