"""Separates a nox session's own arguments from those that it passes on to pytest or runs in the shell."""

import os
from collections.abc import Sequence

from wheel_check.cli.commands import OPTIONS

_TAKES_VALUE = {
    "-h": False,
    "--help": False,
    **{f"--{option.name}": bool(option.value) for option in OPTIONS.values()},
    **{f"-{option.letter}": bool(option.value) for option in OPTIONS.values() if option.letter},
}
_FILES = (".whl", ".tar.gz", ".zip")
_COMMON_FOR_PYTEST = ("--lf", "--pdb", "--maxfail", "--deselect", "--ignore", "--tb", "--durations")


def split_for_nox(command: str, words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the command's own words and the rest. nox has used up the first `--`, so the two may be mixed."""
    own: list[str] = []
    rest: list[str] = []
    remaining = list(words)
    while remaining and remaining[0] != "--":
        word = remaining.pop(0)
        if _TAKES_VALUE.get(word) and remaining:
            own += [word, remaining.pop(0)]
        elif _is_own(command, word):
            own.append(word)
        elif command == "shell":  # its command starts here
            return own, [word, *remaining]
        else:
            rest.append(word)
    return own, rest + remaining[1:]


def _is_own(command: str, word: str) -> bool:
    name = word.partition("=")[0]
    if name in _TAKES_VALUE or word.startswith("-C") or word.lower().endswith(_FILES):
        return True
    if command == "shell":
        return word.startswith("-") or os.path.isdir(word)  # noqa: PTH112 (pathlib is slow to import)
    if not word.startswith("--"):
        return False
    if command == "run":  # a mistake must not have to wait for the build
        return name not in _COMMON_FOR_PYTEST
    import difflib

    return bool(difflib.get_close_matches(name, _TAKES_VALUE, cutoff=0.85))  # misspelt, so the parser reports it
