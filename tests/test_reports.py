import json
import os
import pty
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import SUPPORT, check, command, make_wheel, write

from wheel_check import record, secrets
from wheel_check.log import Log

HOSTILE = "<script>alert(1)</script> [link](http://x) | [red]x[/red] \x1b]0;title\x07 ]]> 100%\n::error::forged\n##[error]forged"


@pytest.fixture
def hostile_run(offline, tmp_path):
    write(
        {
            "test_a.py": f"import demo, pytest\ndef test_a(): raise ValueError({HOSTILE!r})\ndef test_b(): pytest.skip({HOSTILE!r})"
        }
    )
    return command(
        "test", make_wheel(), env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
    )


def test_text_stays_text_in_every_view(hostile_run):
    commands = [line for line in hostile_run.text.splitlines() if line.lstrip().startswith("::")]
    assert [line.split("::")[1] for line in commands] == ["group", "endgroup", "error title=test-failed"]
    assert "##[" not in hostile_run.text
    assert not {"\x1b", "\x07"} & set(hostile_run.text)
    summary = Path("summary.md").read_text()
    assert "alert(1)" in summary
    assert not any(markup in summary for markup in ("<script", "[link]"))
    assert "<script>" in ElementTree.parse(".wheel-check/default/junit.xml").find(".//failure").get("message")

    class Tags(HTMLParser):
        def handle_starttag(self, tag, attrs):
            assert tag not in ("script", "a", "img", "link")

    page = Path(".wheel-check/default/report.html").read_text()
    Tags().feed(page)
    assert "&lt;script&gt;" in page
    assert page.index("Fix first") < page.index("Stages") < page.index("Never run")


def test_a_failed_stage_shows_in_junit():
    check("audit", make_wheel(after={"x": ""}))
    assert "archive-record" in ElementTree.parse(".wheel-check/default/junit.xml").find(".//failure").text


def test_a_terminal_gets_colour():
    ours, theirs = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    subprocess.run(
        [sys.executable, "-m", "wheel_check", "audit", make_wheel()], stdout=theirs, stderr=theirs, env=env, check=True
    )
    assert b"\x1b[1;32mpassed" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


def test_a_secret_split_between_two_writes_is_masked(tmp_path):
    secrets.learn("split-secret")
    with Log(tmp_path / "log") as log:
        for part in (b"a split-", b"secret and https://me:pw@example.org/x?token=abc&b=1\n"):
            log.write(part)
    assert (tmp_path / "log").read_text() == "a **** and https://****@example.org/x?token=****&b=1\n"


def test_a_run_folder_of_format_1_opens_whole():
    stored = json.loads((SUPPORT / "report-format-1.json").read_text())
    write({"run/report.json": json.dumps(stored)})
    opened = json.loads(record.load(Path("run")).as_json())
    assert known_to(stored, opened) == stored


def known_to(stored, opened):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        return {key: known_to(value, opened[key]) for key, value in stored.items()}
    return [known_to(*pair) for pair in zip(stored, opened, strict=True)] if isinstance(stored, list) else opened


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade wheel-check"),
        (lambda text: text[:100], "no wheel-check record"),
        (lambda text: text.replace('"dist/', '"../'), "outside dist/"),
    ],
)
def test_a_record_that_cannot_be_trusted(edit, message):
    check("audit", make_wheel(), "--out", "run")
    Path("run/report.json").write_text(edit(Path("run/report.json").read_text()))
    result = command("smoke", "--out", "run")
    assert (result.status, message in result.text) == (2, True)


def test_a_run_folder_travels(offline):
    check("audit", make_wheel(), "--out", "here")
    shutil.move("here", "there")
    assert check("smoke", "--out", "there").stages["audit"] == "passed"
