"""Log files."""

import base64
import json
from urllib.parse import quote_plus

import pytest
from _pytest._io.saferepr import saferepr

from wheel_check.stages.build.diagnose import BuildLog
from wheel_check.util import secrets
from wheel_check.util.log import TAIL, Log


@pytest.fixture(autouse=True)
def _no_known_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())
    monkeypatch.setattr(secrets, "_ends", {})


def test_a_secret_split_between_two_writes_is_masked(tmp_path):
    secrets.learn("split-secret")
    with Log(tmp_path / "log") as log:
        for part in (b"a split-", b"secret and https://me:pw@example.org/x?token=abc&b=1\n"):
            log.write(part)
    assert (tmp_path / "log").read_text() == "a **** and https://****@example.org/x?token=****&b=1\n"


def test_the_short_end_of_a_secret_in_a_shortened_text_is_masked():
    secrets.learn("qwertz0123456789ABCDEFGH")
    assert secrets.redact("'Bearer qwertz0...BCDEFGH and more', qwertz") == "'Bearer ****...**** and more', qwertz"


@pytest.mark.parametrize("secret", ["Zq7!xW$9kJ#v", "Zq7 xW 9kJ v2Y", "Zq7\\xW'9kJév", "Zq7xW9kJ" * 9])
def test_no_part_of_a_secret_survives_pytests_shortening(secret):
    secrets.learn(secret)
    pieces = {secret[start : start + 3] for start in range(len(secret) - 2)}
    for value in (secret, secret.encode(), {"user": "me", "password": secret}, [secret, "and more"]):
        for width in range(10, 90):
            shown = secrets.redact(saferepr(value, maxsize=width))
            assert not [piece for piece in pieces if piece in shown], shown
    plain = "collecting ... xZq7...9kJx tests/test_a.py ....F"
    assert secrets.redact(plain) == plain


def test_a_secret_is_masked_in_its_usual_encodings():
    secret = 'p/ss w"rd+é\\99'
    secrets.learn_variables({"MYSQL_PWD": secret, "OLDPWD": "no/secret"})
    for text in (quote_plus(secret), json.dumps(secret), repr(secret), repr(secret.encode())):
        assert secrets.redact(text).strip("b'\"") == "****"
    for user in ("a", "ab", "abc"):
        header, other = (base64.b64encode(f"{user}:{each}".encode()).decode() for each in (secret, "no/secret"))
        assert len(secrets.redact(header).replace("****", "")) <= 10
        assert secrets.redact(other) == other
    assert secrets.redact("no/secret") == "no/secret"


@pytest.mark.parametrize(("file", "is_reported"), [("fast.c", True), ("/tmp/probe.c", False)])
def test_a_compiler_error_is_found_after_a_probes_and_past_the_size_limit(tmp_path, monkeypatch, file, is_reported):
    monkeypatch.setattr("wheel_check.util.log.HEAD", 1000)
    (tmp_path / "fast.c").touch()
    noise = "a.c:1:1: warning: unused [-Werror=unused]\n" * (TAIL // 20)
    output = f"/tmp/probe.c:1:1: error: no omp.h\n{noise}{file}:7:2: error: expected ';'\n{noise}".encode()
    with Log(tmp_path / "log") as log:
        for start in range(0, len(output), 4099):
            log.write(output[start : start + 4099])
    assert (tmp_path / "log").stat().st_size < TAIL + 5000
    findings = BuildLog(tmp_path / "log", tmp_path, "").check_fallback(tmp_path, has_binaries=True)
    assert [finding.where for finding in findings] == [file] * is_reported
