"""Checks the options with which the shipped code was compiled.

Builds also compile probes, tests and tools, often with other options. So the check starts at the files that are
shipped, and follows the link commands back to the compile commands.
"""

import mmap
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheel_check.formats.compile_command import Command
from wheel_check.run.findings import Finding
from wheel_check.stages.build import rules
from wheel_check.stages.build.shipped import ShippedFiles
from wheel_check.util.text import join_truncated

_LONGEST_DETAIL = 2000
_STATIC_SUFFIXES = (".o", ".obj", ".a", ".rlib", ".rmeta")


def check(commands: Sequence[Command], shipped: ShippedFiles, tree: Path) -> Iterator[Finding]:
    """Report the shipped files that have code for only the build machine, or code that is not optimised."""
    for name, compiles in sorted(_suspect_compiles(commands, shipped).items()):
        if native := [command for command in compiles if command.native]:
            message = f"{native[0].native} was used to compile {_sources(native, tree)}"
            yield rules.NATIVE.at(name, message, detail=shlex.join(native[0].words)[:_LONGEST_DETAIL])
        if slow := [command for command in compiles if command.unoptimised]:
            message = f"optimisation was off ({slow[0].unoptimised}) for {_sources(slow, tree)}"
            yield rules.UNOPTIMISED.at(name, message, detail=shlex.join(slow[0].words)[:_LONGEST_DETAIL])


def _suspect_compiles(commands: Sequence[Command], shipped: ShippedFiles) -> dict[str, list[Command]]:
    """Return, for each shipped file that has any, the commands with such options that compiled some of its code."""
    static = _static_files(commands)
    suspects = _suspects_by_output(commands, static)
    found: dict[str, set[Command]] = {}
    explained: set[Command] = set()
    for output, compiles in suspects.items():
        if name := shipped.copy_of(output):
            found.setdefault(name, set()).update(compiles)
        if name or (output not in static and output.is_file()):
            explained |= compiles
    # The link of the other objects is unknown: the project may have run `ld` itself, or moved a file.
    for output, compiles in suspects.items():
        for command in compiles - explained:
            if output in command.outputs and (name := shipped.with_code_of(output)):
                found.setdefault(name, set()).add(command)
    return {name: sorted(compiles, key=lambda command: command.sources) for name, compiles in found.items()}


def _static_files(commands: Sequence[Command]) -> set[Path]:
    """Return the files whose code a link copies: static libraries, and objects with any name, such as SCons's a.os."""
    files: set[Path] = set()
    for command in commands:
        files.update(file for file in (*command.inputs, *command.outputs) if file.suffix in _STATIC_SUFFIXES)
        if command.writes_objects:
            files.update(command.outputs)
    return files


def _suspects_by_output(commands: Sequence[Command], static: set[Path]) -> dict[Path, set[Command]]:
    """Return the files that have code from commands with such options, each with those commands."""
    # A path can be written several times, so this follows the commands in their order.
    suspects: dict[Path, set[Command]] = {}
    for command in commands:
        compiles = {command} if command.native or command.unoptimised else set()
        for file in command.inputs:
            if file.suffix == ".a" and file not in suspects and file not in command.outputs and file.is_file():
                suspects[file] = _suspects_in_archive(file, suspects)
            if file in static:
                compiles |= suspects.get(file, set())
        suspects.update(dict.fromkeys(command.outputs, compiles))
    return {output: compiles for output, compiles in suspects.items() if compiles}


def _suspects_in_archive(archive: Path, suspects: dict[Path, set[Command]]) -> set[Command]:
    """Return the suspect commands whose objects are in an archive, for which no `ar` command was recorded."""
    for file, compiles in suspects.items():
        if file.name == archive.name and not file.exists():  # it was installed, and its build folder removed
            return compiles
    objects = [file for file in suspects if suspects[file] and file.suffix == ".o" and file.is_file()]
    found: set[Command] = set()
    if objects and archive.stat().st_size:
        with archive.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for file in objects:
                if data.find(os.fsencode(file.name)) >= 0 and data.find(file.read_bytes()) >= 0:
                    found |= suspects[file]
    return found


def _sources(commands: Sequence[Command], tree: Path) -> str:
    names = (str(source).removeprefix(f"{tree}/") for command in commands for source in command.sources)
    return join_truncated(dict.fromkeys(names))
