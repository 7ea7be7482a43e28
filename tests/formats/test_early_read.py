import os
import shutil
import threading
from pathlib import Path

import pytest
from support.binaries import SUFFIX, extension
from support.running import audit
from support.wheels import make_wheel

from wheel_check.formats import wheel as wheel_module
from wheel_check.formats.early_read import reading_early
from wheel_check.formats.wheel import read_wheel
from wheel_check.run.folder import Folder


def copy_of(wheel):
    Path("copy").mkdir(exist_ok=True)
    return Path(shutil.copy(wheel, "copy"))


def facts(early, file):
    return early.facts_about(file, lambda _: None)


def test_the_facts_are_those_of_a_normal_read():
    wheel = make_wheel({f"demo/_c{SUFFIX}": extension(), "demo/large.bin": os.urandom(300_000), "demo/a.py": ""})
    with reading_early(["missing.whl", str(wheel)]) as early:
        copy = copy_of(wheel)
        assert facts(early, copy) == facts(early, copy) == read_wheel(copy)
        assert facts(early, make_wheel(name="other")) is None


def test_an_audit_opens_a_named_wheel_once(monkeypatch):
    opened, real = [], wheel_module.Archive
    monkeypatch.setattr(wheel_module, "Archive", lambda path: opened.append(path) or real(path))
    wheel = make_wheel()
    assert audit(wheel).status == 0
    assert opened == [wheel]


@pytest.mark.parametrize("change", [shutil.copyfile, os.replace])
def test_a_wheel_that_changes_before_it_is_copied_is_judged_by_the_copy(monkeypatch, change):
    sound, faulty = make_wheel(), make_wheel(folder="faulty", after={"demo/__init__.py": "x = 1"})
    real = Folder.copy_in
    monkeypatch.setattr(Folder, "copy_in", lambda self, file: (change(faulty, sound), real(self, file))[1])
    assert audit(sound).errors == {"archive-record"}


def test_a_file_that_is_no_wheel_is_left_to_the_audit():
    Path("demo-1.0-py3-none-any.whl").write_text("not a ZIP file")
    os.mkfifo("pipe.whl")
    with reading_early(["pipe.whl", "demo-1.0-py3-none-any.whl"]) as early:
        assert early is None


def test_a_read_that_is_not_needed_leaves_no_thread():
    wheel = make_wheel({f"demo/{number}.bin": os.urandom(1000) * 10_000 for number in range(4)})
    before = set(threading.enumerate())
    with reading_early([str(wheel)]) as early:
        pass
    assert set(threading.enumerate()) <= before
    assert facts(early, wheel) is None
