"""Machines, accounts and inputs as CI has them."""

import os
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from support import PURE_PROJECT, check, make_wheel, project, start, wait_for

pytestmark = pytest.mark.usefixtures("offline")


def in_small_temporary_folder(size, *words):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    Path("small").mkdir(exist_ok=True)
    script = f'mount -t tmpfs -o size={size} tmpfs small || exit 99; TMPDIR="$PWD/small" exec "$@"'
    line = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-m", "wheel_check", *words]
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    assert "Traceback (most recent call last):\n  File" not in result.stderr
    return result


def test_a_full_temporary_folder_in_the_dry_run():
    wheel = make_wheel({"demo/large.bin": os.urandom(5 << 20)})
    result = in_small_temporary_folder("4m", "publish", wheel)
    assert result.returncode == 3
    assert "the disk is full" in result.stdout
    assert "publish-rehearsal" not in result.stdout


@pytest.mark.parametrize(("size", "status"), [(9 << 20, 3), (1, 1)])
def test_a_test_that_fails_with_or_without_a_full_temporary_folder(size, status):
    test = f"import demo, os\ndef test_it(tmp_path): os.system(f'head -c {size} /dev/zero > {{tmp_path}}/a'); assert 0"
    project({"tests/test_it.py": test}, folder="p")
    assert in_small_temporary_folder("8m", "test", "-C", "p", make_wheel()).returncode == status


@pytest.mark.parametrize("stage", ["build", "repair", "smoke", "test", "publish"])
def test_the_archive_limits_hold_in_every_stage(stage):
    wheel = make_wheel()
    data = bytearray(wheel.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 3 << 30)
    wheel.write_bytes(data)
    project(config=f'build.command = "cp {wheel} {{out}}"', folder="p")
    assert check(stage, "-C", "p", *([] if stage == "build" else [wheel])).errors == {"archive-limit"}


@pytest.mark.parametrize(
    ("number", "is_ignored"), [(signal.SIGHUP, False), (signal.SIGHUP, True), (signal.SIGKILL, False)]
)
def test_nothing_stays_behind_after_a_hangup_or_a_kill(tmp_path, monkeypatch, number, is_ignored):
    before = f"touch {tmp_path}/started; until test -e {tmp_path}/go; do sleep 0.05; done"
    project(PURE_PROJECT, f'build.root = "{tmp_path}/tmp"\nbuild.before = "{before}"', "p")
    project(PURE_PROJECT, f'build.root = "{tmp_path}/tmp"\n[variants.other]', "other")
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    handler = signal.SIG_IGN if is_ignored else signal.SIG_DFL  # nohup does the former
    with start("build", "-C", "p", preexec_fn=lambda: signal.signal(signal.SIGHUP, handler)) as process:
        wait_for(Path("started").exists)
        process.send_signal(number)
        Path("go").touch()
        process.communicate()
    if number == signal.SIGKILL:
        assert len(list(Path("tmp").iterdir())) == 2
        assert check("build", "-C", "other").status == 0
    else:
        assert process.returncode == (0 if is_ignored else 129)
    assert list(Path("tmp").glob("wheel-check*")) == []
