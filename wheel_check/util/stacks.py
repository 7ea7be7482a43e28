"""Shortens the Python stacks that faulthandler prints."""

import re

_TOOL_LINES = ("/_pytest/", "/pluggy/", "/pytest/", '"<frozen', "/runpy.py", "/_wheel_check/", "Extension modules:")
_FOLDER_PREFIX = re.compile(r'File "[^"]*?/(tree|site-packages|host-packages)/')


def project_frames(stacks: str, most: int = 60) -> str:
    """Return the first lines of a stack dump, with short paths and without the frames of pytest and wheel-check."""
    lines = [line for line in stacks.splitlines() if line and not any(tool in line for tool in _TOOL_LINES)]
    return _FOLDER_PREFIX.sub('File "', "\n".join(lines[:most]))
