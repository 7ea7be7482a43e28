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
    EARLY_COMPILE,
    INCLUDE_OPTIONS,
    NESTED,
    OUTPUT_OPTIONS,
    SOURCES,
    all_words,
    callers,
    count_architectures,
    is_nvcc,
    locate,
    option_parts,
    plain_name,
    read_bytes,
)

_THREAD_OPTIONS = ("-t", "--threads", "-split-compile", "--split-compile")
# With these options the object depends on module files, or on the path of the output, which a cache ignores.
_UNSAFE = ("-fmodule", "-fprebuilt-module", "-fprofile-", "-fcoverage-", "-ftest-coverage", "-coverage", "--coverage")
_UNSAFE_FOR_CLANG = (*_UNSAFE, "-frecord-", "-grecord-")
_NEVER_CACHED = ("ar", "rustc", "hipcc", "distcc", "icecc", "fortran")
_SCCACHE_KEY = "SCCACHE_C_CUSTOM_CACHE_BUSTER"


def main(folder: str, cache: str, *arguments: str) -> None:
    """Record the command, and replace this process with it.

    `folder` gets the records in commands/. `cache` is the path of ccache or sccache, or empty.
    """
    command = list(arguments)
    # A compiler may be a wrapper that looks for the real one on PATH. It must not find a shim again.
    shims = os.path.join(folder, "bin")
    search_path = os.environ.get("PATH", os.defpath).split(":")
    os.environ["PATH"] = ":".join(entry for entry in search_path if entry != shims)
    while os.path.basename(command[0]) == "ccache" and len(command) > 1 and not command[1].startswith("-"):
        command = command[1:]  # the project's own use of ccache gets our settings too
        while len(command) > 1 and "=" in command[0]:
            command = command[1:]
    if NESTED in os.environ or command[0].startswith(folder + "/"):  # another launcher records it
        execute(command)
    os.environ[NESTED] = "1"

    if caller := _calling_compiler(command):
        _record(folder, all_words(caller, ""))
        execute(command)
    has_sccache = os.path.basename(command[0]) == "sccache"
    words = all_words(command[1:] if has_sccache else command, "")
    if EARLY_COMPILE not in os.environ:
        _record(folder, words)
    if has_sccache or not {"-c", "-dc"} & set(words):
        execute(command)
    _compile(folder, cache if _is_cacheable(words) else "", command, words)


def _compile(folder: str, cache: str, command: list[str], words: list[str]) -> None:
    """Replace this process with a compile command, through the cache if there is one."""
    cache_name, is_early = os.path.basename(cache), EARLY_COMPILE in os.environ
    if is_early and not cache:
        return
    # setuptools compiles one file at a time. Where torch hands that work to ninja, the path is absolute.
    if cache_name == "ccache" and any(word.startswith("build/temp.") for word in command) and not is_early:
        from .compile_ahead import before_compile

        before_compile(folder, command, words)
    command, words = _with_aliases(folder, command, words)
    may_get_threads = is_nvcc(words) and _register_nvcc(folder, words)
    if cache_name == "ccache":
        if may_get_threads:
            os.environ.setdefault("CCACHE_PREFIX", "nvcc-threads")  # ccache runs it only after a miss
        if is_early:
            os.environ["CCACHE_PREFIX"] = f"early-compile {os.environ.get('CCACHE_PREFIX', '')}"
        execute([cache, *prepare_ccache(folder, command, words)])
    if cache_name and not is_nvcc(command):  # sccache runs nvcc's steps itself, and fails on unknown releases
        from .preprocessed_files import checksum_for

        os.environ[_SCCACHE_KEY] = os.environ.get(_SCCACHE_KEY, "") + checksum_for(command)
        execute([cache, locate(command[0]), *command[1:]])
    execute([os.path.join(folder, "nvcc-threads"), *command] if may_get_threads else command)


def _calling_compiler(command: list[str]) -> list[str]:
    """Return the command of the compiler that started this one without a launcher, if there is one.

    nvcc has no shim, because builds find the CUDA toolkit by looking where nvcc is on PATH. But it runs the host
    compiler from PATH, through a shell. In the same way, a gcc that is called by its full path runs `as` from PATH.
    """
    commands = callers()
    if nvcc := next(filter(is_nvcc, commands), None):
        return nvcc
    if command[0] == "as" and commands and plain_name(commands[0]).endswith(("cc", "++", "fortran")):
        return commands[0]
    return []


def _record(folder: str, words: list[str]) -> None:
    with open(os.path.join(folder, "commands", f"{time.monotonic_ns():020}-{os.getpid()}"), "wb") as file:
        file.write(os.fsencode("\0".join([os.getcwd(), *words])))


def _with_aliases(folder: str, command: list[str], words: list[str]) -> tuple[list[str], list[str]]:
    """Return a compile command and its words with the paths of inputs that are the same for every Python.

    The working folder gets such a path too. This is done with or without a cache, since the paths end up in the object.
    """
    paths = os.fsdecode(read_bytes(os.path.join(folder, "aliases"))).split("\0")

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


def _register_nvcc(folder: str, words: list[str]) -> bool:
    """Note that nvcc runs. Return whether it could use several threads, and sets no number itself."""
    os.close(os.open(os.path.join(folder, "nvcc-jobs", str(os.getpid())), os.O_CREAT))
    options = {part.rstrip("0123456789").removesuffix("-extended") for part in option_parts(words)}
    return count_architectures(words) > 1 and options.isdisjoint(_THREAD_OPTIONS)


def _is_cacheable(words: list[str]) -> bool:
    """Return whether the caches can see all that the object depends on."""
    sources = [word for word in words if word.endswith(SOURCES)]
    if not sources or plain_name(words).endswith(_NEVER_CACHED) or "CCC_OVERRIDE_OPTIONS" in os.environ:
        return False
    unsafe = _UNSAFE_FOR_CLANG if "clang" in plain_name(words) else _UNSAFE
    if any(part in ("native", "-xHost") or part.startswith(unsafe) for part in option_parts(words)):
        return False
    return not any(map(_embeds_files, sources))


def _embeds_files(source: str) -> bool:
    text = read_bytes(source).translate(None, b" \t")
    return any(mark in text for mark in (b".incbin", b"INCBIN(", b"#embed"))


def execute(command: list[str]) -> None:
    """Replace this process with the command."""
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the compiler would inherit that
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(locate(command[0]), [locate(command[0]), *command[1:]])
    except OSError as error:
        print(f"{command[0]}: command not found ({error.strerror})", file=sys.stderr)
        sys.exit(127)
