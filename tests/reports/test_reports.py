"""The terminal, GitHub, JUnit and HTML reports."""

import os
import pty
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import check, command, make_wheel, write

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
