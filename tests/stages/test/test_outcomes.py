"""The outcome of each test, and suites that must not pass."""

import pytest
from support.suites import ISOLATIONS, junit, suite

pytestmark = pytest.mark.usefixtures("offline")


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


def test_min_passed_and_require_run():
    tests = "def test_a(): pass\n@pytest.mark.parametrize('n', [3])\ndef test_gpus(n): pytest.skip('needs 3 GPUs')"
    assert suite(tests, 'min-passed = 1\nrequire-run = ["test_a.py::test_a"]').status == 0
    result = suite(tests, 'min-passed = 2\nrequire-run = ["*::test_gpus[3]", "test_typo.py"]')
    assert result.errors == {"test-min-passed", "test-required"}
    assert all(words in result.says("test-required") for words in ("needs 3 GPUs", "test_typo.py"))


@ISOLATIONS
def test_maxfail_stops_every_kind_of_run(isolation):
    files = {"test_a.py": "def test_a(): assert 0\ndef test_b(): pass", "test_c.py": "def test_c(): pass"}
    result = suite(files, f'args = "-x"\nisolation = "{isolation}"')
    assert list(result.tests.values()).count("not-run") == 2


def test_masking_keeps_tests_apart_and_covers_shortened_secrets():
    tests = """
        @pytest.mark.parametrize("url", ["https://a:b@h/", "https://c@h/"])
        def test_a(url): assert os.environ["HF_TOKEN"] == url
    """
    result = suite(tests, env={"HF_TOKEN": "hf_" + "Q7x9" * 10})
    assert len(result.tests) == 2
    assert "Q7x9" not in result.stdout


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


def test_a_test_whose_subtests_all_skip_was_not_executed():
    tests = """
        import unittest
        def test_all(subtests):
            for _ in range(2):
                with subtests.test(): pytest.skip("no GPU")
        def test_some(subtests):
            with subtests.test(): pytest.skip("no GPU")
            with subtests.test(): pass
        class Test(unittest.TestCase):
            def test_all_in_unittest(self):
                for _ in range(2):
                    with self.subTest(): self.skipTest("no GPU")
            def test_some_in_unittest(self):
                with self.subTest(): self.skipTest("no GPU")
                with self.subTest(): pass
    """
    result = suite(tests, 'require-run = ["*::test_all"]')
    assert result.tests == {
        **dict.fromkeys(["test_all", "test_all_in_unittest"], "skipped"),
        **dict.fromkeys(["test_some", "test_some_in_unittest"], "passed"),
    }
    assert "all its subtests were skipped: no GPU" in result.says("test-required")


def test_a_method_that_unittest_never_starts_has_not_passed():
    tests = """
        import unittest
        class TestPlain(unittest.TestCase):
            async def test_coroutine(self): assert False
            def test_generator(self): yield; assert False
        class TestAsync(unittest.IsolatedAsyncioTestCase):
            async def test_awaited(self): pass
    """
    assert suite(tests).tests == {"test_coroutine": "skipped", "test_generator": "skipped", "test_awaited": "passed"}


def test_an_ignored_load_tests_is_reported():
    hook = "def load_tests(loader, tests, pattern): return tests\n"
    files = {"tests/__init__.py": hook, "tests/test_only_hook.py": hook, "tests/test_plain.py": "def test_a(): pass"}
    result = suite(files)
    assert result.status == 0
    assert [(finding["rule"], finding["where"]) for finding in result.report["findings"]] == [
        ("test-load-tests-ignored", "tests/__init__.py"),
        ("test-load-tests-ignored", "tests/test_only_hook.py"),
    ]
