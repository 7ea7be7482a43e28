"""Locks, and the folders that a killed process leaves."""

import fcntl
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import write

from wheel_check.util.files import TEMPORARY_LOCK, scratch_folder
from wheel_check.util.locks import holder_of, try_lock

KILLED = """
import os, pathlib
from wheel_check.util.files import scratch_folder
with scratch_folder(pathlib.Path()) as folder:
    (folder / "large").touch()
    os.kill(os.getpid(), 9)
"""


def test_one_holder_at_a_time_where_only_writable_files_can_be_locked(tmp_path, monkeypatch):
    def as_on_nfs(descriptor, kind, flock=fcntl.flock):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            assert kind & fcntl.LOCK_SH or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR
            flock(descriptor, kind)

    def take_turns(_):
        turns = 0
        while turns < 50:
            with try_lock(tmp_path / "folder", "lock") as is_locked:
                if is_locked:
                    Path("only-one").mkdir()
                    assert holder_of(tmp_path / "folder/lock")
                    Path("only-one").rmdir()
                    turns += 1

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(take_turns, range(4)))
    assert not holder_of(tmp_path / "folder/lock")


def test_only_what_a_killed_run_left_is_removed(tmp_path):
    write({"wheel-check-notes/a": "", f"wheel-check-remote/{TEMPORARY_LOCK}": "a run (process 1 on another machine)"})
    kept = set(tmp_path.iterdir())
    with scratch_folder(tmp_path) as in_use:
        subprocess.run([sys.executable, "-c", KILLED], check=False)
        assert list(tmp_path.rglob("large"))
        with scratch_folder(tmp_path):
            assert not list(tmp_path.rglob("large"))
        assert in_use.exists()
    assert set(tmp_path.iterdir()) == kept
