"""Finding a Python by its version."""

import sys

from wheel_check.host import pythons


def test_our_own_python_is_found_though_it_is_not_on_path(monkeypatch):
    monkeypatch.setattr(pythons, "query", lambda *_, **__: "")
    find = pythons.find_executable.__wrapped__
    assert find(f"3.{sys.version_info.minor}{sys.abiflags}") == sys.executable
    assert find(f"3.{sys.version_info.minor + 1}") == ""
