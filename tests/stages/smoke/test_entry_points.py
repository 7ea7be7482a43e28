"""Entry points, shipped scripts and .pth files."""

import pytest
from support.smoke import ENTRY_POINTS, smoke, wheres

pytestmark = pytest.mark.usefixtures("offline")

CLI = """
    import functools
    def plain(argv=None): raise SystemExit("it ran")
    def needs_argument(argv): pass
    def generator(): yield
    async def asynchronous(): pass
    @functools.wraps(needs_argument)
    def decorated(): pass
    class App:
        def __init__(self): raise SystemExit("it ran")
        def method(self): pass
    VALUE = 1
"""


def test_console_scripts_can_be_called_without_arguments():
    sound, faulty = (
        ["plain", "decorated", "App"],
        ["needs_argument", "asynchronous", "generator", "App.method", "VALUE"],
    )
    lines = "".join(f"{name} = demo.cli:{name}\n" for name in sound + faulty)
    result = smoke({"demo/cli.py": CLI, ENTRY_POINTS: f"[console_scripts]\n{lines}"})
    assert wheres(result) == {f"{name} = demo.cli:{name}": "smoke-entry-point" for name in faulty}


def test_a_module_that_starts_its_program_at_import_is_read_and_not_run():
    program = "def main(): raise SystemExit('it ran')\ndef run(argv): pass\nmain()"
    lines = "".join(f"{name} = demo.cli:{name}\n" for name in ("main", "run", "absent"))
    files = {"demo/cli.py": program, "demo/app.py": "def start(): raise SystemExit('it ran')\nexit(start())"}
    result = smoke(files | {ENTRY_POINTS: f"[console_scripts]\n{lines}app = demo.app:start"})
    assert set(wheres(result)) == {"run = demo.cli:run", "absent = demo.cli:absent"}


def test_entry_points_of_other_groups_resolve():
    text = """
        [host.plugins]
        value = demo.cli:VALUE
        module = demo.cli
        no_name = demo.cli:absent
        no_module = demo.gone
        colon = demo:cli
        unknown = demo.needs_six
        [demo.plugins]
        own = demo.needs_six
        [pytest11]
        plugin = demo.needs_pytest
    """
    files = {"demo/cli.py": CLI, "demo/needs_six.py": "import six", "demo/needs_pytest.py": "import pytest"}
    result = smoke(files | {ENTRY_POINTS: text})
    assert set(wheres(result)) == {
        "host.plugins: no_name = demo.cli:absent",
        "host.plugins: no_module = demo.gone",
        "demo.plugins: own = demo.needs_six",
    }
    assert set(wheres(result, "warning")) == {
        "host.plugins: unknown = demo.needs_six",
        "host.plugins: colon = demo:cli",
    }


def test_the_imports_of_shipped_scripts_work(tmp_path):
    scripts = {
        "sound": f"import demo\nopen({str(tmp_path / 'ran')!r}, 'w')\ntry: import six\nexcept ImportError: pass",
        "optional": "def plot(): import six",
        "own_path": "import sys; sys.path.append('elsewhere')\nimport helper",
        "no_module": "from demo.gone import main",
        "no_name": "if __name__ == '__main__':\n    from demo import main",
        "in_function": "def main():\n    import demo.gone",
        "undeclared": "import six",
        "after_path": "import sys; sys.path.insert(0, '..')\nimport demo.gone",
        "in_try": "try:\n    import demo.gone\nexcept KeyboardInterrupt: pass",
        "gives_up": "try:\n    import demo.gone\nexcept ImportError:\n    print('no demo'); sys.exit(1)",
        "yoda": 'if "__main__" == __name__:\n    import demo.gone',
    }
    result = smoke({f"demo-1.0.data/scripts/{name}": f"#!python\n{text}" for name, text in scripts.items()})
    failed = {f["where"].rpartition("/")[2] for f in result.report["findings"] if f["rule"] == "smoke-script-import"}
    assert failed == scripts.keys() - {"sound", "optional", "own_path"}
    assert not (tmp_path / "ran").exists()


def test_pth_files_run():
    files = {"sound.pth": "demo\nimport demo\n", "broken.pth": "# start\nimport gone\n", "demo/weights.pth": "import x"}
    result = smoke(files | {"editable.pth": "/build/src\n", "ignored.pth": "from demo import hook\n"})
    assert wheres(result) == dict.fromkeys(["broken.pth", "editable.pth", "ignored.pth"], "smoke-pth")
    assert "line 2 fails whenever Python starts: ModuleNotFoundError" in result.says("smoke-pth")
    assert "SIGABRT" in smoke({"crash.pth": "import os; os.abort()\n"}).says("smoke-pth")


def test_the_packages_in_a_folder_that_a_pth_file_adds_are_imported():
    files = {"sound/__init__.py": "import sound.part", "sound/part.py": "", "faulty/__init__.py": "1 / 0"}
    result = smoke({f"demo_sdk/{name}": text for name, text in files.items()} | {"demo.pth": "demo_sdk\n"})
    assert (wheres(result), wheres(result, "warning")) == ({"faulty": "smoke-import"}, {})


def test_the_text_is_checked_where_the_import_cannot_finish():
    files = {
        "demo/plugin.py": "import pytest\ndef hook(): pass",
        "demo/cli.py": "from . import tool\ndef run(): pass",
        "demo/tool.py": "main()",
        ENTRY_POINTS: "[pytest11]\na = demo.plugin:hook\nb = demo.plugin:absent\n"
        "[console_scripts]\nc = demo.cli:run\nd = demo.cli:absent",
    }
    assert set(wheres(smoke(files))) == {"pytest11: b = demo.plugin:absent", "d = demo.cli:absent"}
