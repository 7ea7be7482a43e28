"""Finding a Python by its version."""

import os
import sys

from support import write

from wheel_check.host import pythons


def test_our_own_python_is_found_though_it_is_not_on_path(monkeypatch):
    monkeypatch.setattr(pythons, "query", lambda *_, **__: "")
    find = pythons.find_executable.__wrapped__
    assert find(f"3.{sys.version_info.minor}{sys.abiflags}") == sys.executable
    assert find(f"3.{sys.version_info.minor + 1}") == ""


def test_pyenvs_active_python_is_found_without_its_shims(tmp_path, monkeypatch):
    name = f"python3.{sys.version_info.minor}"
    write({f".pyenv/shims/{name}": "#!/bin/sh\n: > shim-ran\n", "bin/pyenv": f"#!/bin/sh\necho {tmp_path}/active\n"})
    for program in (f".pyenv/shims/{name}", "bin/pyenv"):
        (tmp_path / program).chmod(0o755)
    (tmp_path / "active/bin").mkdir(parents=True)
    (tmp_path / "active/bin" / name).symlink_to(os.path.realpath(sys.executable))
    monkeypatch.setenv("PATH", f"{tmp_path}/.pyenv/shims:{tmp_path}/bin")
    monkeypatch.setenv("UV_PYTHON_PREFERENCE", "only-system")
    found = pythons.find_executable.__wrapped__(name.removeprefix("python"))
    assert (tmp_path / found).samefile(sys.executable)
    assert not (tmp_path / "shim-ran").exists()
