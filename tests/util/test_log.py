"""Log files."""

from wheel_check.util import secrets
from wheel_check.util.log import Log


def test_a_secret_split_between_two_writes_is_masked(tmp_path):
    secrets.learn("split-secret")
    with Log(tmp_path / "log") as log:
        for part in (b"a split-", b"secret and https://me:pw@example.org/x?token=abc&b=1\n"):
            log.write(part)
    assert (tmp_path / "log").read_text() == "a **** and https://****@example.org/x?token=****&b=1\n"


def test_the_short_end_of_a_secret_in_a_shortened_text_is_masked():
    secrets.learn("qwertz0123456789ABCDEFGH")
    assert secrets.redact("'Bearer qwertz0...BCDEFGH and more', qwertz") == "'Bearer ****...**** and more', qwertz"
