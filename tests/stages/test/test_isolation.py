"""The tests use the wheel, and nothing of the project that it lacks."""

from pathlib import Path

import pytest
from support import compile_c, write
from support.suites import HEAD, PACKAGE, suite

pytestmark = pytest.mark.usefixtures("offline")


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


def run_in_checkout(source, shipped, config="", *flags):
    """Test a wheel that has only the files in `shipped`, of which those in src/ lose that prefix."""
    write(source)
    return suite({}, config, *flags, package={path.removeprefix("src/"): source[path] for path in shipped})


def calls(*names):
    """Return tests that call each function of `demo`, in pytest's process and in a subprocess."""
    lines = [f"def test_{name}(): demo.{name}()" for name in names]
    lines += [
        f"def test_{name}_in_child(): subprocess.run(['python', '-c', 'import demo; demo.{name}()'], check=True)"
        for name in names
    ]
    return HEAD + "\n".join(lines) + "\n"


IMPORTS = {
    "demo/__init__.py": """
        import importlib, subprocess, sys
        def child(): subprocess.run([sys.executable, "-c", "from tool import main"], check=True)
        def plain_folder(): from kernels.add import add
        def like_tests(): from .stat_tests import welch
        def test_module(): from . import test_utils
        def by_name(): importlib.import_module("." + "la" + "zy", __name__)
        def top_by_name(op="mul"): __import__(f"ops.{op}")
        def sibling(): from acme.core import api
        def guarded():
            try: import speedups
            except ImportError: return "slow"
    """,
    "acme/core/__init__.py": "",
    "acme/core/api.py": "from acme.util import helper",
}
LEFT_OUT = {
    "kernels/add.py": "add = 1",
    "demo/stat_tests/__init__.py": "welch = 1",
    "demo/test_utils.py": "",
    "demo/lazy.py": "",
    "ops/mul.py": "",
    "tool.py": "main = 1",
    "acme/util/__init__.py": "helper = 1",
}
IMPORTERS = ("plain_folder", "like_tests", "test_module", "by_name", "top_by_name", "sibling")


@pytest.mark.parametrize("is_complete", [False, True])
def test_the_wheel_cannot_import_what_it_lacks_even_if_the_tests_did(is_complete):
    first = "import kernels.add, demo.stat_tests, demo.test_utils, demo.lazy, ops.mul, acme.util, speedups"
    tests = calls(*IMPORTERS) + "def test_guarded(): assert demo.guarded() == 'slow'; demo.child()"
    source = IMPORTS | LEFT_OUT | {"speedups.py": "", "tests/conftest.py": first, "tests/test_a.py": tests}
    result = run_in_checkout(source, [*IMPORTS, *LEFT_OUT] if is_complete else IMPORTS)
    outcomes = result.tests
    assert outcomes.pop("test_guarded") == "passed"
    assert list(outcomes.values()) == ["passed" if is_complete else "failed"] * 12
    if is_complete:
        assert result.report["findings"] == []
    else:
        blamed = {
            finding["where"] for finding in result.report["findings"] if finding["rule"] == "test-source-imported"
        }
        assert blamed >= {"kernels", "demo.stat_tests", "demo.test_utils", "demo.lazy", "ops", "acme.util", "tool"}
        assert "speedups" not in blamed


def test_tests_of_a_left_out_subpackage_do_not_pass_the_wheel():
    source = PACKAGE | {
        "demo/stats/__init__.py": "def mean(): pass",
        "demo/stats/test_mean.py": "from . import mean\ndef test_mean(): mean()",
        "demo/cli.py": "",
        "demo/testing.py": "",
        "tests/test_a.py": HEAD + "import demo.testing\ndef test_cli(): subprocess.run(['python', '-m', 'demo.cli'])",
    }
    result = run_in_checkout(source, PACKAGE)
    assert {finding["where"]: finding["severity"] for finding in result.report["findings"]} == {
        "demo.stats": "error",
        "demo.cli": "error",
        "demo.testing": "warning",
    }


READERS = """
    import glob, os, pathlib, subprocess
    HERE = pathlib.Path(__file__).parent
    def beside(): (HERE / "table.txt").read_text()
    def in_tests_folder(): (HERE / "tests/table.txt").read_text()
    def relative(): open("data/table.txt").close()
    def default(path="data/default.txt"): open(path).close()
    def own_source(): open(os.path.join("demo", "shipped.txt")).close()
    def from_cwd(name="other"): (pathlib.Path.cwd() / "assets" / f"{name}.txt").read_text()
    def listed(): assert glob.glob("templates/*")
    def joined(name="computed"): open(os.path.join("data", name + ".txt")).close()
    def entered(): subprocess.run(["cat", "a.txt"], cwd="templates", check=True)
    def by_program(): subprocess.run(["cat", "data/table.txt"], check=True)
"""
DATA = ("demo/table.txt", "demo/tests/table.txt", "demo/shipped.txt", "data/table.txt", "data/default.txt", "data/computed.txt", "assets/other.txt", "templates/a.txt")  # fmt: skip


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_the_wheel_cannot_open_the_projects_files(mode):
    names = (
        "beside",
        "in_tests_folder",
        "relative",
        "default",
        "own_source",
        "from_cwd",
        "listed",
        "joined",
        "entered",
        "by_program",
    )
    source = dict.fromkeys(DATA, "x") | {"demo/__init__.py": READERS, "demo/tests/__init__.py": ""}
    source["demo/tests/test_a.py"] = calls(*names) + "def test_reads(): assert open('data/default.txt').read() == 'x'"
    result = run_in_checkout(source, ["demo/__init__.py", "demo/shipped.txt"], f'args = "--import-mode={mode}"')
    outcomes = result.tests
    assert outcomes.pop("test_reads") == "passed"
    assert outcomes == {f"test_{name}{suffix}": "failed" for name in names for suffix in ("", "_in_child")}
    assert result.rules("warning") == {"test-file-hidden"}
    assert "demo/__init__.py looked for data/table.txt" in result.says("test-file-hidden")


INDIRECT = {
    "src/demo/__init__.py": """
        import importlib.resources, json, multiprocessing, os, pathlib, pickle, subprocess, sys
        HERE = pathlib.Path(__file__).parent
        def read(path="data/table.txt"): open(path).close()
        def in_worker(*arguments):
            with multiprocessing.get_context("spawn").Pool(1) as pool: pool.apply(read, arguments)
        def formatted(name="vocab"): read(f"{name}.txt")
        def configured_file(): read(json.loads((HERE / "settings.json").read_text())["file"])
        def configured_module(): importlib.import_module(json.loads((HERE / "settings.json").read_text())["module"])
        def pickled(): pickle.loads((HERE / "model.pkl").read_bytes())
        def sample(): importlib.resources.files("demo.tests").joinpath("sample.txt").read_text()
        def on_sys_path(): assert any(os.path.exists(os.path.join(entry, "demo", "extra.txt")) for entry in sys.path)
        def child_in_folder(): subprocess.run([sys.executable, "-m", "generator"], cwd=os.getcwd(), check=True)
        def as_option(): subprocess.run(["sort", "--files0-from=data/table.txt"], check=True)
        def in_shell(): subprocess.run("cat 'data/table.txt' | sort", shell=True, check=True)
        def by_system(): assert os.system("sort < data/table.txt") == 0
        def optional_in_shell(): subprocess.run("cat data/table.txt || true", shell=True, check=True)
    """,
    "src/demo/tests/__init__.py": "",
    "src/single.py": "import os\nopen(os.path.join(os.path.dirname(__file__), 'single.txt'))",
    "src/demo/settings.json": '{"file": "tables/big.bin", "module": "backends.fast"}',
    "src/demo/model.pkl": b"\x80\x02ctraining.net\nNet\n.",
    "src/demo/script.py": "import os\nopen(os.path.join(os.path.dirname(__file__), 'extra.txt'))",
    "src/demo/t_test.py": "import os\ndef run(): open(os.path.join(os.path.dirname(__file__), 'extra.txt'))",
}


@pytest.mark.parametrize("is_complete", [False, True])
def test_indirect_ways_into_the_project(is_complete):
    modules = {
        "backends/fast.py": "",
        "training/net.py": "class Net: pass",
        "generator.py": "",
        "src/demo/extra.txt": "",
    }
    modules |= {"src/demo/tests/sample.txt": "", "src/single.txt": ""}
    files = dict.fromkeys(["data/table.txt", "data/given.txt", "vocab.txt", "tables/big.bin"], "")
    names = ["configured_module", "pickled", "sample", "on_sys_path", "child_in_folder"]
    if not is_complete:  # no wheel can supply these files
        names += ["in_worker", "formatted", "configured_file", "as_option", "in_shell", "by_system"]
    tests = HEAD + "".join(f"def test_{name}(): demo.{name}()\n" for name in names)
    tests += "def test_script(): subprocess.run(['python', 'src/demo/script.py'], check=True)\n"
    tests += "def test_single_module(): import runpy; runpy.run_path('src/single.py')\n"
    tests += "def test_named_like_a_test(): import demo.t_test; demo.t_test.run()\n"
    tests += "def test_optional_in_shell(): demo.optional_in_shell()\n"
    tests += "def test_given_to_worker(): demo.in_worker('data/given.txt')\n"
    source = INDIRECT | modules | files | {"tests/test_a.py": tests, "pytest.ini": "[pytest]\npythonpath = src"}
    result = run_in_checkout(source, [*INDIRECT, *modules] if is_complete else INDIRECT, 'paths = ["."]')
    outcomes = result.tests
    assert outcomes.pop("test_given_to_worker") == "passed"
    assert outcomes.pop("test_optional_in_shell") == "passed"
    if is_complete:
        assert [(each["severity"], each["where"]) for each in result.report["findings"]] == [("note", "data/table.txt")]
    else:
        assert "cannot import generator" in result.says("test-source-imported")
        assert [name for name, outcome in outcomes.items() if outcome != "failed"] == ["test_child_in_folder"]


def test_the_tests_can_pass_the_projects_files_and_modules_to_the_wheel():
    package = """
        import concurrent.futures, importlib, inspect, os, pathlib, pickle, sys, warnings
        WORDS = ("data", "tests", "demo", "plugins", "models", "pluggy", os.getcwd())
        def read(path="data/table.txt"): return open(path).read()
        def read_config(folder): return open(os.path.join(folder, "setup.cfg")).read()
        def read_in_thread(path): return concurrent.futures.ThreadPoolExecutor().submit(read, path).result()
        def read_variable(): return read(os.environ["DEMO_FILE"])
        def optional(): return read("local.cfg") if os.path.exists("local.cfg") else "default"
        def cache():
            os.makedirs("data", exist_ok=True); pathlib.Path("data/cache.txt").write_text("x"); return read("data/cache.txt")
        def shipped_first(): return "checkout" if os.path.isdir("plugins") or os.access("local.cfg", os.R_OK) else "user"
        def own_folder():
            if not os.path.exists("out"): os.mkdir("out")
            assert os.path.isdir("out")
        def read_all(paths): return {"data": [read(path) for path in paths]}["data"]
        def read_listed(path): return [read(line) for line in read(path).split()]
        def load_configured(path): return load(read(path).split('"')[1])
        def waived(): return read("user.cfg")
        def load(name): return importlib.import_module(name)
        def copy(thing): return pickle.loads(pickle.dumps(thing))
        def backend(): import backend
        def source(function): return inspect.getsource(function)
        class Reader:
            def __init__(self, path): self.path = path
            def read(self): return read(self.path)
    """
    tests = """
        import pathlib, pickle, helpers, pluggy
        ROOT = pathlib.Path(__file__).parents[1]
        class Thing: pass
        @pytest.fixture
        def reader(): return demo.Reader(ROOT / "data" / "table.txt")
        def test_relative(): assert demo.read("data/table.txt") == "x"
        def test_absolute(): assert demo.read(ROOT / "data" / "table.txt") == "x"
        @pytest.mark.parametrize("path", sorted(ROOT.glob("d*/*.csv")))
        def test_found(path): assert demo.read(path) == "x"
        def test_folder(): assert demo.read_config(".") == demo.read_config(pathlib.Path(__file__).parents[1]) == ""
        def test_object(reader): assert reader.read() == "x"
        def test_thread(): assert demo.read_in_thread("data/table.txt") == "x"
        def test_variable(monkeypatch): monkeypatch.setenv("DEMO_FILE", "data/table.txt"); assert demo.read_variable() == "x"
        def test_other_folder(monkeypatch): monkeypatch.chdir("data"); assert demo.optional() == "x"
        def test_optional(): assert demo.optional() == "default"
        def test_checkout(): assert demo.shipped_first() == "user"; demo.own_folder()
        def test_mapped(): assert len(demo.read_all(map(str, list(pathlib.Path("data").iterdir())))) == 3
        def test_lazy_listing(): assert len(demo.read_all(pathlib.Path("data").iterdir())) == 3
        def test_written(): assert demo.cache() == "x"
        def test_listed(): assert demo.read_listed("tests/list.txt") == ["x"] and demo.load_configured("tests/run.json")
        def test_waived(): assert demo.waived() == "x"
        def test_child(): subprocess.run(["python", "-c", "import demo, sys; demo.read(sys.argv[1])", "data/table.txt"], check=True)
        def test_module(): assert demo.load("plugins.mine").X and demo.load("helpers") is helpers
        def test_stub(monkeypatch): monkeypatch.syspath_prepend(ROOT / "tests/stubs"); demo.backend()
        def test_mock(monkeypatch): monkeypatch.setitem(sys.modules, "backend", helpers); demo.backend()
        def test_pickle(): assert demo.copy(Thing()) and demo.copy(pluggy.HookimplMarker('x')) and demo.copy(os.stat) is os.stat
        def test_source(): assert "def test_source" in demo.source(test_source)
        def test_warning_level():
            with pytest.warns(UserWarning) as caught: import demo.old
            assert caught[0].filename == __file__
    """
    shipped = {"demo/__init__.py": package, "demo/old.py": "import warnings; warnings.warn('old', stacklevel=2)"}
    files = dict.fromkeys(["data/table.txt", "data/a.csv", "data/local.cfg", "local.cfg", "user.cfg", "out/a"], "x")
    write(
        shipped
        | files
        | {"setup.cfg": "", "plugins/mine.py": "X = 1", "tests/helpers.py": "", "tests/stubs/backend.py": ""}
        | {"tests/list.txt": "models/a.bin", "models/a.bin": "x", "tests/run.json": '"models.net"', "models/net.py": ""}
    )
    waiver = '[[allow]]\nrule = "test-file-hidden"\nwhere = "user.cfg"\nreason = "users have one"'
    result = suite({"tests/test_a.py": tests}, waiver, package=shipped)
    assert result.status == 0
    assert list(result.tests.values()) == ["passed"] * 22
    assert {finding["where"]: finding["severity"] for finding in result.report["findings"]} == {
        "local.cfg": "note",  # the wheel did without these
        "plugins": "note",
        "out": "note",
        "data": "note",
        "user.cfg": "note",
        "pytest": "note",  # DEMO_FILE was set
    }


@pytest.mark.parametrize(
    ("ships_tests", "arguments"), [(False, ""), (True, "--import-mode=importlib"), (True, "--pyargs demo")]
)
def test_tests_inside_the_package_keep_their_ids_helpers_and_data(ships_tests, arguments):
    code = {"__init__.py": '"""\n>>> 1\n1\n"""\nWHERE = __file__'}
    tests = {
        "conftest.py": "import pytest\n@pytest.fixture\ndef one(): return 1",
        "tests.py": "from . import WHERE\ndef test_where(): assert 'site-packages' in WHERE",
        "_testutils.py": "",
        "sub/__init__.py": "",
        "sub/tests/__init__.py": "",
        "sub/tests/util.py": "import pathlib\nDATA = pathlib.Path(__file__).resolve().parent / 'data.txt'",
        "sub/tests/test_a.py": "from ... import _testutils\nfrom .util import DATA\ndef test_data(one): assert DATA.read_text() == 'x'\ndef test_fails(one): assert one == 2",
        "unit_tests/__init__.py": "",
        "unit_tests/shared.py": "",
        "unit_tests/test_b.py": "from . import shared\ndef test_b(): pass",
    }
    others = {"usage.rst": ">>> 1 + 1\n3\n", "sub/tests/data.txt": "x"}
    ini = (
        "[pytest]\npython_files = test_*.py tests.py\ntestpaths = src\naddopts = --doctest-modules --doctest-glob=*.rst"
    )
    source = {f"src/demo/{name}": text for name, text in (code | tests | others).items()} | {"pytest.ini": ini}
    shipped = [*code, *tests] if ships_tests else [*code, "sub/__init__.py"]
    result = run_in_checkout(source, [f"src/demo/{name}" for name in shipped], f'args = "{arguments}"')
    assert {test["id"].removeprefix("src/demo/"): test["outcome"] for test in result.report["tests"]} == {
        "__init__.py::demo": "passed",
        "tests.py::test_where": "passed",
        "sub/tests/test_a.py::test_data": "passed",
        "sub/tests/test_a.py::test_fails": "failed",
        "unit_tests/test_b.py::test_b": "passed",
        "usage.rst::usage.rst": "failed",
    }
    assert {finding["rule"] for finding in result.report["findings"]} == {"test-failed"}
    assert "assert 1 == 2" in result.says("test-failed")


def test_a_shipped_module_that_is_only_named_like_a_test_is_the_wheels():
    code = {"demo/__init__.py": "from .t_test import run", "demo/t_test.py": "def run(): open(__file__ + '.txt')"}
    result = run_in_checkout(code | {"demo/t_test.py.txt": "", "test_a.py": HEAD + "def test_a(): demo.run()"}, code)
    assert result.tests == {"test_a": "failed"}


def test_compiled_code_that_opens_a_file_of_the_project():
    library = compile_c("""
        #include <stdio.h>
        int own(void) { return !!fopen("./data/table.bin", "r"); }
        int unused(void) { return !!fopen("data/unused.bin", "r"); }
        int given(const char *path) { return !!fopen(path ? path : "data/given.bin", "r"); }
    """)
    tests = """
        library = ctypes.CDLL(os.path.dirname(demo.__file__) + "/libdemo.so")
        def test_a(): assert library.own() and library.given(b"data/given.bin")
    """
    write({f"data/{name}.bin": "" for name in ("table", "unused", "given")})
    result = suite(tests, package=PACKAGE | {"demo/libdemo.so": library})
    assert result.tests == {"test_a": "passed"}
    assert [(finding["rule"], finding["where"]) for finding in result.report["findings"]] == [
        ("test-file-opened", "data/table.bin")
    ]


def test_a_folder_that_the_wheel_ships_without_its_init_file_is_a_namespace():
    code = {"demo/__init__.py": "from .native import core", "demo/native/core.py": ""}
    tests = HEAD + "def test_a(): import demo.native.core\ndef test_b(): from demo.native import ONLY_IN_SOURCE"
    result = run_in_checkout(code | {"demo/native/__init__.py": "ONLY_IN_SOURCE = 1", "test_a.py": tests}, code)
    assert result.tests == {"test_a": "passed", "test_b": "failed"}
    assert result.errors == {"test-failed"}


def test_the_tests_cannot_complete_the_installed_wheel():
    package = {"demo/__init__.py": "import os\nHERE = os.path.dirname(__file__)\nopen(HERE + '/cache', 'w').write('1')"}
    package |= dict.fromkeys(["demo/stale.py", "demo/current.py"], "old")
    package |= {"demo/settings": "", "demo/save.py": "import demo\nopen(demo.HERE + '/settings', 'w').write('1')"}
    write(package | {"demo/table.txt": "x", "demo/cache": "0"})
    tests = """
        import demo.save, shutil
        def test_copy(): shutil.copy("demo/table.txt", demo.HERE)
        def test_generate(): os.system("printf new > demo/stale.py; printf old > demo/current.py")
    """
    result = suite(tests, package=package)
    assert [(each["rule"], each["where"]) for each in result.report["findings"]] == [
        ("test-wheel-changed", "demo/stale.py"),
        ("test-wheel-changed", "demo/table.txt"),
    ]


def test_lazy_modules_and_odd_objects_do_not_disturb_the_guards():
    tests = """
        class Lazy(type(sys)):
            __dict__ = property(lambda self: 1 / 0)
        class NoPath:
            __dict__ = property(lambda self: 1 / 0)
            def __fspath__(self): raise ValueError
        sys.modules["lazy"] = Lazy("lazy")
        def test_a():
            with pytest.raises(FileNotFoundError): demo.read(NoPath())
    """
    write({"data/table.txt": "x"})
    package = {"demo/__init__.py": "def read(_): import lazy; open('data/table.txt')"}
    assert suite(tests, package=package).tests == {"test_a": "passed"}
