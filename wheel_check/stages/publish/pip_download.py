"""Lets pip choose and download a file from one index. Unlike uv, pip hands over the very file that it would install."""

import os
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from wheel_check.formats.policy import numbers
from wheel_check.host import pip_settings
from wheel_check.host.pythons import Python
from wheel_check.stages.publish.destination import InstallSource
from wheel_check.util import process

# How to reach a server, under uv's names and pip's. No other setting of pip applies.
_PIP_NAMES = {"SSL_CERT_FILE": "PIP_CERT", "SSL_CLIENT_CERT": "PIP_CLIENT_CERT", "UV_INSECURE_HOST": "PIP_TRUSTED_HOST"}


class Download(NamedTuple):
    """The file that pip chose, or None if it failed, and the end of its output."""

    file: Path | None
    output: str


def download(
    requirement: str, python: Python, source: InstallSource, scratch: Path, log: Path, *, pre: bool
) -> Download:
    """Download the wheel that `pip install` chooses for this Python, with no cache and no other index."""
    given = {**pip_settings.for_uv().variables, **source.variables}
    variables = {name: value for name, value in process.tool_env().items() if not name.startswith("PIP_")}
    variables |= {name: value for name, value in given.items() if name.upper().endswith("_PROXY")}
    variables |= {pip: given[name] for name, pip in _PIP_NAMES.items() if name in given}
    variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": source.url}  # `ps` would show an argument's password
    folder = Path(mkdtemp(dir=scratch))
    command: process.Command = [
        *process.module("pip"),
        *("download", "--no-deps", "--only-binary=:all:", "--no-cache-dir", f"--dest={folder}"),
        *("--no-input", "--disable-pip-version-check", "--progress-bar=off", "--retries=2"),
        *("--implementation=cp", f"--python-version={'.'.join(map(str, numbers(python.version)[:3]))}"),
        f"--abi={python.abi}",
        *(["--pre"] if pre else []),
        requirement,
    ]
    result = process.run(command, log, variables=variables, cwd=folder)
    return Download(None if result.status else next(folder.glob("*.whl"), None), result.tail)
