"""Importing all other Python modules."""

from pathlib import Path

import pytest
from support import SUFFIX, extension, write
from support.smoke import C, smoke

pytestmark = pytest.mark.usefixtures("offline")


def listed(result):
    """Module -> cause, from the one warning."""
    (finding,) = result.report["findings"]
    assert (finding["rule"], finding["severity"]) == ("smoke-other-modules", "warning")
    lines = (line.split(": ", 1) for line in finding["detail"].splitlines())
    return {module: cause for modules, cause in lines for module in modules.split(", ")}


def test_all_failures_are_one_warning():
    files = {
        "demo/a_crash.py": "import os; os.abort()",
        "demo/b_exit.py": "raise SystemExit(0)",
        "demo/c_hang.py": "import time; time.sleep(99)",
        "demo/d_sound.py": "",
        "demo/e_package/__init__.py": "import six",
        "demo/e_package/inner.py": "",
        "demo/f_own.py": "from .gone import x",
        "demo/g_folder/syntax.py": "print 1",
        "demo/h_gone.py": "import os; os._exit(0)",
        "demo/skipped.py": "1 / 0",
    }
    result = smoke(files, 'smoke = { timeout = 1, skip-imports = ["demo.skip*"] }')
    assert result.status == 0
    causes = listed(result)
    assert causes.pop("demo.g_folder.syntax").startswith("SyntaxError")
    assert causes == {
        "demo.a_crash": "the process was killed by SIGABRT",
        "demo.b_exit": "SystemExit: 0",
        "demo.c_hang": "it hung",
        "demo.e_package": "ModuleNotFoundError: No module named 'six'",
        "demo.f_own": "ModuleNotFoundError: No module named 'demo.gone'",
        "demo.h_gone": "the process exited with status 0",
    }


def test_the_order_of_imports_neither_hides_nor_causes_a_failure():
    exclusive = "import demo\nassert not hasattr(demo, 'backend')\ndemo.backend = 1"
    files = {
        "demo/a_provider.py": "import xml.dom.minidom",
        "demo/b_forgetful.py": "import xml; xml.dom.minidom",
        "demo/m_breaks_path.py": "import sys; sys.path.clear()",
        "demo/n_sound.py": "import csv",
        "demo/one.py": exclusive,
        "demo/other.py": exclusive,
    }
    assert list(listed(smoke(files))) == ["demo.b_forgetful"]


def test_a_crash_that_another_module_causes_says_so():
    exclusive = "import demo, os\nif hasattr(demo, 'backend'): os.abort()\ndemo.backend = 1"
    message = "the process was killed by SIGABRT after other modules, but not when it was imported alone"
    assert listed(smoke({"demo/a.py": exclusive, "demo/b.py": exclusive})) == {"demo.a": message, "demo.b": message}


def test_only_the_imports_of_a_main_module_run():
    files = {
        "demo/__main__.py": "from .gone import main\nif __name__ == '__main__': main()",
        "demo/tool/__init__.py": "",
        "demo/tool/__main__.py": "from . import cli\ncli.start()",
        "demo/tool/cli.py": "def start(): 1 / 0",
    }
    assert list(listed(smoke(files))) == ["demo.__main__"]


def test_modules_that_are_not_meant_to_import_here(tmp_path):
    run = f"def main(): open({str(tmp_path / 'ran')!r}, 'w')\n"
    files = {
        "demo/__main__.py": run + "main()",
        "demo/tool.py": f"import sys\n{run}sys.exit(main())",
        "demo/uses_tool.py": "from . import tool",
        "demo/tests/__init__.py": "1 / 0",
        f"demo/tests/_c{SUFFIX}": extension(),
        C: extension(),
        "demo/_c.cpython-37m-x86_64-linux-gnu.so": extension(extra="void PyOld(void);", init="PyOld()"),
        "demo/examples/__init__.py": "1 / 0",
        "program.py": run + "main()",
        "demo/templates/app.py": "class {{ name }}: pass",
        "demo/new/templates/__init__.py": "",
        "demo/new/templates/app.py": "name = {{ name }}",
        "demo/kernel_template.py": "def ${name}(): pass",
        "demo/_windows.py": "1 / 0",
        "demo/registry.py": "import winreg",
        "demo/plot.py": "try:\n    import yaml\nexcept ImportError:\n    raise ImportError('install demo[plot]')",
        "demo/old.py": "import tomli",
        "demo/compat.py": "import sys\nif sys.version_info >= (3, 99):\n    from . import _future",
        "demo/_future.py": "new syntax here",
        "demo/forks.py": "import os; os.fork()",
    }
    metadata = "Requires-Dist: PyYAML; extra == 'plot'\nRequires-Dist: tomli; python_version < '3'\n"
    assert smoke(files, metadata=metadata).report["findings"] == []
    assert not (tmp_path / "ran").exists()


def test_the_imports_of_a_program_are_checked_without_running_it():
    assert "demo.gone" in listed(smoke({"demo/tool.py": "from .gone import main\nmain()"}))["demo.tool"]


def test_a_module_does_not_get_the_users_folders(tmp_path):
    write({"home/.demo/settings": "", "data": ""})
    files = {
        "demo/reset.py": "import os, shutil; shutil.rmtree(os.path.expanduser('~/.demo'), ignore_errors=True)",
        "demo/wipe.py": "import os, pathlib; pathlib.Path(os.environ['PWD'], 'data').unlink(missing_ok=True)",
    }
    assert smoke(files, env={"HOME": str(tmp_path / "home"), "PWD": str(Path.cwd())}).report["findings"] == []
    assert Path("home/.demo/settings").exists()
    assert Path("data").exists()


def test_a_syntax_error_is_found_in_a_module_that_no_import_reaches():
    files = {"demo/viz/__init__.py": "import six", "demo/viz/plot.py": "print 1", "demo/examples/old.py": "print 1"}
    result = smoke(files, metadata="Requires-Dist: six; extra == 'viz'\n")
    assert "1 file cannot be compiled: demo/viz/plot.py" in result.says("smoke-syntax")
