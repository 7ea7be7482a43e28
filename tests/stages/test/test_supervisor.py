import re
import shutil
import subprocess
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from support import MACHINE, check, command, is_running, make_wheel, start, write

from wheel_check.host.pythons import find_python
from wheel_check.util.errors import RunnerError

pytestmark = pytest.mark.usefixtures("offline")
PACKAGE = {"demo/__init__.py": "WHERE = 'wheel'"}
HEAD = "import ctypes, os, signal, subprocess, sys, time\nimport pytest\nimport demo\n"
ISOLATIONS = pytest.mark.parametrize("isolation", ["session", "file", "test"])
# Holds the GIL, with every signal blocked.
STUCK = "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); ctypes.PyDLL(None).sleep(300)"


def suite(files, config="", *flags, package=PACKAGE, env=None):
    files = {"test_a.py": files} if isinstance(files, str) else files
    write({name: (HEAD if name.endswith(".py") else "") + textwrap.dedent(text) for name, text in files.items()})
    return check(
        "test", make_wheel(package, folder="wheels"), *flags, config="[test]\n" + textwrap.dedent(config), env=env
    )


def between(culprit):
    return f"def test_first(): pass\ndef test_culprit():\n    print('last words', flush=True)\n    {culprit}\ndef test_last(): pass"


def junit(folder=".wheel-check/default"):
    root = ElementTree.parse(f"{folder}/junit.xml").getroot()
    return {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}


@pytest.mark.parametrize("config", ["", 'isolation = "file"', 'isolation = "test"', "jobs = 2"])
def test_outcomes_are_pytests(config):
    tests = """
        @pytest.fixture
        def bad_setup(): raise RuntimeError
        @pytest.fixture
        def bad_teardown(): yield; raise RuntimeError
        def test_passes(): pass
        def test_fails(): assert 1 == 2, "\\x1b[2J<b>\\0"
        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_skips(): pytest.skip("needs 3 GPUs")
        @pytest.mark.xfail
        def test_xfails(): assert False
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
        def test_warns(): import warnings; warnings.warn("x")
        def test_subtests(subtests):
            with subtests.test(): assert False
        @pytest.mark.slow
        def test_deselected(): assert False
    """
    ini = "[pytest]\nfilterwarnings = error\nmarkers = slow\naddopts = -m 'not slow'"
    files = {"test_a.py": tests, "test_b.py": "pytest.importorskip('absent')", "test_ignored.py": "1 / 0"}
    files |= {
        "test_none.py": "@pytest.mark.slow\ndef test_x(): pass",
        "conftest.py": "collect_ignore = ['test_ignored.py']",
    }
    result = suite(files | {"pytest.ini": ini}, config)
    assert result.tests == {
        **dict.fromkeys(["test_fails", "test_strict", "test_warns", "test_subtests"], "failed"),
        **dict.fromkeys(["test_setup", "test_teardown"], "error"),
        **dict.fromkeys(["test_skips", "test_b.py"], "skipped"),
        "test_passes": "passed",
        "test_xfails": "xfailed",
    }
    assert result.status == 1
    assert result.errors == {"test-failed"}
    assert "1 skipped: needs 3 GPUs" in result.text
    assert "\x1b" not in result.text
    assert len(junit()) == 10
    assert junit()["test_fails"] == ["failure"]
    assert junit()["test_passes"] == []


@pytest.mark.parametrize(
    "layout",
    [
        {"demo/__init__.py": None, "tests/test_a.py": None},
        {"demo/__init__.py": None, "tests/__init__.py": "", "tests/test_a.py": None, "conftest.py": ""},
        {"src/demo/__init__.py": None, "tests/test_a.py": None, "pytest.ini": "[pytest]\npythonpath = src"},
        {"demo/__init__.py": None, "demo/tests/__init__.py": "", "demo/tests/test_a.py": None},
        {
            "src/demo/__init__.py": None,
            "src/demo/test_a.py": None,
            "pytest.ini": "[pytest]\naddopts = --import-mode=importlib",
        },
        {
            "a/b/c/d/e/f/demo/__init__.py": None,
            "test_a.py": None,
            "conftest.py": "import sys; sys.path.insert(0, 'a/b/c/d/e/f')",
        },
    ],
)
@pytest.mark.parametrize("isolation", ["session", "file"])
def test_the_wheel_is_what_gets_imported(layout, isolation):
    test = f"""{HEAD}
def test_here(): assert demo.WHERE == "wheel" and "site-packages" in os.path.realpath(demo.__file__)
def test_child(): assert subprocess.check_output(["python", "-c", "import demo; print(demo.WHERE)"]) == b"wheel\\n"
"""
    fill = {"__init__.py": "WHERE = 'source'", "test_a.py": test}
    write({name: fill[Path(name).name] if text is None else text for name, text in layout.items()})
    result = suite({}, f'isolation = "{isolation}"')
    assert result.status == 0
    assert result.tests == dict.fromkeys(["test_here", "test_child"], "passed")
    assert result.rules("warning") == set()


@pytest.mark.parametrize(
    "config", ["", 'args = "--pyargs demo"', 'args = ["--pyargs", "demo.tests"]\nisolation = "file"']
)
def test_tests_that_ship_in_the_wheel(config):
    package = PACKAGE | {
        "demo/tests/__init__.py": "",
        "demo/tests/test_a.py": "from .. import WHERE\ndef test_a(): assert WHERE == 'wheel'",
    }
    write(package | {"demo/__init__.py": "WHERE = 'source'"})
    assert suite({}, config, package=package).tests == {"test_a": "passed"}


def test_a_module_from_elsewhere_is_caught():
    files = {
        "elsewhere/extra.py": "",
        "test_a.py": "demo.__path__.insert(0, 'elsewhere')\nimport demo.extra\ndef test_a(): pass",
    }
    assert "demo.extra" in suite(files, package=PACKAGE | {"demo/extra.py": ""}).says("test-source-imported")


@pytest.mark.parametrize(
    ("files", "metadata"),
    [
        ({"pyproject.toml": '[dependency-groups]\nbase = ["six"]\ntests = [{include-group = "base"}]'}, ""),
        ({}, "Provides-Extra: test\nRequires-Dist: demo[a]; extra == 'test'\nRequires-Dist: six; extra == 'a'\n"),
        ({"requirements-test.txt": "\ufeff# for tests\r\nsix  # why\r\n"}, ""),
    ],
)
def test_requirements_are_found(files, metadata):
    write(files | {"test_a.py": "import demo, six\ndef test_a(): pass"})
    assert check("test", make_wheel(metadata=metadata)).status == 0


@pytest.mark.parametrize(
    ("culprit", "words"),
    [
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("os._exit(0)", "status 0"),
        ("os.killpg(0, 15)", "SIGTERM"),
    ],
)
@pytest.mark.parametrize("isolation", ["session", "file"])
def test_a_crash_is_pinned_on_its_test_and_the_rest_run(culprit, words, isolation):
    result = suite(between(culprit), f'isolation = "{isolation}"')
    assert result.tests == {"test_first": "passed", "test_culprit": "crashed", "test_last": "passed"}
    assert result.status == 1
    assert result.errors == {"test-crashed"}
    assert words in result.says("test-crashed")
    assert "last words" in result.says("test-crashed")
    assert junit()["test_culprit"] == ["error"]


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_a_hang_in_c_with_signals_blocked_shows_its_stack(isolation):
    result = suite(between(STUCK), f'timeout = 3\nisolation = "{isolation}"')
    assert result.tests == {"test_first": "passed", "test_culprit": "timeout", "test_last": "passed"}
    assert re.search(r'test_a.py", line \d+ in test_culprit', result.says("test-timeout"))


@ISOLATIONS
@pytest.mark.parametrize(
    ("code", "outcome"), [("os.abort()", "crashed"), ("os._exit(0)", "crashed"), (STUCK, "timeout")]
)
def test_trouble_in_collection_is_pinned_on_its_file(code, outcome, isolation):
    files = {"test_a.py": "def test_a(): pass", "test_b.py": code, "test_c.py": "def test_c(): pass"}
    result = suite(
        files, f'timeout = 3\nisolation = "{isolation}"\npaths = ["test_a.py::test_a", "test_b.py", "test_c.py"]'
    )
    assert result.status == 1
    assert result.tests == {"test_a": "passed", "test_b.py": outcome, "test_c": "passed"}


@pytest.mark.parametrize("isolation", ["session", "file"])
@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("atexit.register(os.abort)", "test-crashed"),
        ("atexit.register(os._exit, 0)", "test-crashed"),
        ("ctypes.CDLL(None).on_exit(ctypes.CDLL(None).abort, None)", "test-crashed"),
        ("threading.Thread(target=time.sleep, args=[300]).start()", "test-timeout"),
    ],
)
def test_trouble_at_exit_fails_the_stage(code, rule, isolation):
    result = suite(f"import atexit, threading\ndef test_a(): {code}", f'timeout = 3\nisolation = "{isolation}"')
    assert result.status == 1
    assert result.tests == {"test_a": "passed"}
    assert "test_a.py at exit" in result.says(rule)


@pytest.mark.parametrize(
    ("files", "rule"),
    [
        ({"conftest.py": "os._exit(0)"}, "test-crashed"),
        ({"conftest.py": "sys.exit(0)"}, "test-crashed"),
        ({"conftest.py": "import absent"}, "test-pytest-status"),
        ({"pytest.ini": "[pytest]\naddopts = --absent"}, "test-pytest-status"),
        ({"pytest.ini": "[pytest]\naddopts = --collect-only"}, "test-not-run"),
        ({"test_0.py": "import absent"}, "test-failed"),
        ({"test_b.py": "def test_b(): pytest.exit('enough', returncode=0)"}, "test-not-run"),
        ({"test_b.py": "def test_b(): raise KeyboardInterrupt"}, "test-pytest-status"),
        (
            {
                "test_b.py": "def test_b(): assert 0",
                "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 0",
            },
            "test-failed",
        ),
        ({"test_a.py": "def test_a(): pytest.skip()"}, "test-none-executed"),
        ({"test_a.py": "@pytest.mark.xfail(run=False)\ndef test_a(): pass"}, "test-none-executed"),
        ({"test_a.py": ""}, "test-none-executed"),
    ],
)
def test_suites_that_would_look_green_or_say_nothing(files, rule):
    result = suite({"test_a.py": "def test_a(): pass"} | files)
    assert result.status == 1
    assert rule in result.errors


def test_the_callers_pytest_options_do_not_narrow_the_run():
    assert suite("def test_a(): pass\ndef test_b(): assert 0", env={"PYTEST_ADDOPTS": "-k test_a"}).status == 1


def test_a_suite_that_crashes_on_every_test_stops_early():
    result = suite("@pytest.mark.parametrize('n', range(200))\ndef test_a(n): os.abort()")
    assert list(result.tests.values()) == ["crashed"] * 10 + ["not-run"] * 190
    assert "in a row" in result.says("test-stopped")


def test_the_sessions_deadline():
    result = suite("@pytest.mark.parametrize('n', range(99))\ndef test_a(n): time.sleep(1)", "session-timeout = 4")
    assert set(result.tests.values()) == {"passed", "timeout", "not-run"}
    assert "session's 4 s" in result.says("test-timeout")


def test_parameters_that_differ_between_processes_survive_a_crash():
    tests = "def test_a(): os.abort()\n@pytest.mark.parametrize('n', [os.urandom(4).hex() for _ in range(3)])\ndef test_b(n): pass"
    assert list(suite(tests).tests.values()) == ["crashed", "passed", "passed", "passed"]


@ISOLATIONS
def test_orphans_are_ended_and_reported_and_bystanders_are_not(tmp_path, isolation):
    tests = f"""
        def test_a(capfd):
            with capfd.disabled():  # so that it holds our output open
                os.system("env -i setsid sleep 987 & echo $! > {tmp_path}/pid")
    """
    with subprocess.Popen(["sleep", "987"]) as bystander:
        try:
            result = suite(tests, f'isolation = "{isolation}"')
            assert bystander.poll() is None
        finally:
            bystander.kill()
    assert result.status == 0
    assert not is_running(Path("pid").read_text())
    assert "sleep 987" in result.says("test-orphans")


def test_the_heartbeat_names_the_running_test():
    write({"test_a.py": HEAD + "def test_slow(): time.sleep(1.5)"})
    quicker = "import sys, wheel_check.cli as c, wheel_check.util.progress as p; p.HEARTBEAT = 0.4; sys.exit(c.main())"
    assert "still at test_a.py::test_slow" in command("test", make_wheel(), program=("-c", quicker)).text


@pytest.mark.parametrize("arguments", ["", "-s"])
def test_memory_and_logs_stay_small_when_a_test_prints_a_lot(arguments):
    write({"test_a.py": HEAD + "def test_a():\n    for _ in range(400): os.write(1, b'x' * 999_999 + b'\\n')"})
    peak = 0
    with start("test", make_wheel(), f"--pytest-args={arguments}") as process:
        while process.poll() is None:
            try:
                family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                continue
    assert process.returncode == 0
    assert 0 < peak < 150 << 20
    assert Path(".wheel-check/default/logs/test.log").stat().st_size < 40 << 20


def test_min_passed_and_require_run():
    tests = "def test_a(): pass\n@pytest.mark.parametrize('n', [3])\ndef test_gpus(n): pytest.skip('needs 3 GPUs')"
    assert suite(tests, 'min-passed = 1\nrequire-run = ["test_a.py::test_a"]').status == 0
    result = suite(tests, 'min-passed = 2\nrequire-run = ["*::test_gpus[3]", "test_typo.py"]')
    assert result.errors == {"test-min-passed", "test-required"}
    assert all(words in result.says("test-required") for words in ("needs 3 GPUs", "test_typo.py"))


def flaky(tmp_path, failure="assert False"):
    return f"""
        def test_flaky():
            with open("{tmp_path}/pids", "a+") as file:
                file.write(f"{{os.getpid()}}\\n")
            if len(open("{tmp_path}/pids").readlines()) < 3: {failure}
        def test_next(): pass
    """


OVERRIDE = '[[test.override]]\nmatch = "test_a.py::test_flaky"\nreason = "variance"\n'


@pytest.mark.parametrize(("failure", "arguments"), [("assert False", ""), ("os.abort()", ""), ("assert False", "-x")])
def test_a_retry_runs_in_a_new_process_and_is_flaky_everywhere(tmp_path, failure, arguments):
    result = suite(flaky(tmp_path, failure), f'args = "{arguments}"\n{OVERRIDE}retries = 2')
    assert result.status == 0
    assert result.tests == {"test_flaky": "flaky", "test_next": "passed"}
    assert len(set(Path("pids").read_text().split())) == 3
    assert junit()["test_flaky"] == ["flakyFailure"]
    assert "test-flaky" in result.text
    assert "Flaky (1)" in Path(".wheel-check/default/report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "warnings"),
    [
        ("retries = 1", set()),
        ("retries = 2\nuntil = 2020-01-01", {"test-override-expired"}),
        ('retries = 2\nvariants = ["rocm"]\n[variants.cpu]\n[variants.rocm]', set()),
    ],
)
def test_retries_that_run_out_or_do_not_apply(tmp_path, settings, warnings):
    result = suite(flaky(tmp_path), OVERRIDE + settings)
    assert result.tests["test_flaky"] == "failed"
    assert result.rules("warning") == warnings


def test_overrides_skip_set_variables_and_extend_deadlines():
    tests = """
        AT_IMPORT = os.environ.get("DEMO_FAST")
        def test_plain(): assert AT_IMPORT is None
        def test_special(): assert AT_IMPORT == "0"; time.sleep(3.2)
        def test_broken(): assert False
    """
    config = """
        timeout = 3
        protect-env = ["DEMO_*"]
        override = [
            { match = "*special", env = { DEMO_FAST = 0 }, timeout = 30, reason = "slow path" },
            { match = "*broken", skip = true, reason = "driver bug" },
            { match = "*gone", retries = 1, reason = "old" },
        ]
    """
    result = suite(tests, config)
    assert result.status == 0
    assert result.tests == {"test_plain": "passed", "test_special": "passed", "test_broken": "skipped"}
    assert "*gone" in result.says("test-override-unused")
    assert "DEMO_FAST (1 test)" in result.says("test-env-changed")


@pytest.mark.parametrize(
    ("files", "affected"),
    [
        ({"conftest.py": "os.environ['DEMO_FAST'] = '0'"}, 2),
        ({"conftest.py": "os.environ['DEMO_FAST'] = '0'; import demo.lazy; os.environ['DEMO_FAST'] = '1'"}, 2),
        ({"conftest.py": "@pytest.fixture(autouse=True, scope='session')\ndef f(): del os.environ['DEMO_FAST']"}, 2),
        ({"test_0.py": "def test_0(monkeypatch): monkeypatch.setenv('DEMO_FAST', '0')"}, 1),
        (
            {
                "test_0.py": "from unittest import mock\ndef test_0():\n    with mock.patch.dict(os.environ, DEMO_FAST='0'): pass"
            },
            1,
        ),
        ({"test_0.py": "from unittest import mock\n@mock.patch.dict(os.environ, clear=True)\ndef test_0(): pass"}, 1),
        ({"test_0.py": "from unittest import mock\n@mock.patch.dict(os.environ, OTHER='1')\ndef test_0(): pass"}, 0),
        ({"test_0.py": "def test_0(monkeypatch): monkeypatch.setenv('DEMO_FAST', '1')"}, 0),
    ],
)
def test_protected_variables(files, affected):
    package = {"demo/__init__.py": "import os; os.environ['DEMO_OWN'] = 'set in production too'", "demo/lazy.py": ""}
    files = {"test_a.py": "def test_a(): pass\ndef test_b(): pass"} | files
    result = suite(files, 'protect-env = ["DEMO_*"]', package=package, env={"DEMO_FAST": "1"})
    assert result.errors == ({"test-protected-env"} if affected else set())
    assert not affected or f"DEMO_FAST was changed for {affected} test" in result.says("test-protected-env")
    assert ("DEMO_OWN" in result.text) == ("clear=True" in str(files))


@pytest.mark.parametrize("config", ["", 'isolation = "file"', 'isolation = "test"', "jobs = 2"])
@pytest.mark.parametrize(("threshold", "status"), [(75, 0), (95, 1)])
def test_coverage_is_judged_on_the_whole_run(config, threshold, status):
    package = {"demo/__init__.py": "def a():\n    return 1\ndef b():\n    return 2\ndef never():\n    return 3"}
    files = {f"test_{name}.py": f"def test_{name}(): demo.{name}()" for name in "ab"}
    files["pytest.ini"] = f"[pytest]\naddopts = --cov=demo --cov-fail-under={threshold} -n 2"
    result = suite(files, f'requires = ["pytest-cov", "pytest-xdist"]\n{config}', package=package)
    assert result.status == status
    assert set(result.tests.values()) == {"passed"}


@ISOLATIONS
def test_maxfail_stops_every_kind_of_run(isolation):
    files = {"test_a.py": "def test_a(): assert 0\ndef test_b(): pass", "test_c.py": "def test_c(): pass"}
    result = suite(files, f'args = "-x"\nisolation = "{isolation}"')
    assert list(result.tests.values()).count("not-run") == 2


def test_files_that_cannot_share_a_process():
    once = "assert not hasattr(sys, 'taken'); sys.taken = True\ndef test_%s(): pass"
    assert suite({f"test_{name}.py": once % name for name in "ab"}, 'isolation = "file"').status == 0


def test_a_test_that_forks_or_runs_pytest_confuses_nothing():
    tests = """
        def test_forks(recwarn):
            if (pid := os.fork()) == 0: os._exit(0)
            os.waitpid(pid, 0)
            assert not recwarn
        def test_nests(tmp_path):
            (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
            assert subprocess.call([sys.executable, "-m", "pytest", tmp_path], close_fds=False) == 1
    """
    assert suite(tests).tests == {"test_forks": "passed", "test_nests": "passed"}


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


@pytest.mark.parametrize("minor", [9, 13])
def test_other_pythons(minor, monkeypatch):
    try:
        find_python(f"3.{minor}")
    except RunnerError:
        pytest.skip(f"needs Python 3.{minor}")
    for name in ("PIP_NO_INDEX", "PIP_CONFIG_FILE", "PIP_FIND_LINKS"):  # an older Python takes an older pytest
        monkeypatch.setenv(name, MACHINE.get(name, ""))
    tests = between(STUCK) + f"\ndef test_version(): assert sys.version_info[1] == {minor}"
    result = suite(tests, 'isolation = "file"\ntimeout = 4', "--python", f"3.{minor}")
    assert list(result.tests.values()) == ["passed", "timeout", "passed", "passed"]
    assert "in test_culprit" in result.says("test-timeout")
    assert check("smoke", make_wheel(), "--python", f"3.{minor}").status == 0


@pytest.mark.parametrize("package", [{}, {"demo/__init__.py": "def f():\n    import core"}])
def test_the_source_tree_cannot_stand_in_for_a_package_that_the_wheel_lacks(package):
    write({"demo/__init__.py": "def f(): pass", "core/__init__.py": ""})
    assert "since the wheel lacks it" in suite("def test_a(): demo.f()", package=package).says("test-source-imported")


@pytest.mark.parametrize("config", ["", 'isolation = "file"', "jobs = 2"])
def test_pyargs_beside_a_source_package(config):
    package = PACKAGE | {"demo/test_in.py": "import os\ndef test_in(): os.abort()\ndef test_after(): pass"}
    write(package)
    result = suite("def test_a(): pass", f'args = "--pyargs demo test_a.py"\n{config}', package=package)
    assert result.tests == {"test_in": "crashed", "test_after": "passed", "test_a": "passed"}


def test_tests_inside_the_package_under_any_name():
    inner = {
        "demo/_tests/__init__.py": "",
        "demo/_tests/util.py": "",
        "demo/_tests/test_x.py": "from . import util\ndef test_x(): pass",
    }
    write(
        PACKAGE
        | inner
        | {"demo/check_y.py": "def test_y(): assert 0", "pytest.ini": "[pytest]\npython_files = test_* check_*"}
    )
    assert suite({}).tests == {"test_x": "passed", "test_y": "failed"}


def test_a_suite_that_fakes_the_file_system_or_switches_xdist_off():
    tests = (
        "def test_a(monkeypatch):\n    for name in ('lseek', 'write', 'getpid'): monkeypatch.setattr(os, name, None)"
    )
    assert suite(tests, 'requires = ["pytest-xdist"]\nargs = "-p no:xdist"').status == 0


def test_coverage_of_a_source_folder():
    write({"src/demo/__init__.py": ""})
    assert suite("def test_a(): pass", 'requires = ["pytest-cov"]\nargs = "--cov=src --cov-fail-under=90"').status == 0


def test_masking_keeps_tests_apart_and_covers_shortened_secrets():
    tests = """
        @pytest.mark.parametrize("url", ["https://a:b@h/", "https://c@h/"])
        def test_a(url): assert os.environ["HF_TOKEN"] == url
    """
    result = suite(tests, env={"HF_TOKEN": "hf_" + "Q7x9" * 10})
    assert len(result.tests) == 2
    assert "Q7x9" not in result.stdout


def test_a_deselected_test_counts_as_never_executed():
    suite("def test_a(): pass\ndef test_three_gpus(): pass", 'args = ["-k", "not three"]', "--out", "run")
    assert "test_three_gpus" in check("report", "run").says("test-never-executed")


def test_a_retry_that_a_plugin_keeps_quiet_is_flaky():
    conftest = """
        from _pytest.runner import runtestprotocol
        def pytest_runtest_protocol(item, nextitem):
            for _ in range(2):
                reports = runtestprotocol(item, log=False, nextitem=nextitem)
                if not any(report.failed for report in reports): break
            for report in reports: item.ihook.pytest_runtest_logreport(report=report)
            return True
    """
    tests = "tries = [1, 0]\ndef test_second_time(): assert tries.pop()\ndef test_never(): assert 0\ndef test_steady(): pass"
    result = suite({"conftest.py": conftest, "test_a.py": tests})
    assert result.tests == {"test_second_time": "flaky", "test_never": "failed", "test_steady": "passed"}
