"""Finds paths of the build machine in the text files of a wheel."""

import re

_BUILD_SETTINGS = (".cmake", ".pc", ".la")
_OTHER_TEXTS = (".pth", ".sh", ".cfg", ".ini", ".toml", ".json", ".yaml", ".yml", "-config")
# NumPy, SciPy and others record how they were built in this file, only to show it.
_BUILD_RECORD = "/__config__.py"

_OWN_FOLDER = rb"wheel-check-[\w.+-]+/w(?![\w.-])"  # see host/build_dir.py
# The temporary folders of pip, build, meson-python and uv.
_TOOL_FOLDERS = (
    rb"(?:pip-(?:build-env|req-build|install|wheel)|build-env|build-via-sdist|\.mesonpy)-[a-z0-9_]{8}(?![\w.-])"
    rb"|builds-v\d/\.tmp\w{6}"
)
# The checkout on a GitHub runner, at the start of a string.
_RUNNER_FOLDERS = rb"(?<=[\"']/)(?:home/runner/work|__w)/\w"
# The usual work folders of CI systems and containers, at the start of an absolute path.
_WORK_FOLDERS = (
    rb"(?<![\w})>@*./-]/)"
    rb"(?:(?:tmp|var/tmp|home|root|__w|builds?|work|workspace|github)/[\w.]|(?:project|io)(?![\w.-]))"
    rb"|_work/\w"  # a self-hosted GitHub runner, which can be anywhere
)

_IN_BUILD_RECORD = re.compile(rb"/%b" % _OWN_FOLDER)
_IN_ANY_TEXT = re.compile(rb"/(?:%b|%b)" % (_OWN_FOLDER, _TOOL_FOLDERS))
_IN_PYTHON = re.compile(rb"/(?:%b|%b|%b)" % (_OWN_FOLDER, _TOOL_FOLDERS, _RUNNER_FOLDERS))
_IN_BUILD_SETTINGS = re.compile(rb"/(?:%b|%b|%b)" % (_OWN_FOLDER, _TOOL_FOLDERS, _WORK_FOLDERS))
_FLAG = re.compile(rb"(?<!\w)-(?:I|L|isystem)(?=/)")
_CMAKE_BLOCK_COMMENT = re.compile(rb"#\[(=*)\[.*?(?:\]\1\]|\Z)", re.DOTALL)


def find_build_path(name: str, text: bytes) -> str:
    """Return the first path of the build machine that a member names outside a comment, or ""."""
    if name.endswith(_BUILD_SETTINGS):
        pattern, text = _IN_BUILD_SETTINGS, _FLAG.sub(b" ", _CMAKE_BLOCK_COMMENT.sub(b"", text))
    elif name.endswith(_BUILD_RECORD):
        pattern = _IN_BUILD_RECORD
    elif name.endswith(".py"):
        pattern = _IN_PYTHON
    elif name.endswith(_OTHER_TEXTS) or text.startswith(b"#!"):
        pattern = _IN_ANY_TEXT
    else:
        return ""
    position = 0
    while found := pattern.search(text, position):
        before = text[text.rfind(b"\n", 0, found.start()) + 1 : found.start()]
        if not before.lstrip().startswith(b"#") or before.startswith(b"#!"):
            path = _leading_path(before[::-1])[::-1] + _leading_path(text[found.start() : found.start() + 300])
            return path.decode()
        position = text.find(b"\n", found.end()) + 1 or len(text)
    return ""


def _leading_path(text: bytes) -> bytes:
    return re.split(rb"[^\w./+-]", text, maxsplit=1)[0]
