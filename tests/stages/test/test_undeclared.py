"""Packages that the wheel imports, and that only the tests' requirements brought."""

import textwrap

import pytest
from support import check, make_wheel, write

from wheel_check.stages.test.import_sites import ImportSites

TESTS = """
    import demo.compat, demo.testing, demo.lazy, demo.guarded, importlib
    def test_a():
        demo.lazy.feature(); demo.lazy.accident(); demo.lazy.by_name(); demo.lazy.load("pygments")
"""
PACKAGE = {
    "demo/__init__.py": "",
    "demo/compat.py": "from packaging.version import Version\nimport six",
    "demo/testing.py": "import pytest, pluggy",
    "demo/guarded.py": "try: import pygments\nexcept ImportError: pass",
    "demo/lazy.py": """
        import importlib
        def feature(): import plotter, plotter_base
        def accident(): import tool_base
        def by_name(): importlib.import_module("iniconfig")
        def load(name): importlib.import_module(name)
    """,
}
DECLARED = """Requires-Dist: packaging
Requires-Dist: iniconfig
Requires-Dist: tool
Provides-Extra: plot
Requires-Dist: plotter; extra == "plot"
"""


@pytest.mark.parametrize(
    ("metadata", "config", "findings"),
    [
        (
            "Provides-Extra: test\nRequires-Dist: six; extra == 'test'\n",
            "",
            dict.fromkeys(["packaging", "six", "tool-base", "iniconfig"], "test-undeclared-import")
            | dict.fromkeys(["plotter", "plotter-base"], "test-undeclared-optional"),
        ),
        (DECLARED, 'environment.user-supplied = ["six"]', {}),
    ],
    ids=["undeclared", "declared"],
)
def test_packages_that_are_there_by_accident(local_wheels, metadata, config, findings):
    for name in ("plotter", "tool"):
        make_wheel(name=f"{name}_base", folder=local_wheels)
        make_wheel(name=name, metadata=f"Requires-Dist: {name}-base\n", folder=local_wheels)
    write({"test_a.py": TESTS, "requirements-test.txt": "six\nplotter\ntool\n"})
    config += '\ntest.requires = ["-r requirements-test.txt"]'
    result = check("test", make_wheel(PACKAGE, metadata=metadata), config=config)
    assert result.tests == {"test_a": "passed"}
    assert {finding["where"]: finding["rule"] for finding in result.report["findings"]} == findings


def test_a_pytest_plugin_may_import_pytest(offline):
    write({"test_a.py": "def test_a(answer): assert answer == 42"})
    files = {
        "demo/__init__.py": "import pytest, packaging\n@pytest.fixture\ndef answer(): return 42",
        "demo-1.0.dist-info/entry_points.txt": "[pytest11]\ndemo = demo\n",
    }
    result = check("test", make_wheel(files))
    assert result.status == 0
    assert result.report["findings"] == []


@pytest.mark.parametrize(
    ("source", "is_guarded"),
    [
        ("try:\n    import x  # 1\nexcept (OSError, ImportError): pass", True),
        ("try:\n    import x  # 1\nexcept: pass", True),
        ("try:\n    import x  # 1\nexcept KeyError: pass", False),
        ("try: import y\nexcept ImportError:\n    import x  # 1", False),
        ("with suppress(ModuleNotFoundError):\n    import x  # 1", True),
        ("if find_spec('x'):\n    import x  # 1", True),
        ("if torch.cuda.is_available():\n    import x  # 1", False),
        ("if sys.version_info < (3, 99):\n    import x  # 1", False),
        ("def f():\n    if not HAS_X: return\n    import x  # 1", True),
        ("def f(kind):\n    match kind:\n        case 'x':\n            import x  # 1", False),
        ("try:\n    def f():\n        import x  # 1\nexcept ImportError: pass", False),
        ("def f():\n    import x  # 1\ntry:\n    f()  # 2\nexcept ImportError: pass", True),
        ("def f():\n    import x  # 1\ntry:\n    f()  # 2\nexcept Exception: pass", False),
    ],
)
def test_what_guards_an_import(tmp_path, source, is_guarded):
    """The comments number the frames of the stack."""
    (tmp_path / "m.py").write_text(textwrap.dedent(source))
    stack = tuple(("m.py", number) for number, line in enumerate(source.splitlines(), 1) if "#" in line)
    assert ImportSites(tmp_path).is_guarded(stack) == is_guarded
