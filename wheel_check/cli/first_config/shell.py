"""Understands the plain kinds of shell text in cibuildwheel's settings. Nothing is ever run."""

import re
import shlex
from collections.abc import Iterator, Mapping

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\$\([^)]*\)|`[^`]*`|\\."""
_WORD = re.compile(rf"""(?:{_QUOTED}|[^\s'"\\])+""", re.DOTALL)
_COMMAND = re.compile(rf"(?:{_QUOTED}|(?!&&)[^\n])+", re.DOTALL)
_PIECE = re.compile(rf"""{_QUOTED}|[^'"\\]+""", re.DOTALL)
_EXPANSION = re.compile(r'\\([$`"\\])|\$(\w+)|\$\{(\w+)\}|[$`]')
_SHELL_STATE = re.compile(r"(?:if|for|while|case|export|source|set|\.)\s|\w+=\S*$")


def variables(text: str) -> Iterator[tuple[str, str | None]]:
    """Yield the name and value of each `NAME=VALUE`. The value is None if it takes a shell to work it out."""
    if _WORD.sub("", text).strip():
        raise ValueError("its quotes do not match")
    known: dict[str, str] = {}
    for word in _WORD.findall(text):
        name, equals, value = word.partition("=")
        if not equals:
            raise ValueError(f"'{word}' is not of the form NAME=VALUE")
        if name.endswith("FLAGS"):  # as in CFLAGS="$CFLAGS -g", which is empty in a new container
            known.setdefault(name, "")
        try:
            known[name] = "".join(_evaluate(piece, known) for piece in _PIECE.findall(value))
        except KeyError:
            known.pop(name, None)
        yield name, known.get(name)


def _evaluate(piece: str, known: Mapping[str, str]) -> str:
    if piece[0] == "'":
        return piece[1:-1]
    if piece[0] == "\\":
        return piece[1]
    text = piece[1:-1] if piece[0] == '"' else piece
    return _EXPANSION.sub(lambda found: found[1] or known[found[2] or found[3]], text)


def commands(script: str) -> list[str]:
    """Return the commands that && or line ends separate. A script whose commands depend on each other stays whole."""
    found = [text.strip().removeprefix("&").strip() for text in _COMMAND.findall(script.replace("\\\n", " "))]
    found = [text for text in found if text and not text.startswith("#")]
    is_one_piece = any(_SHELL_STATE.match(text) or re.search(r"[|(]$|<<|^[({]\s", text) for text in found)
    return [script] if is_one_piece else found


def plain_words(command: str) -> list[str]:
    """Return the words of a command that needs no shell, or else []."""
    is_plain = not re.search(r"[|&;<>()\n]", re.sub(_QUOTED, "", command))
    return shlex.split(command) if is_plain and not re.search(r"[$`]", re.sub(r"'[^']*'", "", command)) else []
