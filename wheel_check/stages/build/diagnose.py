"""Reads the build's log to say why a build failed, or that it went on after a compiler error."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from wheel_check.host import compilers
from wheel_check.run.findings import Finding
from wheel_check.stages.build import rules
from wheel_check.stages.build.backend import BuildFailed
from wheel_check.util.console import short_path
from wheel_check.util.errors import RunnerError
from wheel_check.util.text import describe_exit, last_lines

_MOST_READ = 32 << 20


class BuildLog:
    """The output of a build in `tree` that had `search_path` as its PATH."""

    def __init__(self, path: Path, tree: Path, search_path: str) -> None:
        self._name, self._search_path = short_path(path), search_path
        with path.open(errors="replace") as file:
            self._text = file.read(_MOST_READ).replace(f"{tree}/", "")

    def explain_failure(self, failure: BuildFailed) -> Finding:
        """Return the first error as a finding. Raise an error instead if the runner lacks a compiler."""
        compiler_error, _ = compilers.first_error(self._text, of_any_tool=False)
        if "Python.h: No such" in self._text or not compiler_error:
            self._check_compilers_exist(self._text)
        error, context = compilers.first_error(self._text)
        message = error or f"{failure.step} {describe_exit(failure.status)}"
        hint = f"Fix this error first. The whole output is in {self._name}."
        return rules.FAILED.at(failure.step, message, hint=hint, detail=context or last_lines(self._text))

    def check_fallback(self, project: Path, *, has_binaries: bool) -> Iterator[Finding]:
        """Report a compiler error that the project caught, to go on and build a wheel without its extension."""
        if not has_binaries:
            self._check_compilers_exist("\n".join(line for line in self._text.splitlines() if " -c " in line))
        error, context = compilers.first_error(self._text, of_any_tool=False)
        file = re.split(r"[:(]", error)[0]
        # Builds also compile small test programs that are meant to fail.
        is_project_file = not file.startswith("/") and os.access(project / file, os.F_OK)
        if error and (is_project_file or not has_binaries):
            yield rules.FELL_BACK.at(file, f"the build went on after {error}", detail=context)

    def _check_compilers_exist(self, output: str) -> None:
        if missing := compilers.missing(output, self._search_path):
            hint = f"Install it, or point CC, CXX or CUDA_HOME at it. The log is {self._name}."
            raise RunnerError(f"a compiler is missing: {missing}", hint)
