"""Several jobs: how many there are, what each gets, and what stays together."""

import ast
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, strategies
from support import check, make_wheel, write
from support.suites import suite

from wheel_check.config import schema
from wheel_check.guest import capacity, ties
from wheel_check.host.facts import Gpu
from wheel_check.stages.test.events import Case
from wheel_check.stages.test.jobs import number_of_jobs, thread_variables
from wheel_check.stages.test.results import Results
from wheel_check.stages.test.shared_tests import SharedTests
from wheel_check.stages.test.units import Durations

pytestmark = pytest.mark.usefixtures("offline")
GIB = 1 << 30


def noting(tmp_path):
    """Return code with which tests note that they ran, and wait until two processes have run something."""
    return f"""
        def note(name):
            with open("{tmp_path}/ran", "a") as file: print(name, os.getpid(), file=file)
            while len(set(open("{tmp_path}/ran").read().split()[1::2])) < 2: time.sleep(0.02)
            time.sleep(0.02)
    """.rstrip(" ")


def ran():
    return [tuple(line.split()) for line in Path("ran").read_text().splitlines()]


def test_the_cases_of_one_function_are_spread_and_fixtures_are_set_up_once_in_each_process(tmp_path):
    tests = f"""{noting(tmp_path)}
        @pytest.fixture(scope="module")
        def model():
            yield
            note("teardown")
        @pytest.mark.parametrize("n", range(12))
        def test_case(n, model):
            note(n)
            assert int(os.environ["OMP_NUM_THREADS"]) == {max(1, capacity.cores() // 2)}
    """
    result = suite(tests, "jobs = 2\ntimeout = 60", env={"OMP_NUM_THREADS": ""})
    assert (list(result.tests.values()), result.report["findings"]) == (["passed"] * 12, [])
    assert sorted(name for name, _ in ran()) == sorted([*map(str, range(12)), "teardown", "teardown"])


def test_tests_that_may_depend_on_each_other_stay_together_and_in_order(tmp_path):
    def steps(group, decorator="", parameter="", indent=""):
        body = 'def test_{0}{1}({2}): note("{0}{1}")'
        lines = [line for n in range(3) for line in (decorator, body.format(group, n, parameter))]
        return "".join(f"{indent}{line}\n" for line in lines)

    head = textwrap.dedent(noting(tmp_path))
    files = {
        "test_a.py": head + "SEEN = []\ndef remember(): SEEN.append(1)\n" + steps("a"),
        "test_b.py": head + "@pytest.fixture(scope='module')\ndef store(): pass\n" + steps("b", parameter="store"),
        "test_c.py": head + "class TestC:\n def setup_class(cls): pass\n" + steps("c", parameter="self", indent=" "),
        "test_d.py": head + steps("d", "@pytest.mark.xdist_group('port')"),
        "test_e.py": head + steps("e", "@pytest.mark.xdist_group(name='port')"),
    }
    assert suite(files, "jobs = 3\ntimeout = 60").status == 0
    for group in ("a", "b", "c", "de"):
        own = [(name, process) for name, process in ran() if name[0] in group]
        assert [name for name, _ in own] == [f"{letter}{n}" for letter in group for n in range(3)]
        assert len({process for _, process in own}) == 1


def test_crashes_and_retries_lose_no_shared_test(tmp_path):
    tests = f"""
        @pytest.mark.parametrize("n", range(10))
        def test_case(n):
            with open("{tmp_path}/ran", "a") as file: print(n, file=file)
            if n in (0, 5): os.abort()
            assert n != 8 or open("{tmp_path}/ran").read().count("8") == 2
    """
    result = suite(tests, 'jobs = 2\n[[test.override]]\nmatch = "*8*"\nreason = "x"\nretries = 1')
    assert list(result.tests.values()) == ["crashed", *["passed"] * 4, "crashed", "passed", "passed", "flaky", "passed"]
    assert result.errors == {"test-crashed"}
    assert sorted(int(n) for (n,) in ran()) == sorted([*range(10), 8])


def with_stand_in_torch(tmp_path, local_wheels, files, config=""):
    """Run tests beside a torch that notes each time that it is really imported."""
    torch = f"""
        import os, types
        default_generator = types.SimpleNamespace(seed=int)
        MODE = os.environ.get("MODE")
        with open("{tmp_path}/ran", "a") as file: print("torch", os.getpid(), file=file)
    """
    make_wheel({"torch/__init__.py": textwrap.dedent(torch)}, name="torch", folder=local_wheels)
    write(files)
    wheel = make_wheel({"demo/__init__.py": "def a():\n 1\ndef b():\n 2"}, metadata="Requires-Dist: torch\n")
    return check("test", wheel, config=f"[test]\njobs = 2\n{config}")


def test_each_job_imports_torch_once_while_the_tests_are_collected(tmp_path, local_wheels):
    files = {f"test_{name}.py": f"import demo\ndef test_{name}(): demo.{name}()" for name in "ab"}
    config = 'requires = ["pytest-cov"]\nargs = "--cov=demo --cov-fail-under=100"'
    result = with_stand_in_torch(tmp_path, local_wheels, files | {"conftest.py": "import torch"}, config)
    assert (result.status, result.report["findings"], len(ran())) == (0, [], 3)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["", "os.environ['MODE'] = 'x'; import torch"], ids=["in a test", "in collection"])
def test_a_variable_that_is_set_before_torch_is_imported_reaches_it(tmp_path, local_wheels, head):
    tests = f"""
        import demo, os
        {head}
        def test_a(): os.environ["MODE"] = "x"
        def test_b():
            import torch
            assert torch.MODE == "x"
    """
    result = with_stand_in_torch(tmp_path, local_wheels, {"test_a.py": textwrap.dedent(tests)})
    assert (result.status, result.tests) == (0, {"test_a": "passed", "test_b": "passed"})
    assert "test-order" not in result.rules("warning")


OWN_LOOP = """
    def pytest_runtestloop(session):
        for item in list(session.items): item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return True
"""
OWN_PROTOCOL = """
    def pytest_runtest_protocol(item):
        from _pytest.runner import call_and_report
        call_and_report(item, "setup"), call_and_report(item, "call")
        item.session._setupstate.teardown_exact(None)
        return True
"""


@pytest.mark.parametrize("conftest", [OWN_LOOP, OWN_PROTOCOL], ids=["loop", "protocol"])
def test_a_plugin_that_runs_the_tests_itself_gets_all_of_them(tmp_path, conftest):
    tests = f"""
        @pytest.mark.parametrize("n", range(6))
        def test_case(n):
            with open("{tmp_path}/ran", "a") as file: print(n, os.getpid(), file=file)
    """
    assert suite({"conftest.py": conftest, "test_a.py": tests}, "jobs = 2").status == 0
    assert sorted(int(n) for n, _ in ran()) == list(range(6))
    assert len({process for _, process in ran()}) <= 2


def test_maxfail_stops_all_jobs():
    tests = "@pytest.mark.parametrize('n', range(20))\ndef test_case(n): assert False"
    result = suite(tests, 'jobs = 2\nargs = "-x"')
    assert list(result.tests.values()).count("failed") <= 2
    assert result.status == 1


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def test():\n global n\n n = 1", True),
        ("S = {}\ndef test(): S['a'] = 1", True),
        ("import demo\ndef test(): demo.config.mode = 1", True),
        ("class T:\n def test(self): T.value = 1", True),
        ("class T:\n def test(self): type(self).value = 1", True),
        ("class T:\n def test(self): self.__class__.value += 1", True),
        ("class T:\n seen = []\n def test(self): self.seen.append(1)", True),
        ("class T:\n def test(self): self.value = 1", False),
        ("S = [1]\ndef test(x):\n y = list(S)\n y.append(1)\n x[0] = S[0]", False),
        ("import os, torch\ndef test():\n os.remove(torch.add(1))\n make().value = 1", False),
    ],
)
def test_a_file_keeps_state_if_a_function_changes_something_outside_itself(code, expected):
    assert bool(ties._keeps_state(ast.parse(code), set())) == expected


def cases_with(keys):
    return [Case(f"f{n}[{key}]", "t.py", f"f{n}", key) for n, own in enumerate(keys) for key in own]


def test_the_slowest_tests_go_first_and_the_others_in_ranges():
    results, cases = Results([]), cases_with([[f"{n:02}" for n in range(100)]])
    durations = Durations({case.id: {"50": 100, "70": 110}.get(case.key, 1) for case in cases})
    shared = SharedTests(results.add_cases(cases), 2, durations)
    takers = [shared.join(results, cases) for _ in range(2)]
    assert [taker.take()[0][0] for _ in range(3) for taker in takers] == [70, 50, 0, 49, 1, 51]


def test_a_file_is_divided_only_when_no_other_is_left_and_it_has_run_for_a_second(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: now)
    now, results = 50, Results([])
    cases = [Case(f"{file}::f{n}", file, f"{file}::f{n}") for file, size in (("a", 1), ("b", 5)) for n in range(size)]
    shared = SharedTests(results.add_cases(cases), 2, Durations({}))
    first, second = (shared.join(results, cases) for _ in range(2))
    assert [taker.take()[0][1].case.id for taker in (first, second)] == ["b::f0", "a::f0"]
    assert (second.take(), shared.must_wait) == ([], True)
    now += 1
    assert second.take()[0][1].case.id == "b::f3"
    first.leave()
    assert shared.join(results, cases).take()[0][1].case.id == "b::f1"


@pytest.mark.slow
def test_a_note_says_why_slow_tests_stayed_in_one_job():
    head = "SEEN = []\ndef test_a(): SEEN.append(1)\n"
    result = suite({"test_a.py": head + "def test_b(): time.sleep(3)", "test_b.py": head}, "jobs = 4")
    assert "2 tests ran in one job for 3" in result.says("test-kept-together")
    assert "shared state in test_a.py:5" in result.says("test-kept-together")
    assert "test_b.py" not in result.says("test-kept-together")


@given(strategies.lists(strategies.integers(1, 5), min_size=1, max_size=5), strategies.randoms())
def test_each_case_is_taken_once_even_if_some_processes_collect_other_values(sizes, random):
    def collect():
        cases = cases_with(
            [[f"{key}{suffix}" for key in range(size)] for size in sizes for suffix in random.choice("aab")]
        )
        return random.sample(cases, len(cases))

    results = Results([])
    shared = SharedTests(results.add_cases(collect()), 3, Durations({}))
    collections = [collect() for _ in range(3)]
    running, taken = [(shared.join(results, cases), cases) for cases in collections], []
    while running:
        taker, cases = process = random.choice(running)
        if more := taker.take():
            taken += [cases[position] for position, _ in more]
        else:
            running.remove(process)
    for n, size in enumerate(sizes):
        keys = sorted(case.key for case in taken if case.function == f"f{n}")
        assert keys == [f"{key}{keys[0][-1]}" for key in range(size)]


@pytest.mark.parametrize(
    ("cores", "memory", "gpu_memory", "expected"),
    [(16, 64, [], 16), (16, 3, [], 3), (16, 0, [], 1), (16, 64, [80], 8), (16, 64, [15, 23], 6), (16, 64, [2], 1)],
)
def test_auto_follows_the_cores_and_both_kinds_of_memory(monkeypatch, cores, memory, gpu_memory, expected):
    monkeypatch.setattr(capacity, "cores", lambda: cores)
    monkeypatch.setattr(capacity, "free_memory", lambda: memory * GIB)
    gpus = [Gpu("card", "sm_90", "", free * GIB, free * GIB) for free in gpu_memory]
    assert number_of_jobs(schema.Test(jobs="auto"), gpus, len(gpus) or 1) == expected


def test_auto_runs():
    assert suite("def test_a(): pass\ndef test_b(): pass", 'jobs = "auto"').status == 0


def test_threads_are_divided_unless_the_user_has_set_them(monkeypatch):
    monkeypatch.setattr(capacity, "cores", lambda: 16)
    settings, project = schema.Test(), Path()
    assert thread_variables(settings, 8, {}, project) == {"OMP_NUM_THREADS": "2"}
    assert thread_variables(settings, 1, {}, project) == {}
    assert thread_variables(settings, 8, {"MKL_NUM_THREADS": "4"}, project) == {}
    assert thread_variables(schema.Test(protect_env=("OMP_*",)), 8, {}, project) == {}
    write({"tests/conftest.py": "os.environ.setdefault('OMP_NUM_THREADS', '1')"})
    assert thread_variables(settings, 8, {}, project) == {}
