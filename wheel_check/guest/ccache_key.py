"""Sets up ccache for one compile command, so that a hit cannot differ from a compile."""

from __future__ import annotations

import os

from .compiler_words import OUTPUT_OPTIONS, SOURCES, checksum, include_folders, is_nvcc, locate, option_parts
from .header_search import HeaderSearch

_NVCC_DEBUG_OPTIONS = ("-G", "--device-debug", "-g", "--debug")
_NVCC_PARTS = ("ptxas", "../nvvm/bin/cicc", "../nvvm/libdevice/libdevice.10.bc")  # on PyPI, in several packages
_NVCC_DEPENDENCY_OPTIONS = {
    "-MMD": "-MD",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MD",
    "--dependency-output": "-MF",
}


def prepare_ccache(folder: str, command: list[str], words: list[str]) -> list[str]:
    """Set ccache's variables so that a hit cannot differ from a compile, and return the command to give it."""
    switches = {"DISABLE": False, "DIRECT": True, "CPP2": True, "HASHDIR": True, "HARDLINK": False}
    # Depend mode trusts the compiler's list of headers, which with -MMD lacks the system headers. But nvcc needs it:
    # otherwise ccache hashes only the preprocessed device code, and misses edits to host code.
    switches["DEPEND"] = is_nvcc(command)
    for name, is_on in switches.items():
        os.environ.pop(f"CCACHE_NO{name}" if is_on else f"CCACHE_{name}", None)
        os.environ[f"CCACHE_{name}" if is_on else f"CCACHE_NO{name}"] = "1"
    for name in ("SLOPPINESS", "BASEDIR", "IGNOREHEADERS", "IGNOREOPTIONS", "COMPILER"):
        os.environ[f"CCACHE_{name}"] = ""
    os.environ["CCACHE_COMPILERCHECK"] = "cat %compiler%; %compiler% --version"  # it may be a wrapper script
    toolchain = os.path.join(folder, "toolchain")  # for nvcc's host compiler and the assembler
    extra_files = [toolchain, *_other_inputs(words), os.environ.get("CCACHE_EXTRAFILES")]
    os.environ["CCACHE_EXTRAFILES"] = ":".join(filter(None, extra_files))
    os.environ["CCACHE_PREFIX_CPP"] = "preprocess"  # see preprocessed_files.py
    os.environ["CCACHE_PATH"] = f"{folder}:{os.environ['PATH']}"  # it would split a prefix's full path at spaces

    # Direct mode hashes this variable, which only Objective-C uses. After a change, ccache tries the preprocessor.
    key = [word for previous, word in zip(["", *words], words) if previous not in OUTPUT_OPTIONS]
    key += [os.environ.get("NVCC_CCBIN", ""), *HeaderSearch(folder, words).describe()]
    if is_nvcc(command) and _depends_on_working_folder(words):
        key.append(os.getcwd())  # nvcc ignores PWD
    if is_nvcc(command) and _has_host_debug_option(words):
        key.append(os.environ.get("PWD", ""))
    os.environ["OBJC_INCLUDE_PATH"] = os.path.join(folder, checksum(key))

    if not is_nvcc(command):
        return command
    command = [_NVCC_DEPENDENCY_OPTIONS.get(word, word) for word in command]  # these change only the list of headers
    if "-MD" not in command:
        command += ["-MD", "-MF", os.path.join(folder, f"nvcc-{os.getpid()}.d")]
    return command


def _depends_on_working_folder(words: list[str]) -> bool:
    inputs = [*include_folders(words), *(word for word in words if word.endswith(SOURCES))]
    return not all(map(os.path.isabs, inputs)) or any(word in _NVCC_DEBUG_OPTIONS for word in words)


def _has_host_debug_option(words: list[str]) -> bool:
    return any(part.startswith("-g") and part != "-gencode" for part in option_parts(words))


def _other_inputs(words: list[str]) -> list[str]:
    """Return the files that ccache may not know to be inputs: those that -f options name, and the parts of nvcc."""
    files = [word.rpartition("=")[2] for word in words if word.startswith(("-f", "-Xcompiler")) and "=" in word]
    if is_nvcc(words):
        programs = os.path.dirname(os.path.realpath(locate(words[0])))
        files += (f"{programs}/{name}" for name in _NVCC_PARTS)
    return [file for file in files if os.path.isfile(file) and ":" not in file]
