"""Describes what a compiler can find in the folders that it searches for headers.

ccache's direct mode checks only the headers that were used last time. So it misses a new header that hides one of
them, or that `__has_include` finds.
"""

from __future__ import annotations

import os
import time

from .compiler_words import SOURCES, checksum, include_folders, read_bytes

# These are in the build folder, and stand for folders that are named after the Python.
PYTHON_HEADERS, PACKAGES, OBJECTS = "python-include", "packages", "objects"
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".H", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp", ".def", ".gch")
_NO_HEADERS_TO_FIND = (".git", ".cmake", "CMakeFiles", "meson-private", "lib.linux-", "temp.linux-", "bdist.linux-")
_MOST_LISTED = 300_000


class HeaderSearch:
    """The search folders of the compile command `words`. `folder` is the launcher's."""

    def __init__(self, folder: str, words: list[str]) -> None:
        self._folder, self._build_dir = folder, os.path.dirname(folder)
        self._sources = [word for word in words if word.endswith(SOURCES)]
        tops = ["/usr/local/include", "/usr/include", *include_folders(words), *map(os.path.dirname, self._sources)]
        for name in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"):
            tops += filter(None, os.environ.get(name, "").split(":"))
        self._tops = sorted(set(map(os.path.abspath, tops)))
        self._listed: list[str] = []

    def folders_of_build(self) -> list[str]:
        """Return the folders in the build folder in which the compiler could find a header."""
        for top in self._tops:
            if top.startswith(f"{self._build_dir}/"):
                self._headers(top)
        return self._listed

    def describe(self) -> list[str]:
        """Return texts that change when the compiler could find another file.

        Each Python has other headers. For a file that does not use them, only those matter that could hide another one,
        or that the project tests for.
        """
        python = f"{self._build_dir}/{PYTHON_HEADERS}"
        others = [top for top in self._tops if top != python]
        texts, tested = [], _tested_names(self._sources)
        for top in others:
            if not top.startswith(f"{self._build_dir}/"):  # the build does not change it
                texts += self._saved(top) or self._save(top, [checksum(self._headers(top))])
                continue
            headers = self._headers(top)
            texts.append(checksum(headers))
            if not top.startswith((f"{self._build_dir}/{PACKAGES}", f"{self._build_dir}/env/")):
                tested += self._saved(texts[-1]) or self._save(texts[-1], _tested_names(headers))
        if python in self._tops:
            own = sorted(os.listdir(python))
            texts += (name for name in own if any(os.path.lexists(f"{top}/{name}") for top in others))
        candidates = (f"{top}/{name}" for top in self._tops for name in sorted(set(tested)) if name)
        return [*texts, *filter(os.path.exists, candidates)]

    def _headers(self, top: str) -> list[str]:
        """Return the paths of the headers below `top`, and where links lead.

        gcc names a system header by its real path. A link that now leads elsewhere would leave that file unchanged.
        """
        found, seen, linked = [self._link(top)], 0, {os.path.realpath(top)}
        folders = [top]  # grows during the loop
        for folder in folders:
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError:
                continue
            self._listed.append(folder)
            seen += len(entries)
            if seen > _MOST_LISTED:
                return [str(time.time_ns())]  # never a direct hit
            for entry in entries:
                if _is_header(entry):
                    found += [entry.path, self._link(entry.path)] if entry.is_symlink() else [entry.path]
                elif entry.is_symlink() and os.path.isdir(entry.path):
                    found.append(self._link(entry.path))
                    if (real := os.path.realpath(entry.path)) not in linked:
                        linked.add(real)
                        folders.append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith(_NO_HEADERS_TO_FIND):
                    folders.append(entry.path)
        return found

    def _link(self, path: str) -> str:
        """Return a text that says where a path leads, and is the same for every Python."""
        real = os.path.realpath(path)
        for alias in (PACKAGES, OBJECTS):
            real = real.replace(os.path.realpath(f"{self._build_dir}/{alias}"), alias)
        return f"{path} -> {real}"

    def _save(self, key: str, texts: list[str]) -> list[str]:
        """Save these texts for the other commands of the build, and return them."""
        with open(f"{self._folder}/headers-{os.getpid()}", "wb") as file:  # several compilers may run at once
            file.write(os.fsencode("\0".join(texts) + "\0"))
        os.replace(file.name, f"{self._folder}/headers-{checksum([key])}")
        return texts

    def _saved(self, key: str) -> list[str]:
        return os.fsdecode(read_bytes(f"{self._folder}/headers-{checksum([key])}")).split("\0")[:-1]


def _is_header(entry: os.DirEntry[str]) -> bool:
    """Return whether this may be a header. Those of C++ libraries often have no suffix, as programs do."""
    if "." in entry.name:
        return entry.name.endswith(_HEADERS) and not entry.is_dir(follow_symlinks=False)
    return entry.name != "Makefile" and os.path.isfile(entry) and not os.access(entry, os.X_OK)


def _tested_names(files: list[str]) -> list[str]:
    """Return the names that these files give to `__has_include`."""
    names = []
    for file in files:
        for rest in read_bytes(file).split(b"__has_include")[1:]:
            argument = rest.partition(b"\n")[0].partition(b"(")[2].partition(b")")[0].strip()
            if argument.startswith((b"<", b'"')):
                names.append(os.fsdecode(argument[1:-1]))
    return names
