"""The tests must use the wheel in some way."""

import pytest
from support import check, compile_c, make_wheel, write

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.parametrize(
    ("body", "errors"),
    [
        ("assert importlib.util.find_spec('demo') and importlib.metadata.version('demo')", {"test-wheel-unused"}),
        ("subprocess.run(['python', '-I', '-c', 'import demo'], env={'PATH': os.environ['PATH']}, check=True)", set()),
        ("assert os.system('demo-tool') == 0", set()),
        ("ctypes.CDLL(sysconfig.get_path('platlib') + '/demo/libdemo.so')", set()),
    ],
    ids=["unused", "subprocess", "script", "library"],
)
def test_a_wheel_that_no_test_uses_is_an_error(body, errors):
    files = {
        "demo/__init__.py": "",
        "demo/libdemo.so": compile_c("int x;"),
        "demo-1.0.data/scripts/demo-tool": "#!/bin/sh",
    }
    head = "import ctypes, importlib.metadata, importlib.util, os, subprocess, sysconfig\n"
    write({"demo/__init__.py": "", "test_a.py": f"{head}def test_a(): {body}"})
    result = check("test", make_wheel(files))
    assert result.tests == {"test_a": "passed"}
    assert result.errors == errors
