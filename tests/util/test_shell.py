"""A failure inside a pipeline fails a user's command, and a reader that stops early does not."""

import subprocess

import pytest

from wheel_check.util.shell import shell_command


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("true | tee /dev/null", 0),
        ("(exit 3) | tee /dev/null", 3),
        ("false | cat; true", 1),
        ("x=$(false | cat)", 1),
        ("false | grep -v quiet | cat", 1),
        ("false | cat || true", 0),
        ("set +o pipefail; false | cat", 0),
        ("seq 999999 | head -1", 0),
        ("x=$(seq 999999 | head -n 1); test $x = 1", 0),
        ("seq 999999 | grep -Eq 1", 0),
        ("seq 999999 | grep -q x", 1),
        ("! seq 999999 | grep -q 1", 1),
        ("if seq 999999 | grep -F --quiet 1; then exit 4; fi", 4),
        ("seq 999999 | head -1\nfalse | cat", 1),
        ("yes | sh -c 'read answer'", 0),
        ("yes | sh -c 'read answer; exit 5'", 5),
        ("false || exit 6", 6),
    ],
)
def test_the_status_of_a_command(text, status):
    assert subprocess.run(shell_command(text), capture_output=True, check=False).returncode == status
