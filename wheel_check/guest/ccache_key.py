"""Sets up ccache for one compile command, so that a hit cannot differ from a compile."""

from __future__ import annotations

import os
import time
import zlib

from .compiler_words import OUTPUT_OPTIONS, SOURCES, include_folders, is_nvcc

PYTHON_HEADERS = "python-include"  # in the build folder
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".H", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp", ".def", ".gch")
_NVCC_DEBUG_OPTIONS = ("-G", "--device-debug", "-g", "--debug")
_NO_HEADERS_TO_FIND = (".git", "CMakeFiles", "meson-private", "lib.linux-", "temp.linux-", "bdist.linux-")
_MOST_LISTED = 300_000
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
    os.environ["CCACHE_EXTRAFILES"] = ":".join(filter(None, [toolchain, os.environ.get("CCACHE_EXTRAFILES")]))

    # Direct mode checks the headers that were used last time, so it misses a new header that hides one of them.
    # It also hashes this variable, which only Objective-C uses. After a change, ccache preprocesses and tries again.
    key = [word for previous, word in zip(["", *words], words) if previous not in OUTPUT_OPTIONS]
    key += [os.environ.get("NVCC_CCBIN", ""), *_header_names(_search_folders(words), folder)]
    if is_nvcc(command) and _depends_on_working_folder(words):
        key.append(os.getcwd())  # nvcc ignores PWD
    os.environ["OBJC_INCLUDE_PATH"] = os.path.join(folder, _checksum(key))

    if not is_nvcc(command):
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
