"""What the wheel takes from the project through threads, shells, compiled code and Pythons without the guards."""

import sys

import pytest
from support import SUFFIX, compile_c, extension, write
from support.suites import PACKAGE, suite

pytestmark = pytest.mark.usefixtures("offline")

LIBRARY = """
    #include <stdio.h>
    int given(const char *path) { return !!fopen(path, "r"); }
    int whole(void) { return given("./data/whole.bin"); }
    int shipped(void) { return given("demo/shipped.bin"); }
    int unused(void) { return given("data/unused.bin"); }
    int named(const char *name) { char path[99]; sprintf(path, "tables/%s.bin", name); return given(path); }
    int either(const char *path) { return given(path ? path : "data/given.bin"); }
"""
LOAD = 'library = ctypes.CDLL(os.path.dirname(demo.__file__) + "/libdemo.so")\n'
CODE = f"""
    import concurrent.futures, os, pathlib, subprocess, sys
    HERE, COMPARED = os.path.dirname(__file__), os.path.abspath("compared/table.txt")
    def run(*command, **options): subprocess.run(command, check=True, **options)
    def in_thread(function): return concurrent.futures.ThreadPoolExecutor().submit(function).result()
    def thread(): in_thread((pathlib.Path("assets") / "thread.txt").read_text)
    def thread_asks(): assert in_thread(pathlib.Path("assets/asked.txt").exists)
    def shell(): run("cd assets && cat entered.txt > /dev/null", shell=True)
    def shell_asks(): run("test -f marker.txt && true", shell=True)
    def script(): run("sh", HERE + "/run.sh")
    def without_site(): run(sys.executable, "-I", "-S", HERE + "/reader.py")
    def other_python(): run({sys.executable!r}, HERE + "/importer.py", env={{"PYTHONPATH": os.getcwd()}})
    def kept_path(): return open(COMPARED).read()
"""
SHIPPED = {
    "demo/__init__.py": CODE,
    "demo/run.sh": "cat assets/script.json",
    "demo/reader.py": "open('assets/child.txt')",
    "demo/importer.py": "import tool",
    "demo/shipped.bin": "x",
}
NEEDED = [
    *("assets/asked.txt", "assets/child.txt", "assets/entered.txt", "assets/script.json", "assets/thread.txt"),
    *("compared/table.txt", "data/whole.bin", "demo/generate.sh", "marker.txt", "tables/big.bin", "tool.py"),
]
OTHERS = ["data/unused.bin", "data/given.bin", "samples/a.bin", "tests/data/b.bin", "scripts/tool.sh"]


def run(tests, config="", shipped=SHIPPED):
    write(shipped | dict.fromkeys([*NEEDED, *OTHERS], "#"))
    package = shipped | {"demo/libdemo.so": compile_c(LIBRARY)}
    return suite({"tests/test_a.py": LOAD + tests}, config, package=package)


def opened(result):
    return {each["where"]: each["severity"] for each in result.report["findings"] if each["rule"] == "test-file-opened"}


def test_each_way_around_the_guards_is_an_error():
    calls = [f"demo.{name}()" for name in ("thread", "thread_asks", "shell", "shell_asks", "script", "without_site")]
    calls += ["demo.other_python()", "assert library.whole() and library.shipped() and library.named(b'big')"]
    calls += ["assert demo.kept_path() == open(os.path.dirname(__file__) + '/../compared/table.txt').read()"]
    calls += ["demo.run('true'); subprocess.run(['sh', 'demo/generate.sh'], check=True)"]
    result = run("".join(f"def test_{number}(): {call}\n" for number, call in enumerate(calls)))
    assert set(result.tests.values()) == {"passed"}
    assert opened(result) == dict.fromkeys([*NEEDED, "demo/shipped.bin"], "error")
    assert "test_0, tests/test_a.py::test_1, tests/test_a.py::test_2 and 7 more" in result.says("test-file-opened")


def test_what_the_tests_give_or_run_needs_no_second_run():
    tests = """
import glob, pathlib
def test_given(): assert library.either(b"samples/a.bin") and demo.in_thread(pathlib.Path("samples/a.bin").read_text)
def test_found(): assert all(library.given(path.encode()) for path in glob.glob("samples/*") + glob.glob("tests/d*/*"))
def test_child(): demo.run("cat samples/a.bin > /dev/null", shell=True); demo.run(sys.executable, "-S", "-c", "")
def test_tool(): subprocess.run(["sh", "scripts/tool.sh"], check=True)
"""
    result = run(tests)
    assert (result.status, result.report["findings"]) == (0, [])


@pytest.mark.slow
def test_an_optional_file_is_no_error(tmp_path):
    once = f"def test_once(): os.mkdir({str(tmp_path / 'made')!r})"
    assert opened(run("def test_a(): library.whole()", "jobs = 2")) == {"data/whole.bin": "note"}
    assert opened(run(f"def test_a(): library.whole()\n{once}")) == {"data/whole.bin": "warning"}


@pytest.mark.parametrize(("variables", "severity"), [("{}", "error"), ("{'PYTHONPATH': HERE + '/..'}", "note")])
def test_a_python_without_site_packages_must_not_find_the_wheel_in_the_project(variables, severity):
    code = CODE + f"    def worker(): run(sys.executable, '-S', '-c', 'from demo import run', env={variables})"
    assert opened(run("def test_a(): demo.worker()", shipped={"demo/__init__.py": code})) == {"demo": severity}


def test_the_wheel_in_such_a_python_that_a_test_starts():
    tests = "def test_a(): subprocess.run(['python', '-S', demo.HERE + '/reader.py'], check=True)"
    assert opened(run(tests)) == {"assets/child.txt": "error"}


def test_a_check_is_repeated_too():
    load = "import ctypes, demo; library = ctypes.CDLL(demo.__path__[0] + '/libdemo.so')\n"
    write({"bench.py": load + "assert library.whole()", "given.py": load + "assert library.either(input().encode())"})
    config = '[[check]]\nname = "a"\ncommand = "python bench.py && echo data/given.bin | python given.py"'
    assert opened(run("def test_a(): pass", config)) == {"data/whole.bin": "error"}


def test_a_waiver_saves_the_second_run():
    waiver = '[[allow]]\nrule = "test-file-opened"\nwhere = "data/*"\nreason = "users have it"'
    result = run("def test_a(): assert library.whole()", waiver)
    assert (result.status, result.rules("warning")) == (0, set())


def test_searches_do_not_find_the_project():
    code = """
        import glob, importlib.metadata, importlib.util, os, pathlib, pkgutil
        def settings(): return glob.glob("*.cfg") + [name for name in os.listdir() if name.endswith(".cfg")]
        def from_cwd(): return list(pathlib.Path.cwd().glob("*.cfg"))
        def search(folder, pattern="*.cfg"): return [path.name for path in pathlib.Path(folder).glob(pattern)]
        def has_helper(): return importlib.util.find_spec("helper") is not None
        def has_unloaded(): return importlib.util.find_spec("unloaded") is not None
        def has(name): return importlib.util.find_spec(name) is not None
        def modules(*folders): return {module.name for module in pkgutil.iter_modules(folders or None)}
    """
    tests = """
        import helper
        def test_pattern(): assert demo.settings() == demo.from_cwd() == []
        def test_given_folder(): assert demo.search(".") == demo.search(os.getcwd()) == ["local.cfg"]
        def test_written(): open("new.cfg", "w").close(); assert demo.settings() == ["new.cfg"] * 2
        def test_spec(): assert not demo.has_helper() and not demo.has_unloaded()
        def test_given_name(): assert demo.has("helper")
        def test_modules(): assert "helper" not in demo.modules() >= {"demo"} and "helper" in demo.modules(os.getcwd())
    """
    write({"local.cfg": "", "helper.py": "", "unloaded.py": ""})
    result = suite(tests, package={"demo/__init__.py": code})
    assert (result.status, list(result.tests.values())) == (0, ["passed"] * 6)


def test_an_extension_that_a_test_calls_cannot_import_the_project():
    functions = """
        PyObject *loaded(void) { return PyImport_ImportModule("helper"); }
        PyObject *unloaded(void) { return PyImport_ImportModule("tables.big"); }
        PyObject *given(const char *name) { return PyImport_ImportModule(name); }
    """
    tests = """
        import demo._c, helper, pickle
        library = ctypes.PyDLL(demo._c.__file__)
        def test_loaded(): library.loaded()
        def test_unloaded(): library.unloaded()
        def test_given(): library.given("mine".encode()); library.given("helper".encode())
        def test_pickle(): pickle.loads(pickle.dumps(helper.Thing()))
    """
    write({"helper.py": "class Thing: pass", "tables/big.py": "", "mine.py": ""})
    result = suite(tests, package=PACKAGE | {f"demo/_c{SUFFIX}": extension(extra=functions)})
    assert [name for name, outcome in result.tests.items() if outcome != "passed"] == ["test_loaded", "test_unloaded"]
    assert "cannot import helper" in result.says("test-source-imported")


def test_a_left_out_script_of_the_package_is_a_left_out_module():
    scripts = ["demo/left_out.py", "demo/shipped.py", "demo/tests/child.py", "scripts/tool.py"]
    write(PACKAGE | dict.fromkeys([*scripts, "demo/by_runpy.py", "demo/prepare.py"], ""))
    tests = f"def test_a(): [subprocess.run(['python', script], check=True) for script in {scripts}]\n"
    tests += "def test_b(): import runpy; runpy.run_path('demo/by_runpy.py')"
    result = suite(tests, 'before = "python demo/prepare.py"', package=PACKAGE | {"demo/shipped.py": ""})
    assert {(each["where"], each["severity"]) for each in result.report["findings"]} == {
        ("demo.left_out", "error"),
        ("demo.by_runpy", "error"),
    }
