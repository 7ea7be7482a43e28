"""What is read from the text of a wheel's modules."""

import ast
import importlib.util
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheel_check.stages.smoke.sources import Sources

MODULES = ["p/__init__.py", "p/a.py", "p/b.py", "p/q/__init__.py", "p/q/a.py", "p/q/start.py"]
STATEMENTS = [
    "import p.a",
    "import p.b as a",
    "from . import a",
    "from .. import a as b",
    "from .. import (\n    a,  # b, or not\n)",
    "from .. import (\n    a,\n    b,\n)",
    "from ..b import a",
    "from p import b  # , a",
    "def f():\n    import p.a",
    "try:\n    import p.b\nexcept ImportError:\n    pass",
]


def sources_with(text):
    with tempfile.TemporaryDirectory() as site:
        for name in MODULES:
            Path(site, name).parent.mkdir(exist_ok=True)
            Path(site, name).write_text(text if name == "p/q/start.py" else "")
        return Sources(SimpleNamespace(names=MODULES, dist_info="p.dist-info"), Path(site))


@settings(max_examples=50)
@given(st.lists(st.sampled_from(STATEMENTS), max_size=3).map("\n".join))
def test_the_imports_are_those_that_the_parser_finds_at_the_top_level(text):
    expected = {"p", "p.q", "p.q.start"}
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            expected.add(node.names[0].name)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), "p.q")
            expected |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    sources = sources_with(text)
    assert sources.always_imported_by("p.q.start") == expected & sources.files.keys()


@pytest.mark.parametrize(
    ("text", "is_program"),
    [
        ("main()", True),
        ("raise SystemExit(main(sys.argv))", True),
        ("arguments = parser.parse_args()", True),
        ("if __name__ == '__main__':\n    main()", False),
        ("options = argparse.ArgumentParser().parse_args()", True),
        ("def main(): pass", False),
        ("try:\n    main()\nexcept KeyboardInterrupt:\n    pass", True),
        ("with lock:\n    sys.exit(main(sys.argv))", True),
        ("if len(sys.argv) > 1:\n    usage()\nelse:\n    main()", True),
        ("typer.run(main)", True),
        ("asyncio.run(main())", True),
        ("if __name__ == '__main__' and sys.argv:\n    main()", False),
        ("DEFAULTS = parser.parse_args([])", False),
        ("group.add_command(main)", False),
        ("run = lambda: main()", False),
        ('"""Usage:\n\nmain()\n"""', False),
        ("x = domain()", False),
    ],
)
def test_a_program_is_a_module_that_calls_main_with_no_guard(text, is_program):
    assert bool(sources_with(text).programs) == is_program
