"""Environment variables that change while the tests run."""

import pytest
from support.suites import suite

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.parametrize(
    ("files", "affected"),
    [
        ({"conftest.py": "os.environ['DEMO_FAST'] = '0'"}, 2),
        ({"conftest.py": "os.environ['DEMO_FAST'] = '0'; import demo.lazy; os.environ['DEMO_FAST'] = '1'"}, 2),
        ({"conftest.py": "@pytest.fixture(autouse=True, scope='session')\ndef f(): del os.environ['DEMO_FAST']"}, 2),
        ({"test_0.py": "def test_0(monkeypatch): monkeypatch.setenv('DEMO_FAST', '0')"}, 1),
        (
            {
                "test_0.py": "from unittest import mock\ndef test_0():\n    with mock.patch.dict(os.environ, DEMO_FAST='0'): pass"
            },
            1,
        ),
        ({"test_0.py": "from unittest import mock\n@mock.patch.dict(os.environ, clear=True)\ndef test_0(): pass"}, 1),
        ({"test_0.py": "from unittest import mock\n@mock.patch.dict(os.environ, OTHER='1')\ndef test_0(): pass"}, 0),
        ({"test_0.py": "def test_0(monkeypatch): monkeypatch.setenv('DEMO_FAST', '1')"}, 0),
    ],
)
def test_protected_variables(files, affected):
    package = {"demo/__init__.py": "import os; os.environ['DEMO_OWN'] = 'set in production too'", "demo/lazy.py": ""}
    files = {"test_a.py": "def test_a(): pass\ndef test_b(): pass"} | files
    result = suite(files, 'protect-env = ["DEMO_*"]', package=package, env={"DEMO_FAST": "1"})
    assert result.errors == ({"test-protected-env"} if affected else set())
    if affected:
        assert f"DEMO_FAST was changed for {affected} test" in result.says("test-protected-env")
    assert ("DEMO_OWN" in result.text) == ("clear=True" in str(files))
