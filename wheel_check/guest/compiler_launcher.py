"""Records one command of a compiler or archiver, and then runs it, through the compiler cache if that is safe.

The shims that host/compilers.py writes call `main`. That happens for every compiled file, so this imports very little.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would add half to the start-up time
import os
import sys
import time

from .ccache_key import prepare_ccache
from .compiler_words import (
    INCLUDE_OPTIONS,
    OUTPUT_OPTIONS,
    SOURCES,
    all_words,
    count_architectures,
    is_nvcc,
    plain_name,
)

_THREAD_OPTIONS = ("-t", "--threads", "-split-compile", "--split-compile")
_NEVER_CACHED = ("ar", "rustc", "hipcc", "distcc", "icecc", "fortran")
_NESTED = "WHEEL_CHECK_IN_COMPILER"


def main(folder: str, cache: str, *arguments: str) -> None:
    """Record the command, and replace this process with it.

    `folder` gets the records in commands/. `cache` is the path of ccache or sccache, or empty.
    """
    command = list(arguments)
    # A compiler may be a wrapper that looks for the real one on PATH. It must not find a shim again.
    shims = os.path.join(folder, "bin")
    search_path = os.environ.get("PATH", os.defpath).split(":")
    os.environ["PATH"] = ":".join(entry for entry in search_path if entry != shims)
    if os.path.basename(command[0]) == "ccache" and len(command) > 1 and not command[1].startswith("-"):
        command = command[1:]  # the project's own use of ccache gets our settings too
        while len(command) > 1 and "=" in command[0]:
            command = command[1:]
    if _NESTED in os.environ or command[0].startswith(folder + "/"):  # another launcher records it
        execute(command)
    os.environ[_NESTED] = "1"

    if caller := _calling_compiler(command):
        _record(folder, all_words(caller, ""))
        execute(command)
    has_sccache = os.path.basename(command[0]) == "sccache"
    words = all_words(command[1:] if has_sccache else command, "")
    _record(folder, words)
    if has_sccache or not {"-c", "-dc"} & set(words):
        execute(command)
    command, words = _with_aliases(folder, command, words)
    prefix = _threads_prefix(folder, words)
    cache_name = os.path.basename(cache) if _is_cacheable(words) else ""
    if cache_name == "ccache":
        if prefix:
            os.environ.setdefault("CCACHE_PREFIX", prefix[0])  # ccache runs it only after a miss
        execute([cache, *prepare_ccache(folder, command, words)])
    if cache_name and not is_nvcc(command):  # sccache runs nvcc's steps itself, and fails on unknown releases
        execute([cache, _locate(command[0]), *command[1:]])
    execute([*prefix, *command])


def _calling_compiler(command: list[str]) -> list[str]:
    """Return the command of the compiler that started this one without a launcher, if there is one.

    nvcc has no shim, because builds find the CUDA toolkit by looking where nvcc is on PATH. But it runs the host
    compiler from PATH, through a shell. In the same way, a gcc that is called by its full path runs `as` from PATH.
    """
    callers: list[list[str]] = []
    pid = os.getppid()
    try:
        while len(callers) < 3:  # gcc, the shell and nvcc
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                callers.append(os.fsdecode(file.read()).removesuffix("\0").split("\0"))
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    except OSError:
        pass
    if nvcc := next(filter(is_nvcc, callers), None):
        return nvcc
    if command[0] == "as" and callers and plain_name(callers[0]).endswith(("cc", "++", "fortran")):
        return callers[0]
    return []


def _record(folder: str, words: list[str]) -> None:
    with open(os.path.join(folder, "commands", f"{time.monotonic_ns():020}-{os.getpid()}"), "wb") as file:
        file.write(os.fsencode("\0".join([os.getcwd(), *words])))


def _with_aliases(folder: str, command: list[str], words: list[str]) -> tuple[list[str], list[str]]:
    """Return a compile command and its words with the paths of inputs that are the same for every Python.

    The working folder gets such a path too. This is done with or without a cache, since the paths end up in the object.
    """
    with open(os.path.join(folder, "aliases"), "rb") as file:
        paths = os.fsdecode(file.read()).split("\0")

    def alias(word: str) -> str:
        option, slash, path = word.partition("/")
        # An alias has another parent folder.
        if option.rstrip("=") in ("", "-include", *INCLUDE_OPTIONS) and ".." not in path.split("/"):
            for real, other in zip(paths[::2], paths[1::2]):
                if f"{slash}{path}/".startswith(f"{real}/"):
                    return word.replace(real, other, 1)
        return word

    def replaced(words: list[str]) -> list[str]:
        pairs = zip(words, words[1:])
        return [words[0], *(word if previous in OUTPUT_OPTIONS else alias(word) for previous, word in pairs)]

    if (cwd := alias(os.getcwd())) != os.getcwd():
        os.environ["PWD"] = cwd
    return replaced(command), replaced(words)


def _threads_prefix(folder: str, words: list[str]) -> list[str]:
    """Return the program to put before an nvcc command that could use several threads and sets no number itself."""
    if not is_nvcc(words):
        return []
    os.close(os.open(os.path.join(folder, "nvcc-jobs", str(os.getpid())), os.O_CREAT))
    has_own_choice = any(word.split("=")[0].rstrip("0123456789") in _THREAD_OPTIONS for word in words)
    if count_architectures(words) < 2 or has_own_choice or " " in folder:  # ccache takes each word for a program
        return []
    return [os.path.join(folder, "nvcc-threads")]


def _is_cacheable(words: list[str]) -> bool:
    if plain_name(words).endswith(_NEVER_CACHED):
        return False
    # The caches do not know this machine's processor, the files that assembly includes, or clang's variable.
    is_native = any(word.endswith(("=native", "-xHost")) or word == "native" for word in words)
    return any(word.endswith(SOURCES) for word in words) and not is_native and "CCC_OVERRIDE_OPTIONS" not in os.environ


def _locate(program: str) -> str:
    if "/" in program:
        return program
    candidates = (os.path.join(entry, program) for entry in os.environ["PATH"].split(":"))
    return next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), program)


def execute(command: list[str]) -> None:
    """Replace this process with the command."""
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the compiler would inherit that
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(_locate(command[0]), [_locate(command[0]), *command[1:]])
    except OSError as error:
        print(f"{command[0]}: command not found ({error.strerror})", file=sys.stderr)
        sys.exit(127)
