"""Imports that crash, exit or hang."""

import pytest
from support import SUFFIX, compile_c, extension
from support.smoke import C, smoke, wheres

pytestmark = pytest.mark.usefixtures("offline")
WITH_THREAD = "import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()\n"


@pytest.mark.parametrize(
    ("files", "rule", "words"),
    [
        ({C: ("*(volatile int*)0 = 1", "")}, "smoke-crash", ["demo._c", "SIGSEGV"]),
        ({"demo/__init__.py": "from . import _c", C: ("abort()", "")}, "smoke-crash", ["SIGABRT", C]),
        ({C: ("exit(0)", "")}, "smoke-exit", ["demo._c", "status 0"]),
        ({"demo/__init__.py": "import sys; sys.exit(0)"}, "smoke-exit", ["demo"]),
        ({"demo/__init__.py": "import os; os._exit(0)"}, "smoke-exit", ["demo"]),
        ({"demo/__init__.py": "import atexit, os; atexit.register(os.abort)"}, "smoke-crash", ["at exit"]),
        ({"demo/__init__.py": "import time\ndef stuck(): time.sleep(99)\nstuck()"}, "smoke-hang", ["in stuck"]),
        (
            {
                C: (
                    "sigset_t s; sigfillset(&s); sigprocmask(SIG_BLOCK, &s, 0); for (;;) sleep(1)",
                    "#include <signal.h>",
                )
            },
            "smoke-hang",
            [C],
        ),
        (
            {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nx = demo:main"},
            "smoke-entry-point",
            ["demo:main"],
        ),
        ({"demo/__init__.py": "import os; os.kill(os.getppid(), 9)"}, "smoke-crash", []),
    ],
)
def test_imports_that_end_badly(files, rule, words):
    files = {name: extension(init=data[0], extra=data[1]) if name == C else data for name, data in files.items()}
    result = smoke(files, "smoke.timeout = 2")
    assert result.status == 1
    assert all(word in result.says(rule) for word in words)


def test_a_crash_is_reported_even_if_a_second_try_passes(tmp_path):
    once = 'if (!mkdir("%s", 0700)) abort()'
    constructor = "#include <Python.h>\n__attribute__((constructor)) static void f(void) { %s; }"
    files = {
        "demo/__init__.py": WITH_THREAD,
        C: extension(init=once % (tmp_path / "a")),
        "demo/plain.py": f"import os\nif not os.path.exists('{tmp_path}/c'): os.mkdir('{tmp_path}/c'); os.abort()",
        "demo/libonce.so": compile_c(constructor % (once % (tmp_path / "b"))),
    }
    result = smoke(files)
    assert wheres(result) == {"demo._c": "smoke-crash", "demo/libonce.so": "smoke-crash"}
    assert wheres(result, "warning") == {"demo.plain": "smoke-crash"}
    assert "SIGABRT on one try" in result.says("smoke-crash")


def test_a_failure_that_only_a_fork_causes_is_no_error():
    not_in_fork = "import demo, os\nif os.getpid() != demo.PID: %s"
    files = {
        "demo/__init__.py": WITH_THREAD + "import os; PID = os.getpid()",
        "demo/aborts/__init__.py": not_in_fork % "os.abort()",
        f"demo/aborts/_c{SUFFIX}": extension(),
        "demo/raises/__init__.py": not_in_fork % "1 / 0",
        f"demo/raises/_c{SUFFIX}": extension(),
        "demo/plain.py": not_in_fork % "1 / 0",
    }
    result = smoke(files)
    assert result.status == 0
    assert wheres(result, "warning") == {"demo.aborts": "smoke-crash"}
