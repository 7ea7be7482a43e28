"""Records one command of a compiler or archiver, and then runs it, through the compiler cache if that is safe.

Usage: compiler_launcher.py FOLDER CACHE COMMAND...

FOLDER is written by host/compilers.py, and gets the records in commands/. CACHE is the path of ccache or sccache, or
empty. This starts for every compiled file, so it imports very little.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would add half of this script's start-up time
import os
import sys
import time
import zlib

PYTHON_HEADERS = "python-include"  # in the build folder
_FORTRAN = (".f", ".for", ".f90", ".f95", ".f03", ".f08", ".F", ".FOR", ".F90", ".F95", ".F03", ".F08")
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cppm", ".cu", ".hip", ".i", ".ii", *_FORTRAN)
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".H", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp", ".def", ".gch")
_INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
_OUTPUT_OPTIONS = ("-o", "--output-file", "-MF", "--dependency-output", "-MT", "-MQ")
_NVCC_DEBUG_OPTIONS = ("-G", "--device-debug", "-g", "--debug")
_THREAD_OPTIONS = ("-t", "--threads", "-split-compile", "--split-compile")
_NEVER_CACHED = ("ar", "rustc", "hipcc", "distcc", "icecc", "fortran")
_NO_HEADERS_TO_FIND = (".git", "CMakeFiles", "meson-private", "lib.linux-", "temp.linux-", "bdist.linux-")
_NESTED = "WHEEL_CHECK_IN_COMPILER"
_MOST_LISTED = 300_000
_MOST_NESTED_FILES = 10
_NVCC_DEPENDENCY_OPTIONS = {
    "-MMD": "-MD",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MD",
    "--dependency-output": "-MF",
}


def main(folder: str, cache: str, command: list[str]) -> None:
    """Record the command, and replace this process with it."""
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
        execute([cache, *_prepare_ccache(folder, command, words)])
    if cache_name and not _is_nvcc(command):  # sccache runs nvcc's steps itself, and fails on unknown releases
        execute([cache, _locate(command[0]), *command[1:]])
    execute([*prefix, *command])


def all_words(command: list[str], cwd: str) -> list[str]:
    """Return a command with the content of its response files, and the options that nvcc takes from variables."""
    if command and _is_nvcc(command):
        before, after = (os.environ.get(f"NVCC_{place}_FLAGS", "") for place in ("PREPEND", "APPEND"))
        command = [command[0], *_split(before), *command[1:], *_split(after)]
    return _expand(command, cwd, _MOST_NESTED_FILES)


def include_folders(words: list[str]) -> list[str]:
    """Return the folders that a command's options add to the search for headers."""
    folders = []
    for previous, word in zip(words, words[1:]):
        if previous in _INCLUDE_OPTIONS:
            folders.append(word)
        elif word.startswith(_INCLUDE_OPTIONS) and word not in _INCLUDE_OPTIONS:
            option = next(each for each in _INCLUDE_OPTIONS if word.startswith(each))
            folders.append(word[len(option) :].lstrip("="))
    return folders


def count_architectures(words: list[str]) -> int:
    """Return for how many GPU architectures an nvcc command compiles."""
    return len({word.split("compute_")[1].split(",")[0] for word in words if "arch=compute_" in word})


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


def _is_nvcc(command: list[str]) -> bool:
    return os.path.basename(command[0]) == "nvcc"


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
    if nvcc := next(filter(_is_nvcc, callers), None):
        return nvcc
    if command[0] == "as" and callers and _plain_name(callers[0]).endswith(("cc", "++", "fortran")):
        return callers[0]
    return []


def _plain_name(command: list[str]) -> str:
    """Return the name of a command's program, without a version such as -12."""
    return os.path.basename(command[0]).rstrip("-.0123456789")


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
        if option.rstrip("=") in ("", "-include", *_INCLUDE_OPTIONS) and ".." not in path.split("/"):
            for real, other in zip(paths[::2], paths[1::2]):
                if f"{slash}{path}/".startswith(f"{real}/"):
                    return word.replace(real, other, 1)
        return word

    def replaced(words: list[str]) -> list[str]:
        pairs = zip(words, words[1:])
        return [words[0], *(word if previous in _OUTPUT_OPTIONS else alias(word) for previous, word in pairs)]

    if (cwd := alias(os.getcwd())) != os.getcwd():
        os.environ["PWD"] = cwd
    return replaced(command), replaced(words)


def _threads_prefix(folder: str, words: list[str]) -> list[str]:
    """Return the program to put before an nvcc command that could use several threads and sets no number itself."""
    if not _is_nvcc(words):
        return []
    os.close(os.open(os.path.join(folder, "nvcc-jobs", str(os.getpid())), os.O_CREAT))
    has_own_choice = any(word.split("=")[0].rstrip("0123456789") in _THREAD_OPTIONS for word in words)
    if count_architectures(words) < 2 or has_own_choice or " " in folder:  # ccache takes each word for a program
        return []
    return [os.path.join(folder, "nvcc-threads")]


def _is_cacheable(words: list[str]) -> bool:
    if _plain_name(words).endswith(_NEVER_CACHED):
        return False
    # The caches do not know this machine's processor, the files that assembly includes, or clang's variable.
    is_native = any(word.endswith(("=native", "-xHost")) or word == "native" for word in words)
    return any(word.endswith(SOURCES) for word in words) and not is_native and "CCC_OVERRIDE_OPTIONS" not in os.environ


def _prepare_ccache(folder: str, command: list[str], words: list[str]) -> list[str]:
    """Set ccache's variables so that a hit cannot differ from a compile, and return the command to give it."""
    switches = {"DISABLE": False, "DIRECT": True, "CPP2": True, "HASHDIR": True, "HARDLINK": False}
    # Depend mode trusts the compiler's list of headers, which with -MMD lacks the system headers. But nvcc needs it:
    # otherwise ccache hashes only the preprocessed device code, and misses edits to host code.
    switches["DEPEND"] = _is_nvcc(command)
    for name, is_on in switches.items():
        os.environ.pop(f"CCACHE_NO{name}" if is_on else f"CCACHE_{name}", None)
        os.environ[f"CCACHE_{name}" if is_on else f"CCACHE_NO{name}"] = "1"
    for name in ("SLOPPINESS", "BASEDIR", "IGNOREHEADERS", "IGNOREOPTIONS", "COMPILER"):
        os.environ[f"CCACHE_{name}"] = ""
    os.environ["CCACHE_COMPILERCHECK"] = "cat %compiler%; %compiler% --version"  # it may be a wrapper script
    toolchain = os.path.join(folder, "toolchain")  # for nvcc's host compiler and the assembler
    os.environ["CCACHE_EXTRAFILES"] = ":".join(filter(None, [toolchain, os.environ.get("CCACHE_EXTRAFILES")]))

    # Direct mode checks the headers that were used last time, so it misses a new header that hides one of them.
    # It also hashes this variable, which only Objective-C uses. After a change, ccache preprocesses and tries again.
    key = [word for previous, word in zip(["", *words], words) if previous not in _OUTPUT_OPTIONS]
    key += [os.environ.get("NVCC_CCBIN", ""), *_header_names(_search_folders(words), folder)]
    if _is_nvcc(command) and _depends_on_working_folder(words):
        key.append(os.getcwd())  # nvcc ignores PWD
    os.environ["OBJC_INCLUDE_PATH"] = os.path.join(folder, _checksum(key))

    if not _is_nvcc(command):
        return command
    command = [_NVCC_DEPENDENCY_OPTIONS.get(word, word) for word in command]  # these change only the list of headers
    if "-MD" not in command:
        command += ["-MD", "-MF", os.path.join(folder, f"nvcc-{os.getpid()}.d")]
    return command


def _depends_on_working_folder(words: list[str]) -> bool:
    inputs = [*include_folders(words), *(word for word in words if word.endswith(SOURCES))]
    return not all(map(os.path.isabs, inputs)) or any(word in _NVCC_DEBUG_OPTIONS for word in words)


def _search_folders(words: list[str]) -> list[str]:
    folders = ["/usr/local/include", "/usr/include", *include_folders(words)]
    folders += [os.path.dirname(word) for word in words if word.endswith(SOURCES)]
    for name in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"):
        folders += filter(None, os.environ.get(name, "").split(":"))
    return sorted(set(map(os.path.abspath, folders)))


def _header_names(tops: list[str], folder: str) -> list[str]:
    """Return what identifies the names of the headers in these folders.

    Each Python has other headers. For a file that does not use them, only those matter that could hide another one.
    """
    python = os.path.join(os.path.dirname(folder), PYTHON_HEADERS)
    others = [top for top in tops if top != python]
    names = [_headers_in(top, folder) for top in others]
    if python in tops:
        own = sorted(os.listdir(python))
        names += (name for name in own if any(os.path.lexists(os.path.join(top, name)) for top in others))
    return names


def _headers_in(top: str, folder: str) -> str:
    """Return a checksum of the names of the headers below `top`. Outside the build folder it is computed only once."""
    if top.startswith(os.path.dirname(folder) + "/"):
        return _list_headers(top, folder)
    saved = os.path.join(folder, f"headers-{_checksum([top])}")
    try:
        return os.readlink(saved)  # a link is written in one step, and several compilers may run at once
    except FileNotFoundError:
        checksum = _list_headers(top, folder)
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.symlink(checksum, saved)
    except FileExistsError:
        pass
    return checksum


def _list_headers(top: str, launcher_folder: str) -> str:
    headers, seen, linked = [], 0, {os.path.realpath(top)}
    folders = [top]  # grows during the loop
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        seen += len(entries)
        if seen > _MOST_LISTED:
            return str(time.time_ns())  # never a direct hit
        for entry in entries:
            if entry.name.endswith(_HEADERS):
                headers.append(entry.path)
            elif entry.is_symlink():
                if (real := os.path.realpath(entry.path)) not in linked:
                    linked.add(real)
                    folders.append(entry.path)
            elif entry.is_dir() and not entry.name.startswith(_NO_HEADERS_TO_FIND):
                folders.append(entry.path)
    # gcc names a system header by its real path. A link that now leads elsewhere would leave that file unchanged.
    outside = [real for real in linked if not real.startswith(os.path.dirname(launcher_folder) + "/")]
    return _checksum(headers + sorted(outside))


def _checksum(texts: list[str]) -> str:
    data = os.fsencode("\0".join(texts))
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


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


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
