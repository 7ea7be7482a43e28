"""Every module compiles on the oldest Python that the wheel declares."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import check, make_wheel, write

from wheel_check.formats.wheel import read_wheel
from wheel_check.host.pythons import find_executable
from wheel_check.stages.smoke.import_paths import Reach, imports_in
from wheel_check.stages.smoke.syntax import oldest_declared
from wheel_check.util.process import GUEST

MATCH = "def pick(x):\n    match x:\n        case 1: return 'one'\n"
# Source -> the oldest minor version of Python that compiles it.
SAMPLES = {
    "with (open('a')): pass": 6,
    "with (a, b): pass": 6,
    "with a as (b), c as (d, e): pass": 6,
    "with (a) as b: (c)": 6,
    "a[(*b, 1)]": 6,
    "@a.b(c[0])\ndef f(): pass": 6,
    "match = case = type = 1": 6,
    "f'{a!r:>{b}} {c[\"d\"]}\\n'": 6,
    "f'''{a['b'] +\n c}'''": 6,
    "try: pass\nexcept (A, B): pass": 6,
    "from __future__ import annotations": 7,
    "f'a={a} {{a=}} {a==b} {a:=5} {dict(a=1)}'": 6,
    "f'{a=}'": 8,
    "f'sum: {a + b = :>5} and {c}'": 8,
    "(a := 1)": 8,
    "def f(a, /): pass": 8,
    "é = 1\nwith (é as b,\n      c as d,  # why\n): pass": 9,
    "@a[0].b\ndef f(): pass": 9,
    MATCH: 10,
    "try: pass\nexcept* A: pass": 11,
    "a[1, *b]": 11,
    "def f(*a: *b): pass": 11,
    "type A = int": 12,
    "class A[T]: pass": 12,
    "f'{a['b']}'": 12,
    "f'{f'{a}'}'": 12,
    "f'{\"\\n\".join(a)}'": 12,
    "f'{a +\n b}'": 12,
    "f'''{a  # why\n}'''": 12,
    "class A[T = int]: pass": 13,
}


def rejected_by(python, minor):
    files = {source: str(write({f"{number}.py": source}) / f"{number}.py") for number, source in enumerate(SAMPLES)}
    write({"request.json": json.dumps({"files": files, "answer": "answer.json", "minor": minor})})
    subprocess.run([python, "-I", "-S", GUEST / "compile_check.py", "request.json"], check=True)
    return set(json.loads(Path("answer.json").read_text()))


@pytest.mark.parametrize("minor", [6, 8, 9, 11, 13])
def test_each_python_gives_the_right_answer_for_itself_and_all_older_ones(minor):
    python = sys.executable if minor == sys.version_info.minor else find_executable(f"3.{minor}")
    if not python:
        pytest.skip(f"needs Python 3.{minor}")
    for oldest in range(6, minor + 1):
        assert rejected_by(python, oldest) == {source for source, needed in SAMPLES.items() if needed > oldest}, oldest


@pytest.mark.parametrize(
    ("tag", "requires", "oldest"),
    [
        ("cp39-abi3-linux_x86_64", "", 9),
        ("cp39-abi3-linux_x86_64", ">=3.10.4", 10),
        ("cp311-cp311-linux_x86_64", ">=3.8", 11),
        ("py2.py3-none-any", ">=2.7,!=3.0.*,!=3.1.*", 2),
        ("py3-none-any", ">3.8", 8),  # 3.8.1 is greater than 3.8
        ("py3-none-any", "", None),
        ("py3-none-any", "not a version", None),
    ],
)
def test_the_oldest_declared_python(tag, requires, oldest):
    assert oldest_declared(read_wheel(make_wheel(tag=tag, metadata=f"Requires-Python: {requires}\n"))) == oldest


@pytest.mark.parametrize(
    ("source", "reach"),
    [
        ("from . import new", Reach.CERTAIN),
        ("def f():\n    from demo.new.deep import x", Reach.CERTAIN),
        ("try: import demo.new\nexcept ImportError: pass", Reach.CERTAIN),  # that does not catch a SyntaxError
        ("try: import demo.new\nexcept (ImportError, SyntaxError): pass", Reach.GUARDED),
        ("with suppress(Exception): import demo.new", Reach.GUARDED),
        ("if sys.version_info >= (3, 10): import demo.new", Reach.GUARDED),
        ("if sys.version_info >= (3, 9): import demo.new", Reach.CERTAIN),
        ("if sys.version_info[:2] > (3, 9): import demo.new", Reach.GUARDED),
        ("if sys.version_info < (3, 10): pass\nelse: import demo.new", Reach.GUARDED),
        ("def f():\n    if sys.version_info < (3, 10): return\n    import demo.new", Reach.GUARDED),
        ("if PY310: import demo.new", Reach.GUARDED),
        ("if typing.TYPE_CHECKING: import demo.new", Reach.GUARDED),
        ("if hasattr(ast, 'Match'): import demo.new", Reach.POSSIBLE),
        ("def f(): import demo.new\nif sys.version_info >= (3, 10): f()", Reach.POSSIBLE),
    ],
)
def test_how_surely_python_3_9_runs_an_import(source, reach):
    assert imports_in(source.encode(), "demo", 9)["demo.new"] is reach


def test_import_module_with_a_constant_counts_as_an_import():
    source = b"new = importlib.import_module('.new', __package__)\nimportlib.import_module(name)"
    assert imports_in(source, "demo", 9) == {"demo": Reach.CERTAIN, "demo.new": Reach.CERTAIN}


@pytest.mark.usefixtures("offline")
def test_only_a_file_that_users_reach_is_an_error():
    files = {
        "demo/__init__.py": "import sys\nfrom . import api\nif sys.version_info >= (3, 10): from . import _new",
        "demo/api.py": "def pick():\n    from .modes import pick",
        "demo/modes.py": MATCH,
        "demo/_new/__init__.py": "from . import inner",
        "demo/_new/inner.py": MATCH,
        "demo/unused.py": MATCH,
        "demo/templates/project.py": MATCH,
        "demo/tests/data.py": "print 'old'",
    }
    result = check("smoke", make_wheel(files, metadata="Requires-Python: >=3.9\n"))
    found = [(each["severity"], each["where"]) for each in result.report["findings"] if each["rule"] == "smoke-syntax"]
    assert found == [("error", "demo/modes.py"), ("warning", "demo/unused.py")]
    assert "line 2, does not compile on Python 3.9" in result.says("smoke-syntax")
    assert "1 file cannot be compiled" in result.says("smoke-syntax")
    assert check("smoke", make_wheel(files, metadata="Requires-Python: >=3.10\n")).report["findings"] == []


@pytest.mark.usefixtures("offline")
def test_a_main_module_is_compiled_and_an_undeclared_oldest_python_only_warns():
    files = {"demo/__init__.py": MATCH, "demo/__main__.py": "print 'old'"}
    result = check("smoke", make_wheel(files))
    found = [(each["severity"], each["where"]) for each in result.report["findings"] if each["rule"] == "smoke-syntax"]
    assert found == [("error", "demo/__main__.py"), ("warning", "demo/__init__.py")]
    assert "declares no oldest Python" in result.says("smoke-syntax")
