"""Collects the compile and link commands of a build."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wheel_check.formats.compile_command import Command, parse_command
from wheel_check.guest.compiler_words import all_words
from wheel_check.host.compilers import Launcher

# A line in which setuptools, make or `ninja -v` shows a command that may have bypassed the shims.
_LOGGED = re.compile(
    r"(?m)^(?:\[\d+/\d+\] )?(?:\S*ccache )?"
    r"((?:/\S*[/-](?:g?cc|[cg]\+\+|clang(?:\+\+)?|ic[cx]|icp[cx])(?:-[\d.]+)?|(?:/\S*/)?(?:nvcc|hipcc)) .* -o .*)$"
)


def collect_commands(launcher: Launcher, log: str, tree: Path, backend_dir: Path) -> list[Command]:
    """Return the commands that the launcher recorded, in their order, and those that bypassed it.

    A project can call a compiler by its full path. Such commands are taken from the build's output, and from the
    compile_commands.json that meson and CMake write in `backend_dir`.
    """
    recorded = [parse_command(words, cwd) for cwd, words in launcher.recorded()]
    known = {output for command in recorded for output in command.outputs}
    others = []
    for cwd, line in (*_from_database(backend_dir), *((tree, line) for line in _LOGGED.findall(log))):
        try:
            words = shlex.split(line)
        except ValueError:  # setuptools does not quote what it prints
            words = line.split()
        if words and not words[0].startswith(str(launcher.folder)):
            command = parse_command(all_words(words, str(cwd)), cwd)
            if not known.intersection(command.outputs):
                others.append(command)
    compiles = [command for command in others if command.sources]
    return compiles + recorded + [command for command in others if not command.sources]


def _from_database(folder: Path) -> Iterator[tuple[Path, str]]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        for entry in json.loads((folder / "compile_commands.json").read_bytes()):
            yield Path(entry["directory"]), str(entry["command"])
