"""The exit status is the verdict's, whether or not anyone reads the output."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import make_wheel


def audit(wheel, redirection):
    # The reader of descriptor 5 has ended before the command starts.
    script = f'exec 5> >(true); wait $!; "$0" -m wheel_check audit "$1" --out run {redirection}'
    return subprocess.run(["bash", "-c", script, sys.executable, wheel], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("redirection", [">&- 2>&- <&-", ">&5 2>&5", "--json >&5 2>/dev/full"])
def test_output_that_nobody_reads(redirection, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    result = audit(make_wheel(), redirection)
    assert result.returncode == 0, result.stderr
    assert Path("run/report.html").exists()


def test_a_faulty_wheel_still_fails():
    Path("bad-1-py3-none-any.whl").write_text("no ZIP")
    assert audit("bad-1-py3-none-any.whl", ">&5 2>&5").returncode == 1


def test_a_result_that_cannot_be_stored_is_an_error():
    result = audit(make_wheel(), "--json >/dev/full")
    assert result.returncode == 3
    assert "the disk is full" in result.stderr
    assert "Exception" not in result.stderr
