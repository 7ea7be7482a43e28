"""Checks that the wheel's compiled programs are executable and get through the loader. They are never run."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wheel_check.formats.libraries import family_of
from wheel_check.formats.platforms import linux_platforms, native_binaries
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.library_names import files_in, is_library_name
from wheel_check.host.symbols import demangle
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.common import binary_rules
from wheel_check.stages.smoke import rules
from wheel_check.stages.smoke.scripts import NOT_EXECUTABLE, has_execute_bit, is_command
from wheel_check.util import process
from wheel_check.util.text import describe_exit, join_truncated

PROGRAM = Rule(
    "smoke-program",
    "error",
    "A shipped program does not get through the dynamic loader with all symbols bound. It is a warning if this "
    "machine lacks a system library or the GPU driver that the program needs, so that it could not be checked.",
    "Fix the loader's error. `ldd -r` on the installed program shows it.",
)
_STANDARD_LOADER = re.compile(r"/lib(32|64)?/(ld-linux[\w-]*|ld64|ld-musl-\w+)\.so\.\d")
# What `ldd -r` sets: glibc's loader then binds every symbol, prints what it found, and exits before any code runs.
_TRACE = ("LD_TRACE_LOADED_OBJECTS=1", "LD_WARN=1", "LD_BIND_NOW=1")


class Trace(NamedTuple):
    """What the loader said about one program."""

    found: dict[str, str]  # library -> its path
    missing: list[str]
    undefined: list[str]
    error: str


def programs_of(wheel: Wheel) -> list[str]:
    """Return the members that are programs for the wheel's platform, apart from those for its tests."""
    return [
        name
        for name, elf in native_binaries(wheel).items()
        if not elf.is_library and not is_library_name(Path(name).name) and not is_test_code(name)
    ]


class ProgramCheck:
    """Checks the programs of one installed wheel."""

    def __init__(self, wheel: Wheel, environment: Environment, timeout: float, log: Path) -> None:
        self._wheel, self._environment, self._timeout, self._log = wheel, environment, timeout, log

    def findings(self) -> list[Finding]:
        """Return the findings for all programs."""
        executable = {member.name for member in self._wheel.members if has_execute_bit(member)}
        findings = []
        for program in programs_of(self._wheel):
            if program not in executable:
                findings.append(self._not_executable(program))
            findings += self._check_loading(program)
        return findings

    def _not_executable(self, program: str) -> Finding:
        message = f"the program {program} has no execute bit"
        if not is_command(program) and self._code_has(b"chmod"):
            message += "; the wheel's code may set it, but that fails in a read-only installation"
            return NOT_EXECUTABLE.at(program, message, severity="warning")
        return NOT_EXECUTABLE.at(program, message)

    def _check_loading(self, program: str) -> Iterator[Finding]:
        loader = self._wheel.binaries[program].interpreter
        if not loader:
            return  # it is linked statically
        if not _STANDARD_LOADER.fullmatch(loader):
            yield PROGRAM.at(program, f"{program} is started by {loader}, which users do not have")
            return
        if not Path(loader).exists():
            yield PROGRAM.at(program, f"{program} was not checked: this machine has no {loader}", severity="warning")
            return
        trace = self._trace(program, [])
        if trace.missing and self._code_has(b"LD_LIBRARY_PATH"):  # a wrapper may tell it where its libraries are
            trace = self._trace(program, self._library_folders)
        yield from self._explain(program, trace)

    def _explain(self, program: str, trace: Trace) -> Iterator[Finding]:
        platform = linux_platforms(self._wheel)[0]

        def is_from_system(library: str) -> bool:
            return platform.provides(library) or family_of(library) == "driver"

        for library in trace.missing:
            if is_from_system(library):
                message = f"{program} was not checked: this machine has no {library}"
                yield PROGRAM.at(program, message, severity="warning", hint=f"Install {library} on the runner.")
            else:  # the audit's rule, so that one waiver is enough
                message = f"{program} cannot be started: it needs {library}, which was not found"
                yield binary_rules.MISSING_LIBRARY.at(program, message)
        for library in self._wheel.binaries[program].needed:
            path = trace.found.get(library)
            if path and not is_from_system(library) and not self._is_supplied(path):
                yield rules.HOST_LIBRARY.at(program, f"it takes {library} from this machine, at {Path(path).resolve()}")
        if trace.missing:
            return  # every symbol of a missing library is undefined too
        if trace.undefined:
            symbols = join_truncated([demangle(symbol) for symbol in trace.undefined[:3]] + trace.undefined[3:], 3)
            yield PROGRAM.at(program, f"{program} cannot be started: undefined symbol {symbols}")
        elif trace.error:
            yield PROGRAM.at(program, f"{program} cannot be started: {trace.error}")

    def _trace(self, program: str, folders: list[str]) -> Trace:
        loader = self._wheel.binaries[program].interpreter
        path = (self._environment.site_packages / installed_path(program)).resolve()
        variables = self._environment.variables()
        search_path = ":".join(filter(None, [variables.get("LD_LIBRARY_PATH"), *folders]))
        # musl's loader ignores the variables and would run the program. Its --list binds every symbol.
        listing = [loader, "--list"] if "musl" in loader else [*_TRACE, loader]
        command: process.Command = ["env", f"LD_LIBRARY_PATH={search_path}", *listing, path]
        result = process.run(command, self._log, variables=variables, timeout=self._timeout)
        return read_trace(result.output, result.status)

    def _is_supplied(self, path: str) -> bool:
        """Return whether a library is from the environment, or from the GPU toolkit that its host packages use."""
        if family_of(path) in ("cuda", "rocm") and self._environment.host_packages.exists():
            return True
        return Path(os.path.normpath(path)).is_relative_to(self._environment.path)

    def _code_has(self, word: bytes) -> bool:
        """Return whether a Python file or a script of the wheel has this word."""
        wheel, site_packages = self._wheel, self._environment.site_packages
        members = [name for name in wheel.names if name.endswith((".py", ".sh")) or is_command(name)]
        files = (site_packages / installed_path(name) for name in members if name not in wheel.binaries)
        return any(file.is_file() and word in file.read_bytes() for file in files)

    @cached_property
    def _library_folders(self) -> list[str]:
        tops = [self._environment.path / "lib", *self._environment.host_packages.glob("*")]
        return sorted({str(file.parent) for top in tops for file in files_in(top) if is_library_name(file.name)})


def read_trace(output: str, status: int) -> Trace:
    """Parse the listing of glibc's or musl's loader."""
    missing = re.findall(r"(?m)^\t(\S+) => not found", output)
    missing += re.findall(r"(\S+): cannot open shared object file", output)
    missing += re.findall(r"Error loading shared library (\S+): No such file", output)
    undefined = re.findall(r"undefined symbol: ([^\s,]+)", output)
    undefined += re.findall(r"symbol ([^\s,]+),? version \S+ not defined", output)
    undefined += re.findall(r"(\S+): symbol not found", output)
    error = ""
    if version := re.search(r"[^\s/]+: version \S+ not found", output):
        error = version[0]
    elif status:
        last_line = output.strip().rpartition("\n")[2]
        error = f"the loader {describe_exit(status)}" + (f": {last_line}" if status > 0 else "")
    found = dict(re.findall(r"(?m)^\t(\S+) => (/.*) \(0x", output))
    return Trace(found, list(dict.fromkeys(missing)), list(dict.fromkeys(undefined)), error)
