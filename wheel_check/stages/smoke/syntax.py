"""Checks that the wheel's Python files compile, on the oldest Python that the wheel declares."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheel_check.formats.modules import module_path
from wheel_check.formats.policy import numbers
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.pythons import find_executable, tagged_minor_versions
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.smoke.import_paths import ImportPaths, Reach
from wheel_check.stages.smoke.selection import is_template_or_example, python_scripts
from wheel_check.util import process
from wheel_check.util.errors import RunnerError
from wheel_check.util.text import count, describe_exit, join_truncated

SYNTAX = Rule(
    "smoke-syntax",
    "error",
    "A Python file does not compile on the oldest Python that the wheel's tag and Requires-Python accept. It is a "
    "warning if no package, entry point or script certainly imports the file, or if the wheel declares no oldest "
    "Python. Tests, templates, examples and modules behind a version check are left out.",
    "Raise `requires-python`, or use older syntax.",
)
_OLDEST_CHECKED = 6  # guest/compile_check.py needs Python 3.6
_ASSUMED = 9  # for a wheel that declares no oldest Python


class CompileError(NamedTuple):
    """A file's first syntax error."""

    line: int
    text: str


def oldest_declared(wheel: Wheel) -> int | None:
    """Return the oldest minor version of Python 3 that the tag and Requires-Python accept, or None if that is 3.0."""
    accepted = SpecifierSet()
    with suppress(InvalidSpecifier):  # the audit reports it
        accepted = SpecifierSet(wheel.metadata.raw.get("requires_python", ""))
    for minor in range(min(tagged_minor_versions(wheel), default=0), 100):
        if any(f"3.{minor}.{patch}" in accepted for patch in range(30)):
            return minor or None
    return None


class SyntaxCheck:
    """Compiles the files of one installed wheel."""

    def __init__(self, wheel: Wheel, environment: Environment, scratch: Path, log: Path) -> None:
        self._wheel, self._environment, self._scratch, self._log = wheel, environment, scratch, log
        self._running = numbers(environment.python.version)[1]
        self._declared = oldest_declared(wheel)
        self._oldest = min(max(self._declared or _ASSUMED, _OLDEST_CHECKED), self._running)
        self._scripts = python_scripts(wheel, environment.site_packages)
        self._files = [name for name in wheel.names if _is_module(name)] + self._scripts

    def compile_for_oldest(self) -> dict[str, CompileError]:
        """Return the errors on the oldest Python, if that is not the running one. This may run beside the imports."""
        if self._oldest == self._running or not self._files:
            return {}
        if executable := find_executable(f"3.{self._oldest}"):
            with suppress(RunnerError):  # it may need libraries that the environment's variables do not have
                return self._compile(self._files, executable, self._oldest)
        return self._compile(self._files, self._environment.executable, self._oldest)

    def findings(self, on_oldest: dict[str, CompileError], found_by_imports: set[str]) -> Iterator[Finding]:
        """Yield the findings. Call this after the imports, which have compiled most files for the running Python.

        The files in `found_by_imports` get no second warning.
        """
        not_imported = [name for name in self._files if not self._has_bytecode(name)]
        on_running = self._compile(not_imported, self._environment.executable, self._running)
        site_packages, minors = self._environment.site_packages, {self._oldest, self._running}
        paths = {minor: ImportPaths(self._wheel, site_packages, self._scripts, minor) for minor in minors}
        uncertain = {}
        for member, error in sorted((on_oldest | on_running).items()):
            is_broken_here = member in on_running
            minor = self._running if is_broken_here else self._oldest
            reach = paths[minor].reach(member)
            if reach is Reach.CERTAIN and (self._declared or is_broken_here):
                hint = "Fix the file." if is_broken_here else ""
                message = f"{member}, line {error.line}, does not compile on Python 3.{minor}: {error.text}"
                yield SYNTAX.at(member, message, hint=hint)
            elif reach is not Reach.GUARDED and member not in found_by_imports and not is_template_or_example(member):
                uncertain[member] = f"{member}, line {error.line}, on Python 3.{minor}: {error.text}"
        if uncertain:
            message = f"{count(len(uncertain), 'file')} cannot be compiled: {join_truncated(uncertain, 3)}"
            if not self._declared:
                message += f"; the wheel declares no oldest Python, so it was checked for 3.{self._oldest}"
            yield SYNTAX.at(min(uncertain), message, severity="warning", detail="\n".join(uncertain.values()))

    def _path(self, member: str) -> Path:
        return self._environment.site_packages / installed_path(member)

    def _has_bytecode(self, member: str) -> bool:
        """Return whether an import has compiled the file. Bytecode that came with the wheel does not count."""
        bytecode = self._environment.python.bytecode_of(member)
        return self._path(bytecode).exists() and bytecode not in self._wheel.hashes

    def _compile(self, members: list[str], python: str | Path, minor: int) -> dict[str, CompileError]:
        if not members:
            return {}
        folder = Path(mkdtemp(dir=self._scratch))
        request, answer = folder / "request.json", folder / "answer.json"
        files = {member: str(self._path(member)) for member in members}
        request.write_text(json.dumps({"files": files, "answer": str(answer), "minor": minor}))
        command: process.Command = [python, "-I", "-S", process.GUEST / "compile_check.py", request]
        result = process.run(command, self._log, variables=self._environment.variables())
        if result.status:
            raise RunnerError(f"{python} {describe_exit(result.status)} while compiling the wheel:\n{result.tail}")
        return msgspec.json.decode(answer.read_bytes(), type=dict[str, CompileError])


def _is_module(member: str) -> bool:
    return member.endswith(".py") and bool(module_path(member)) and not is_test_code(installed_path(member))
