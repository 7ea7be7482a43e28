"""The run folder never takes or loses a file of the user's."""

import os
import time
from pathlib import Path

from support import check, make_wheel, write

from wheel_check.run.folder import Folder, lock_folder
from wheel_check.run.record import load_record


def test_a_folder_of_the_users_is_never_taken_for_a_run_folder():
    write({"dist/precious.whl": "x"})
    assert check("audit", make_wheel(), "--out", ".").status == 2
    assert Path("dist/precious.whl").exists()


def test_a_wheel_inside_the_run_folder_survives_being_named():
    wheel = check("audit", make_wheel(), "--out", "run").wheel("run")
    assert check("audit", wheel, "--out", "run", config="smoke.timeout = 1").status == 0
    assert wheel.exists()


def test_a_busy_run_folder_names_the_run_that_has_it():
    with lock_folder(Path("run")):
        result = check("audit", make_wheel(), "--out", "run")
    assert result.status == 2
    assert "another run (process " in result.text


def test_a_file_that_a_killed_run_did_not_record_is_removed_by_the_next():
    check("audit", make_wheel(), "--out", "run")
    write({"run/dist/notes.txt": "the user's"})
    with lock_folder(Path("run").absolute()) as folder:
        folder.new_file("half-1-py3-none-any.whl").write_text("PK")
        folder.save(load_record(folder.path))
    wheel = check("audit", make_wheel(name="other"), "--out", "run").wheel("run")
    assert {file.name for file in Path("run/dist").iterdir()} == {wheel.name, "notes.txt"}
    assert [file.name for file in Path("run").glob(".*")] == [".gitignore"]


def test_a_file_is_hashed_again_only_after_a_change_even_one_that_keeps_its_size_and_time(monkeypatch):
    folder = Folder(Path("run").absolute())
    folder.path.mkdir()
    artifact = folder.copy_in(make_wheel())
    path = folder.path / artifact.path
    with monkeypatch.context() as patch:
        patch.setattr("wheel_check.run.folder.sha256", None)
        assert folder.is_unchanged(artifact)
    before = path.stat()
    time.sleep(0.02)  # a tick of the file system's clock
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[::-1])
    path.chmod(0o444)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not folder.is_unchanged(artifact)
