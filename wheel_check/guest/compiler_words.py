"""Reads the command line of a compiler, and has the other helpers of the compiler launcher."""

from __future__ import annotations

import os
import zlib

_FORTRAN = (".f", ".for", ".f90", ".f95", ".f03", ".f08", ".F", ".FOR", ".F90", ".F95", ".F03", ".F08")
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cppm", ".cu", ".hip", ".i", ".ii", *_FORTRAN)
INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
OUTPUT_OPTIONS = ("-o", "--output-file", "-MF", "--dependency-output", "-MT", "-MQ")
NESTED = "WHEEL_CHECK_IN_COMPILER"  # set for what a launcher runs
EARLY_COMPILE = "WHEEL_CHECK_EARLY_COMPILE"  # set for what compile_ahead.py starts, to the path of its lock
_MOST_NESTED_FILES = 10
_MOST_CALLERS = 3  # gcc, a shell and nvcc; or ccache, a shell and ninja


def all_words(command: list[str], cwd: str) -> list[str]:
    """Return a command with the content of its response files, and the options that nvcc takes from variables."""
    if command and is_nvcc(command):
        before, after = (os.environ.get(f"NVCC_{place}_FLAGS", "") for place in ("PREPEND", "APPEND"))
        command = [command[0], *_split(before), *command[1:], *_split(after)]
    return _expand(command, cwd, _MOST_NESTED_FILES)


def include_folders(words: list[str]) -> list[str]:
    """Return the folders that a command's options add to the search for headers."""
    folders = []
    for previous, word in zip(words, words[1:]):
        if previous in INCLUDE_OPTIONS:
            folders.append(word)
        elif word.startswith(INCLUDE_OPTIONS) and word not in INCLUDE_OPTIONS:
            option = next(each for each in INCLUDE_OPTIONS if word.startswith(each))
            folders.append(word[len(option) :].lstrip("="))
    return folders


def count_architectures(words: list[str]) -> int:
    """Return for how many GPU architectures an nvcc command compiles."""
    return len({word.split("compute_")[1].split(",")[0] for word in words if "arch=compute_" in word})


def is_nvcc(command: list[str]) -> bool:
    """Return whether a command runs nvcc."""
    return os.path.basename(command[0]) == "nvcc"


def option_parts(words: list[str]) -> list[str]:
    """Return the words of a command split at commas and equals signs, which separate what nvcc passes on."""
    return " ".join(words).replace(",", " ").replace("=", " ").split()


def callers() -> list[list[str]]:
    """Return the commands of the nearest processes that led to this one, starting with its parent."""
    commands: list[list[str]] = []
    pid = os.getppid()
    while len(commands) < _MOST_CALLERS and (stat := read_bytes(f"/proc/{pid}/stat")):
        commands.append(os.fsdecode(read_bytes(f"/proc/{pid}/cmdline")).removesuffix("\0").split("\0"))
        pid = int(stat.rpartition(b")")[2].split()[1])
    return commands


def plain_name(command: list[str]) -> str:
    """Return the name of a command's program, without a version such as -12."""
    return os.path.basename(command[0]).rstrip("-.0123456789")


def locate(program: str) -> str:
    """Return the path of a program on PATH, or its name if it is not there."""
    if "/" in program:
        return program
    candidates = (os.path.join(entry, program) for entry in os.environ["PATH"].split(":"))
    return next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), program)


def read_bytes(path: str) -> bytes:
    """Return the content of a regular file, or b"" if there is no such file to read."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
    except OSError:
        pass
    return b""


def checksum(texts: list[str]) -> str:
    """Return a short text that stands for these texts. hashlib would be slow to import."""
    data = os.fsencode("\0".join(texts))
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


def _expand(words: list[str], cwd: str, depth: int) -> list[str]:
    expanded: list[str] = []
    for word in words:
        if expanded[-1:] in (["--options-file"], ["-optf"]):
            expanded.pop()
            names = word.split(",")
        elif word.startswith(("--options-file=", "-optf=")):
            names = word.partition("=")[2].split(",")
        else:
            names = [word[1:]] if word.startswith("@") else []
        paths = [os.path.join(cwd, name) for name in names]
        if not paths or not depth or not all(map(os.path.isfile, paths)):
            expanded.append(word)
            continue
        for path in paths:
            expanded += _expand(_split(os.fsdecode(read_bytes(path)).replace("\0", " ")), cwd, depth - 1)
    return expanded


def _split(text: str) -> list[str]:
    if not any(character in text for character in "\"'\\"):
        return text.split()
    import shlex

    try:
        return shlex.split(text)
    except ValueError:
        return text.split()
