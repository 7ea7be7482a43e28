"""Collects the compile and link commands of a build."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from wheel_check.formats.compile_command import Command, parse_command
from wheel_check.guest.compiler_words import all_words
from wheel_check.stages.build.backend import Builder
from wheel_check.util.process import query

# A line in which setuptools, make or `ninja -v` shows a command that may have bypassed the shims.
_LOGGED = re.compile(
    r"(?m)^(?:\[\d+/\d+\] )?(?:\S*ccache )?"
    r"((?:/\S*[/-](?:g?cc|[cg]\+\+|clang(?:\+\+)?|ic[cx]|icp[cx])(?:-[\d.]+)?|(?:/\S*/)?(?:nvcc|hipcc)) .* -o .*)$"
)
_OWN_OPTIONS = re.compile(r'COLLECT_GCC_OPTIONS=(?P<gcc>.+)|"-record-command-line" "(?P<clang>(?:\\.|[^"])+)"')
_TUNING = re.compile(r"(?<=[' ])(?:-march=|-mcpu=|-O)[^' ]*")


def collect_commands(builder: Builder, log: str) -> list[Command]:
    """Return the commands that the launcher recorded, in their order, and those that bypassed it.

    A project can call a compiler by its full path. Such commands are taken from the build's output, and from the
    compile_commands.json that meson and CMake write.
    """
    launcher, tree, backend_dir = builder.launcher, builder.tree, builder.build_dir / "build"
    added_by = cache(lambda program: _options_of_wrapper(program, builder))

    def parse(words: list[str], cwd: Path) -> Command:
        command = parse_command(words, cwd)
        if not command.sources:
            return command
        before, after = added_by(str(cwd / words[0]) if "/" in words[0] else words[0])
        return parse_command([words[0], *before, *words[1:], *after], cwd) if before or after else command

    recorded = [parse(words, cwd) for cwd, words in launcher.recorded()]
    known = {output for command in recorded for output in command.outputs}
    others = []
    for cwd, line in (*_from_database(backend_dir), *((tree, line) for line in _LOGGED.findall(log))):
        try:
            words = shlex.split(line)
        except ValueError:  # setuptools does not quote what it prints
            words = line.split()
        if words and not words[0].startswith(str(launcher.folder)):
            command = parse(all_words(words, str(cwd)), cwd)
            if not known.intersection(command.outputs):
                others.append(command)
    compiles = [command for command in others if command.sources]
    return compiles + recorded + [command for command in others if not command.sources]


def _options_of_wrapper(program: str, builder: Builder) -> tuple[list[str], list[str]]:
    """Return the options for the processor and for optimisation that a script around gcc or clang adds.

    The first list goes before the command's own options, and the second after them.
    """
    search_path = builder.variables["PATH"].removeprefix(f"{builder.launcher.folder}/bin:")
    if not (path := shutil.which(program, path=search_path)):
        return [], []
    with suppress(OSError), Path(path).open("rb") as file:
        if file.read(2) == b"#!":
            # With -###, the compiler runs nothing. gcc prints its options, and clang does if it is to record them.
            command = ["sh", "-c", '"$0" -### -frecord-gcc-switches -c -x c /dev/null 2>&1', path]
            output = query(command, variables=builder.variables | {"PATH": search_path})
            if found := _OWN_OPTIONS.search(output):
                line = found["gcc"] or found["clang"]
                end = line.partition("-frecord-")[2]
                # gcc's defaults come last too, but they must not hide the command's own options.
                return _TUNING.findall(line), [option for option in _TUNING.findall(end) if option.endswith("=native")]
    return [], []


def _from_database(folder: Path) -> Iterator[tuple[Path, str]]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        for entry in json.loads((folder / "compile_commands.json").read_bytes()):
            yield Path(entry["directory"]), str(entry["command"])
