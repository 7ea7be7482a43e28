"""Reads the build's log to say why a build failed, or that it went on after a compiler error."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheel_check.run.findings import Finding
from wheel_check.stages.build import rules
from wheel_check.stages.build.backend import BuildFailed
from wheel_check.util.console import short_path
from wheel_check.util.errors import RunnerError
from wheel_check.util.text import describe_exit, last_lines

_ERROR = re.compile(
    r"^\S.*?[:(]\d+\)?: *(?:fatal |catastrophic )?error\b.*|^error(?:\[E\d+\]):.*|.*undefined reference to.*"
)
_TOOL_ERROR = re.compile(
    r"^(?:nvcc fatal|CMake Error|\S*ld: |\S*meson\.build:.*ERROR|\w*(?:Error|Exception): |error: ).*"
)
_COMPILER = r"((?:/[\w./-]*?)?(?:[\w.-]+-)?(?:cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc|hipcc|cargo|rustc)(?:-[\d.]+)?)"
_CALLED = re.compile(rf"(?:^|['\"]|: ){_COMPILER}(?: -|['\"]|: (?:command )?not found)", re.MULTILINE)
_NOT_FOUND = re.compile(
    r"No CMAKE_\w+_COMPILER could be found|CMAKE_\w+_COMPILER not set|Could not find (?:the )?compiler specified"
    r"|Unknown compiler\(s\)|(?:CUDA|ROCM)_HOME environment variable is not set|cannot execute .cc1\w*."
    r"|Cargo, the Rust package manager, is not installed|Python\.h: No such file"
)
_MISSING_MODULE = re.compile(r"No module named '?(\w+)")
_SAYS_ABSENT = re.compile(r"No such file or directory: '|' failed: |not found|\['which', ")


class BuildLog:
    """The output of a build in `tree` that had `search_path` as its PATH, from the byte `start` on."""

    def __init__(self, path: Path, tree: Path, search_path: str, start: int = 0) -> None:
        self._name, self._search_path = short_path(path), search_path
        with path.open("rb") as file:
            file.seek(start)
            self.output = file.read().decode(errors="replace")
        self._text = self.output.replace(f"{tree}/", "")

    def explain_failure(self, failure: BuildFailed) -> Finding:
        """Return the first error as a finding. Raise an error instead if the runner lacks a compiler."""
        compiler_error = next(_errors(self._text, _ERROR), None)
        if "Python.h: No such" in self._text or not compiler_error:
            self._check_compilers_exist(self._text)
        error, context = compiler_error or next(_errors(self._text, _TOOL_ERROR), ("", ""))
        message = error or f"{failure.step} {describe_exit(failure.status)}"
        hint = f"Fix this error first. The whole output is in {self._name}."
        if not compiler_error and (missing := _MISSING_MODULE.search(last_lines(self._text))):
            hint = f"The build's Python lacks {missing[1]}. If that is a package, add it to `build.requires`."
        return rules.FAILED.at(failure.step, message, hint=hint, detail=context or last_lines(self._text))

    def check_fallback(self, project: Path, *, has_binaries: bool) -> Iterator[Finding]:
        """Report a compiler error that the project caught, to go on and build a wheel without its extension."""
        if not has_binaries:
            self._check_compilers_exist("\n".join(line for line in self._text.splitlines() if " -c " in line))
        for error, context in _errors(self._text, _ERROR):
            file = re.split(r"[:(]", error)[0]
            # Builds also compile small test programs that are meant to fail.
            if not has_binaries or (not file.startswith("/") and os.access(project / file, os.F_OK)):
                yield rules.FELL_BACK.at(file, f"the build went on after {error}", detail=context)
                return

    def _check_compilers_exist(self, output: str) -> None:
        if missing := _missing_compiler(output, self._search_path):
            hint = f"Install it, or point CC, CXX or CUDA_HOME at it. The log is {self._name}."
            raise RunnerError(f"a compiler is missing: {missing}", hint)


def _missing_compiler(output: str, path: str) -> str:
    """Return the compiler that the build tried to use and that is not installed, or "" if there is none."""
    if found := _NOT_FOUND.search(output):
        return found[0]
    # setuptools prints each command before it runs it, even if the project then ignores the failure.
    lines = (line[:300] for line in output.splitlines() if " -c " in line or _SAYS_ABSENT.search(line))
    called = dict.fromkeys(name for line in lines for name in _CALLED.findall(line))
    return next((name for name in called if not shutil.which(name, path=path)), "")


def _errors(output: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Yield each line that matches the pattern, and the lines from there on."""
    lines = output.splitlines()
    for number, line in enumerate(lines):
        if len(line) < 2000 and pattern.match(line):
            yield line.strip(), "\n".join(each[:300] for each in lines[number : number + 8])
