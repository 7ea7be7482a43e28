"""The further runs without a project file: what they start from, what they prove, and what they leave alone."""

import zlib
from pathlib import Path

import pytest
from support import SUFFIX, compile_c, extension, write
from support.suites import PACKAGE, suite

pytestmark = pytest.mark.usefixtures("offline")

LIBRARY = """
    #include <stdio.h>
    int given(const char *path) { return !!fopen(path, "r"); }
    int needed(void) { return given("data/needed.bin"); }
    int optional(void) { return given("data/optional.bin") || 1; }
    int cached(const char *cache) { return given(cache) || (needed() && fopen(cache, "w")); }
    int coded(void) { static char path[] = "qbdlfe0ubcmf/cjo"; if (*path == 'q') for (char *c = path; *c; c++) --*c; return given(path); }
"""
LOAD = 'library = ctypes.CDLL(os.path.dirname(demo.__file__) + "/libdemo.so")\n'
NEEDS = "def test_needs(): assert library.needed()\n"


def run(tests, config="", *flags, env=None, files=None):
    write(dict.fromkeys(["data/needed.bin", "data/optional.bin", "packed/table.bin"], "#"))
    package = PACKAGE | {"demo/libdemo.so": compile_c(LIBRARY)}
    return suite({"tests/test_a.py": LOAD + tests} | (files or {}), config, *flags, package=package, env=env)


def opened(result):
    return {each["where"]: each["severity"] for each in result.report["findings"] if each["rule"] == "test-file-opened"}


def counter():
    """Return a line of a test that sets `runs` to the number of times that it has started."""
    return f"file = open({str(Path('runs').absolute())!r}, 'a', 1); file.write('\\n'); runs = file.tell()"


def test_a_cache_from_the_first_run_does_not_stand_in_for_the_file(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    write({str(home / ".cache/models/old.bin"): ""})
    places = ["'made'", "demo.__path__[0] + '/made'", "tempfile.gettempdir() + '/made'", "HOME + '/.made'"]
    places.append("HOME + '/.cache/models/made'")
    tests = "import tempfile\nHOME = os.path.expanduser('~')\nopen(HOME + '/.cache/models/old.bin')\n"
    tests += "".join(f"def test_{n}(): assert library.cached(({place}).encode())\n" for n, place in enumerate(places))
    variables = {"HOME": str(home), "TMPDIR": str(tmp_path_factory.mktemp("tmp"))}
    result = run(tests, "[test.env]\n" + "".join(f"{name} = '{value}'\n" for name, value in variables.items()))
    assert opened(result) == {"data/needed.bin": "error"}
    assert "test_2 and 2 more" in result.says("test-file-opened")
    assert (home / ".made").exists()


def test_only_the_needed_one_of_two_files_is_an_error():
    result = run("def test_a(): assert library.optional() and library.needed()")
    assert opened(result) == {"data/needed.bin": "error", "data/optional.bin": "note"}


def test_a_test_that_fails_once_is_no_proof():
    result = run(f"def test_a(): {counter()}; assert library.optional() and runs != 2")
    assert (result.status, opened(result)) == (0, {"data/optional.bin": "warning"})


def test_other_files_run_only_once_more_and_the_users_report_stays():
    other = {"tests/test_b.py": f"def test_long(): {counter()}"}
    result = run(NEEDS, f"args = '--junitxml={Path('own.xml').absolute()}'", files=other)
    assert opened(result) == {"data/needed.bin": "error"}
    assert result.tests == {"test_needs": "passed", "test_long": "passed"}
    assert Path("runs").read_text() == "\n" * 2
    assert 'failures="0" skipped="0" tests="2"' in Path("own.xml").read_text()
    assert "failed" not in Path(".wheel-check/default/logs/test.log").read_text()


@pytest.mark.parametrize(("call", "severity"), [("needed", "error"), ("optional", "note")])
def test_cases_whose_ids_differ_in_each_run(call, severity):
    result = run(f"@pytest.mark.parametrize('n', [time.time_ns()])\ndef test_a(n): assert library.{call}()")
    assert opened(result) == {f"data/{call}.bin": severity}


@pytest.mark.parametrize(("call", "severity"), [("needed", "error"), ("optional", "note")])
def test_a_test_that_names_the_file_does_not_excuse_the_others(call, severity):
    tests = f"def test_default(): assert library.{call}()\n"
    tests += f"class TestGiven:\n  @pytest.mark.parametrize('path', [b'data/{call}.bin'])\n"
    tests += "  def test_given(self, path): assert library.given(path)\n"
    other = {"tests/test_b.py": f"TEXT = open('data/{call}.bin').read()\ndef test_b(): pass"}
    assert opened(run(tests, files=other)) == {f"data/{call}.bin": severity}


def test_a_log_or_the_file_itself_does_not_name_it_for_the_tests():
    tests = "def test_a(): open('log', 'w').write(open(library._name, errors='replace').read().replace('\\0', ' '))\n"
    assert opened(run(tests + NEEDS, files={"data/needed.bin": "# data/needed.bin"})) == {"data/needed.bin": "error"}


def test_a_file_that_a_fixture_names_is_given():
    fixture = {"conftest.py": "@pytest.fixture\ndef path(): return b'data/needed.bin'"}
    assert run("def test_a(path): assert library.given(path)", files=fixture).report["findings"] == []


def test_a_path_that_is_not_plain_text_in_the_wheel():
    assert opened(run("def test_a(): assert library.coded()")) == {"packed/table.bin": "error"}


@pytest.mark.parametrize(
    "call",
    [
        "assert all(library.given(entry.path.encode()) for entry in os.scandir('packed'))",
        "assert library.given(os.environ['TABLE'].encode())",
        "subprocess.run(['grep', '-rq', '--include=[t]able.b[i]n', '#'], check=True)",
    ],
)
def test_such_a_path_may_come_from_the_tests(call):
    variables = {"TABLE": "packed/table.bin"} if "environ" in call else None
    assert run(f"def test_a(): {call}", env=variables).report["findings"] == []


@pytest.mark.parametrize(("argument", "findings"), [("", {"data/table.txt": "error"}), ("'data/table.txt'", {})])
def test_an_extension_that_unpacks_a_path_and_calls_open(argument, findings):
    # As Cython does: the string is compressed, and `open` is called without a frame of the wheel.
    library = compile_c('const char *name = "cython_runtime";')
    code = (
        f"import functools, zlib\nload = functools.partial(open, zlib.decompress({zlib.compress(b'data/table.txt')}))"
    )
    write({"data/table.txt": "", "src/load.pyx": "open('data/table.txt')"})
    test = f"def test_a(): open('src/load.pyx'); {f'open({argument})' if argument else 'demo.load()'}"
    assert opened(suite(test, package={"demo/__init__.py": code, "demo/libdemo.so": library})) == findings


def test_a_cython_extension_cannot_import_the_project_by_a_compressed_name():
    functions = """
        const char *mark = "cython_runtime";
        PyObject *load(char first) { static char name[] = "?elper"; *name = first; return PyImport_ImportModule(name); }
    """
    tests = "import demo._c, helper\nlibrary = ctypes.PyDLL(demo._c.__file__)\n"
    tests += "def test_loaded(): library.load(104)\ndef test_unloaded(): library.load(121)"
    write({"helper.py": "", "yelper.py": ""})
    result = suite(tests, package=PACKAGE | {f"demo/_c{SUFFIX}": extension(extra=functions)})
    assert result.tests == {"test_loaded": "passed", "test_unloaded": "failed"}


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ('isolation = "file"\nbefore = "mv data/needed.bin x && cp x data/needed.bin"', []),
        ('jobs = 2\noverride = [{ match = "*", retries = 1, reason = "flaky" }]', ["--shard", "1/1"]),
    ],
)
def test_other_ways_to_run_the_tests(config, flags):
    result = run(NEEDS + "def test_other(): pass", config, *flags)
    assert (opened(result), set(result.tests.values())) == ({"data/needed.bin": "error"}, {"passed"})


@pytest.mark.parametrize("is_complete", [False, True])
def test_a_shipped_module_with_names_like_those_of_tests(is_complete):
    code = "import os\nclass TTest:\n  def test_statistic(self, a): open(os.path.dirname(__file__) + '/t.csv')"
    source = PACKAGE | {"demo/t_test.py": code}
    write(source | {"demo/t.csv": ""})
    test = {"tests/test_a.py": "from demo.t_test import TTest\ndef test_a(): TTest().test_statistic(1)"}
    result = suite(test, package=source | ({"demo/t.csv": ""} if is_complete else {}))
    assert result.tests == {"test_a": "passed" if is_complete else "failed"}
