"""Calls twine, in the same way for the dry run and for the upload."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from wheel_check.stages.publish.client import is_temporary
from wheel_check.stages.publish.pages import visible_text
from wheel_check.stages.publish.server import Server
from wheel_check.util import process
from wheel_check.util.secrets import redact
from wheel_check.util.text import last_lines, printable

# With --verbose, twine logs each answer: its status line, then its body if it has one.
_REFUSAL = re.compile(r"\S+\s+(?P<status>[45]\d\d)(?P<reason>.*)\n(?:INFO (?P<body>(?s:.*?)))?^ERROR ", re.MULTILINE)
_NOT_REACHED = re.compile(r"ConnectionError|Timeout|ProxyError|SSLError|NonInteractive|TrustedPublishing|RetryError")
_NOT_ABOUT_THE_FILE = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.REQUEST_TIMEOUT)
_LONGEST_REASON = 1000


class Failure(NamedTuple):
    """Why an upload failed, and whether the network, the server or the credentials are at fault and not the file."""

    text: str
    is_runners_fault: bool


def send(files: Sequence[Path], server: Server, variables: Mapping[str, str], log: Path) -> process.Result:
    """Upload the files. twine has no timeout, but prints a line for each file, so a long silence ends it."""
    own = {name: value for name, value in variables.items() if not name.startswith("TWINE_")}
    own |= server.variables | {"PYTHONUNBUFFERED": "1", "NO_COLOR": "1", "COLUMNS": "2000"}
    command = [
        *process.module("twine"),
        *("upload", "--verbose", "--non-interactive", "--disable-progress-bar"),
        *("--repository-url", server.upload_url),
        *(["--client-cert", own["TWINE_CLIENT_CERT"]] if "TWINE_CLIENT_CERT" in own else []),
        *(file.name for file in files),
    ]
    logged = log.stat().st_size if log.exists() else 0
    # By name, from their folder: twine would take brackets in a path for a pattern.
    result = process.run(command, log, variables=own, cwd=files[0].parent, timeout=server.timeout)
    # The result has only the end of the output, and a server's error page can be longer than that.
    output = log.read_bytes()[logged:].decode(errors="replace").partition("\n")[2]
    return process.Result(result.status, output, result.stalled)


def explain_failure(output: str) -> Failure:
    """Return the server's own reason for refusing a file, or else the end of twine's output. Secrets are masked."""
    output = "\n".join(line.rstrip() for line in printable(output).splitlines())
    refusal = _REFUSAL.match(output.rpartition("Response from ")[2])
    if not refusal:
        return Failure(last_lines(redact(output), 6), _NOT_REACHED.search(output) is not None)
    status = int(refusal["status"])
    text = f"the server answered {status}{refusal['reason']}"
    if body := visible_text(refusal["body"] or ""):
        text += f": {body}"
    return Failure(redact(text)[:_LONGEST_REASON], status in _NOT_ABOUT_THE_FILE or is_temporary(status))
