"""Finds the compilers, and puts a launcher in front of them that records their commands and uses a cache."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wheel_check.guest.header_search import OBJECTS, PACKAGES, PYTHON_HEADERS
from wheel_check.host import cache
from wheel_check.host.pythons import Python
from wheel_check.util.files import move, remove
from wheel_check.util.process import GUEST, query

# The programs on PATH that get a shim, with or without a target before the name and a version after it.
# nvcc and hipcc get none, because builds find the toolkit from their place on PATH.
_SHIMMED = re.compile(
    r"(\w+(-\w+){1,3}-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|gfortran|(gcc-|llvm-)?ar)(-[\d.]+)?"
    r"|as|icc|icpc|icx|icpx|ccache|sccache"
)
# The other tools that CMake looks for in the compiler's own folder.
_BINUTILS = re.compile(r"(.*-)?(ranlib|strip|nm|objcopy|objdump|readelf|ld|scan-deps)(-[\d.]+)?")
_CMAKE_LAUNCHERS = ("C_COMPILER", "CXX_COMPILER", "CUDA_COMPILER", "HIP_COMPILER", "C_LINKER", "CXX_LINKER")
_CACHE_SIZE = "5G"


def versions(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the version line of each compiler, and of the linker, that a build with these variables would find."""
    commands = {
        "cc": variables.get("CC") or "cc",
        "c++": variables.get("CXX") or "c++",
        "ld": "ld",
        "nvcc": _nvcc(variables),
        "hipcc": "hipcc",
    }
    found = {}
    for name, command in commands.items():
        if lines := query([*command.split(), "--version"], variables=variables).splitlines():
            found[name] = next((line for line in lines if "release" in line), lines[0])
    return found


def find_cache(variables: Mapping[str, str]) -> str:
    """Return the path of ccache, or else of sccache, or "" if neither is installed."""
    search_path = variables.get("PATH")
    return shutil.which("ccache", path=search_path) or shutil.which("sccache", path=search_path) or ""


class Launcher:
    """Puts guest/compiler_launcher.py in front of the compilers, through variables that every backend obeys.

    `folder` is created directly in the build folder. `cache_program` is "" for a build without a compiler cache.
    """

    def __init__(self, folder: Path, cache_program: str) -> None:
        self.folder, self._cache_program = folder, cache_program
        self._real_paths: dict[bytes, bytes] = {}  # for each shim, the program that it stands for
        (folder / "commands").mkdir(parents=True)
        (folder / "nvcc-jobs").mkdir()
        _write_script(folder / "nvcc-threads", "nvcc_threads", str(folder))
        _write_script(folder / "early-compile", "compile_ahead", str(folder))
        _write_script(folder / "preprocess", "preprocessed_files")

    def install(self, variables: Mapping[str, str], toolchain: Mapping[str, str]) -> dict[str, str]:
        """Write the shims, and return the variables to change for a build that would have had `variables`."""
        (self.folder / "toolchain").write_text(repr(sorted(toolchain.items())))
        search_path, shims = variables["PATH"], self.folder / "bin"
        changes = {"PATH": f"{shims}:{search_path}", **self._cache_variables(variables)}
        on_path: dict[str, Path] = {}
        for folder in filter(os.path.isabs, search_path.split(":")):
            on_path = _programs_in(Path(folder), _SHIMMED) | on_path
        for name, file in on_path.items():
            self._shim_program(shims, file, name)
        for name in ("CC", "CXX", "FC"):
            program, space, options = variables.get(name, "").partition(" ")
            found = shutil.which(program, path=search_path) or ""  # the build reports a missing one
            if found.startswith("/") and program not in on_path:
                changes[name] = self._shim_toolchain(self.folder / name, Path(found)) + space + options

        # These tools call a compiler by its full path, but let a launcher run it.
        launch = str(self.folder / "launch")
        skip = f'case "$1" in {shlex.quote(str(self.folder))}/*) exec "$@";; esac\n'  # a shim needs no second launcher
        _write_script(Path(launch), "compiler_launcher", str(self.folder), self._cache_program, first=skip)
        for kind in _CMAKE_LAUNCHERS:
            name = f"CMAKE_{kind}_LAUNCHER"
            changes[name] = ";".join(filter(None, [launch, variables.get(name)]))
        rustc_wrapper = filter(None, [variables.get("RUSTC_WRAPPER")])
        changes["RUSTC_WRAPPER"] = self._write_shim(self.folder / "launch-rustc", *rustc_wrapper)
        if "PYTORCH_NVCC" in variables:
            changes["PYTORCH_NVCC"] = f"{shlex.quote(launch)} {variables['PYTORCH_NVCC']}"
        elif "hipcc" not in toolchain and (nvcc := shutil.which(_nvcc(variables), path=search_path)):
            changes["PYTORCH_NVCC"] = shlex.join([launch, nvcc])
        return changes

    def hide_python_version(self, python: Python, tree: Path) -> None:
        """Give the folders that are named after the Python other paths, for compile commands.

        A file that does not include Python.h then gives the same object for every Python, and is compiled only once.
        """
        build_dir = self.folder.parent
        abi = python.abi.removeprefix("cp")
        links = {
            python.site_packages(build_dir / "env"): build_dir / PACKAGES,
            tree / f"build/temp.linux-{python.markers['platform_machine']}-cpython-{abi}": build_dir / OBJECTS,
        }
        for real, alias in links.items():
            remove(alias, inside=build_dir)
            alias.symlink_to(real)
        # This is a copy, since gcc may resolve a link. The cache would then look at the other Python's headers.
        headers = build_dir / PYTHON_HEADERS
        if Path(python.include, "Python.h").is_file():  # otherwise the build may be about to install it
            if not headers.exists():
                shutil.copytree(python.include, headers, ignore_dangling_symlinks=True)
            links[Path(python.include)] = headers
        (self.folder / "aliases").write_bytes(b"\0".join(os.fsencode(path) for pair in links.items() for path in pair))

    def compile_ahead(self, python: Python) -> None:
        """Hand over the commands of the last build with this folder and Python, and keep this build's for the next."""
        if self._cache_program:
            # They are in the one folder that the CI workflow keeps. The user's CCACHE_DIR may be shared with others.
            stored = cache.folder("ccache") / f"{self.folder.parent.parent.name}-{python.abi}.commands"
            with suppress(FileNotFoundError):
                move(stored, self.folder / "previous-commands", source_inside=stored.parent, target_inside=self.folder)
            (self.folder / "next-commands").symlink_to(stored)

    def recorded(self) -> list[tuple[Path, list[str]]]:
        """Return the working folder and the words of each command so far, in the order in which they started."""
        commands = []
        for file in sorted((self.folder / "commands").iterdir()):
            cwd, *words = os.fsdecode(file.read_bytes()).split("\0")
            if words:
                commands.append((Path(cwd), words))
        return commands

    def with_real_paths(self, text: bytes) -> bytes:
        """Return a text with the path of each shim replaced by that of the program it stands for."""
        shim = re.escape(os.fsencode(self.folder)) + rb"/\w+/[\w.+-]*[\w+]"
        return re.sub(shim, lambda found: self._real_paths.get(found[0], found[0]), text)

    def _shim_toolchain(self, folder: Path, compiler: Path) -> str:
        """Write shims for a compiler and for the tools beside it, which may not be on PATH. Return the compiler's."""
        for tool in _programs_in(compiler.parent, _SHIMMED, _BINUTILS).values():
            self._shim_program(folder, tool, str(tool))
        return self._shim_program(folder, compiler, str(compiler))

    def _shim_program(self, folder: Path, program: Path, command: str) -> str:
        """Write a shim with a program's name into `folder`, and return its path."""
        self._real_paths[os.fsencode(folder / program.name)] = os.fsencode(program)
        return self._write_shim(folder / program.name, command)

    def _cache_variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        defaults = {
            "CCACHE_DIR": str(cache.folder("ccache")),
            "SCCACHE_DIR": str(cache.folder("sccache")),
            "CCACHE_MAXSIZE": _CACHE_SIZE,
            "SCCACHE_CACHE_SIZE": _CACHE_SIZE,
        }
        fixed = {
            "CCACHE_DISABLE": "1",  # only the launcher turns it on, so that no hit is stale or goes unrecorded
            "SCCACHE_DIRECT": "false",  # that mode misses a new header that hides an old one
        }
        # Without ninja, torch calls nvcc by its full path. Only the `ccache` that it puts first leads to the launcher.
        if not shutil.which("ccache", path=variables["PATH"]):
            fixed["TORCH_NO_COMPILER_WRAPPER"] = "1"
        if not self._cache_program:
            return fixed | {"SCCACHE_RECACHE": "1"}
        return {name: value for name, value in defaults.items() if name not in variables} | fixed

    def _write_shim(self, path: Path, *command: str) -> str:
        """Write a script that passes `command` and its own arguments to the launcher, and return its path."""
        _write_script(path, "compiler_launcher", str(self.folder), self._cache_program, *command)
        return str(path)


def _write_script(path: Path, module: str, *arguments: str, first: str = "") -> None:
    """Write a script that runs `first`, and then `main` of a guest module with these arguments and the script's own."""
    code = f"import sys; sys.path.append(sys.argv[1]); from wheel_check.guest.{module} import main; main(*sys.argv[2:])"
    command = [sys.executable, "-ISc", code, str(GUEST.parent.parent), *arguments]
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\n{first}exec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)


def _nvcc(variables: Mapping[str, str]) -> str:
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    return f"{home}/bin/nvcc" if home else "nvcc"


def _programs_in(folder: Path, *patterns: re.Pattern[str]) -> dict[str, Path]:
    """Return the programs in a folder whose names match one of the patterns, by name."""
    is_wanted = re.compile("|".join(pattern.pattern for pattern in patterns)).fullmatch
    with suppress(OSError):
        names = filter(is_wanted, os.listdir(folder))  # noqa: PTH208 (a path for each file of /usr/bin would be slow)
        return {name: folder / name for name in names if shutil.which(folder / name)}
    return {}
