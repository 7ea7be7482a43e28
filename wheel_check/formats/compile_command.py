"""Reads one command of a compiler, linker or archiver: which files it reads and writes, and with which options."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wheel_check.guest.compiler_words import SOURCES, include_folders

_ARCHIVER = re.compile(r"(.*-)?ar(-[\d.]+)?")
# Without -O, nvcc still optimises the kernels. Its host code mostly just starts them.
_OPTIMISES_BY_DEFAULT = re.compile(r"nvcc|hipcc|ic[cx]|icp[cx]|nvc(\+\+)?")
_WRITES_NO_CODE = {"-E", "-M", "-MM", "-fsyntax-only", "--version"}
_STOPS_BEFORE_LINKING = {"-c", "-S", "-dc", "--compile", "--device-c"}
# Options whose value may be the next word. Each is rewritten as one word, with this start.
_JOINED = {
    **dict.fromkeys(("-o", "--output-file"), "-o="),
    **dict.fromkeys(("-arch", "--gpu-architecture"), "-arch="),
    **dict.fromkeys(("-Xcompiler", "--compiler-options"), "-Xcompiler="),
    **dict.fromkeys(("-Xptxas", "--ptxas-options"), "-Xptxas="),
    **dict.fromkeys(("-C", "--codegen"), "-C"),
    **{name: name for name in ("-L", "-l", "-I", "-D", "-include", "-MF", "-MT", "-MQ")},
    **{name: f"{name}=" for name in ("-Xlinker", "-Xclang", "--crate-name", "--crate-type")},
    **{name: f"{name}=" for name in ("--out-dir", "--extern")},
}
_RUST_FILES = {
    "bin": ["{}"],
    "lib": ["lib{}.rlib", "lib{}.rmeta"],
    "rlib": ["lib{}.rlib", "lib{}.rmeta"],
    "staticlib": ["lib{}.a"],
    "cdylib": ["lib{}.so"],
    "dylib": ["lib{}.so"],
}


@dataclass(eq=False)
class Command:
    """One command. All paths are absolute."""

    words: list[str]
    sources: list[Path] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)  # every other file that it may take code from
    outputs: list[Path] = field(default_factory=list)
    include_folders: list[Path] = field(default_factory=list)
    writes_objects: bool = False  # it stops before linking
    native: str = ""  # the option that makes its code fit only the build machine
    unoptimised: str = ""  # the option that turns optimisation off, or "no -O option"


def parse_command(words: list[str], cwd: Path) -> Command:
    """Parse a command whose response files are expanded. Unknown options are ignored."""
    program = words[0].rpartition("/")[2]
    if _ARCHIVER.fullmatch(program):
        files = [_absolute(cwd, word) for word in words[1:] if word.endswith((".a", ".o", ".obj"))]
        return Command(words, outputs=files[:1], inputs=files)  # it may add to an archive that exists
    options = list(_one_word_each(words[1:], is_rustc=program == "rustc"))
    if program == "rustc":
        return _parse_rustc(words, options, cwd)
    if _WRITES_NO_CODE.intersection(options):
        return Command(words)

    command = Command(words, include_folders=[_absolute(cwd, folder) for folder in include_folders(words)])
    for word in options:
        if not word.startswith("-"):
            (command.sources if word.endswith(SOURCES) else command.inputs).append(_absolute(cwd, word))
        elif word.startswith(("-Wl,", "-Xlinker=")):
            command.inputs += [_absolute(cwd, part) for part in re.split("[,=]", word) if part.endswith((".a", ".o"))]
    command.inputs += _static_libraries(options, cwd)
    command.writes_objects = not _STOPS_BEFORE_LINKING.isdisjoint(options)
    if output := _last(options, "-o=") or _last(options, "-o"):  # other options start with -o too
        command.outputs = [_absolute(cwd, output[2:].removeprefix("="))]
    elif command.writes_objects:
        command.outputs = [cwd / f"{source.stem}.o" for source in command.sources]
    else:
        command.outputs = [cwd / "a.out"]
    if command.sources:
        command.native = _native_option(options)
        command.unoptimised = _unoptimised_option(program, options)
    return command


def _one_word_each(words: list[str], *, is_rustc: bool) -> Iterator[str]:
    """Yield the options in one spelling, each with its value. Those for nvcc's host compiler are yielded as its own."""
    rest = iter(words)
    for word in rest:
        name, has_value, value = word.partition("=")
        if name in _JOINED and (is_rustc or name != "-C"):
            word = _JOINED[name] + (value if has_value else next(rest, ""))
        if word.startswith("-Xcompiler="):
            yield from re.findall(r"""[^\s,'"\\]+""", word.removeprefix("-Xcompiler="))
        else:
            yield word


def _last(options: list[str], *starts: str) -> str:
    """Return the last option with one of these starts, which is the one that counts."""
    return next((option for option in reversed(options) if option.startswith(starts)), "")


def _native_option(options: list[str]) -> str:
    for start in ("-march=", "-mcpu=", "-arch="):
        if (option := _last(options, start)).startswith(f"{start}native"):
            return option
    return next((option for option in options if option.lower() in ("-xhost", "--offload-arch=native")), "")


def _unoptimised_option(program: str, options: list[str]) -> str:
    if program == "nvcc":
        if ("-G" in options or "--device-debug" in options) and not _last(options, "-dopt", "--dopt"):
            return "-G"
        if any(option.startswith("-Xptxas=") and "-O0" in option for option in options):
            return "-Xptxas -O0"
    level = _last(options, "-O")
    if not level and not _OPTIMISES_BY_DEFAULT.fullmatch(program):
        return "no -O option"
    return level if level == "-O0" else ""


def _static_libraries(options: list[str], cwd: Path) -> list[Path]:
    """Return the archives that the -l options can stand for. rustc writes `-l static=foo` and `-L native=dir`."""
    folders = [re.sub(r"^-L(\w+=)?", "", option) for option in options if option.startswith("-L")]
    libraries = [option[2:].rpartition("=")[2] for option in options if option.startswith("-l")]
    names = [library[1:] if library.startswith(":") else f"lib{library}.a" for library in libraries]
    return [_absolute(cwd, f"{folder}/{name}") for name in names for folder in folders]


def _parse_rustc(words: list[str], options: list[str], cwd: Path) -> Command:
    def values(start: str) -> list[str]:
        return [option.removeprefix(start) for option in options if option.startswith(start)]

    def value(start: str) -> str:
        return _last(options, start).removeprefix(start)

    command = Command(words, sources=[_absolute(cwd, word) for word in options if word.endswith(".rs")])
    command.inputs = [_absolute(cwd, crate.partition("=")[2]) for crate in values("--extern=") if "=" in crate]
    command.inputs += _static_libraries(options, cwd)
    stem = value("--crate-name=") + value("-Cextra-filename=")
    for kind in ",".join(values("--crate-type=") or ["bin"]).split(","):
        for pattern in _RUST_FILES.get(kind, ()):
            command.outputs.append(_absolute(cwd / value("--out-dir="), pattern.format(stem)))
    if value("-Ctarget-cpu=") == "native":
        command.native = "-C target-cpu=native"
    if _last(options, "-Copt-level=", "-O") in ("", "-Copt-level=0"):
        command.unoptimised = "opt-level 0"
    return command


def _absolute(cwd: Path, name: str) -> Path:
    return Path(os.path.normpath(cwd / name))
