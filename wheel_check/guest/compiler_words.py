"""Reads the command line of a compiler."""

from __future__ import annotations

import os

_FORTRAN = (".f", ".for", ".f90", ".f95", ".f03", ".f08", ".F", ".FOR", ".F90", ".F95", ".F03", ".F08")
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cppm", ".cu", ".hip", ".i", ".ii", *_FORTRAN)
INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
OUTPUT_OPTIONS = ("-o", "--output-file", "-MF", "--dependency-output", "-MT", "-MQ")
_MOST_NESTED_FILES = 10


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


def plain_name(command: list[str]) -> str:
    """Return the name of a command's program, without a version such as -12."""
    return os.path.basename(command[0]).rstrip("-.0123456789")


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
            with open(path, "rb") as file:
                expanded += _expand(_split(os.fsdecode(file.read()).replace("\0", " ")), cwd, depth - 1)
    return expanded


def _split(text: str) -> list[str]:
    if not any(character in text for character in "\"'\\"):
        return text.split()
    import shlex

    try:
        return shlex.split(text)
    except ValueError:
        return text.split()
