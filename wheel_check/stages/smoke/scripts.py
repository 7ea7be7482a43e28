"""Checks that the wheel's scripts can be started: their first line, and their execute bit."""

import codecs
import posixpath
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.modules import import_roots
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.formats.zip import Archive, Member
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.host.pythons import tagged_minor_versions
from wheel_check.run.findings import Finding, Rule

SHEBANG = Rule(
    "smoke-shebang",
    "error",
    "A script's first line is missing, ends in CRLF, or names an interpreter that users do not have. It is a warning "
    "for a script that is not installed as a command, or that may still work.",
    "Start a Python script with #!python, which installers replace. Use #!/bin/sh or #!/usr/bin/env for others, "
    "with LF line ends.",
)
NOT_EXECUTABLE = Rule(
    "smoke-not-executable",
    "error",
    "A script or a program has no execute bit in the wheel, so pip installs it without one. It is a warning for a "
    "script that is not installed as a command, and for a program that the wheel's own code may make executable.",
    "Run `chmod +x` on it before the build. For a file in git, also run `git update-index --chmod=+x`.",
)
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_FOR_WINDOWS = (".bat", ".cmd", ".ps1", ".exe", ".dll", ".pyw")
_IMPORT = re.compile(rb"(?m)^\s*(?:import ([\w.]+)(?:[,;].*| as .*)?\s*$|from ([\w.]+) import )")


def is_command(member: str) -> bool:
    """Return whether a member is installed into the environment's bin folder."""
    return posixpath.dirname(installed_path(member)) == "../../../bin"


def has_execute_bit(member: Member) -> bool:
    """Return whether pip makes this member executable. uv does so for every command, and would hide the fault."""
    return stat.S_ISREG(member.mode) and bool(member.mode & 0o111)


def check_scripts(wheel: Wheel) -> Iterator[Finding]:
    """Yield a finding for each script that cannot be started."""
    for member, text in _read(wheel, _possible_scripts(wheel)):
        if is_command(member.name):
            yield from _check_command(wheel, member, text)
        elif text.startswith(b"#!") and not has_execute_bit(member):
            yield NOT_EXECUTABLE.at(member.name, f"the script {member.name} has no execute bit", severity="warning")
        elif text.startswith(b"#!") and (fault := shebang_fault(text)):
            yield SHEBANG.at(member.name, f"{member.name} cannot be started: {fault}", severity="warning")


def shebang_fault(text: bytes) -> str:
    """Return why the kernel could not start a script with this #! line on a user's machine, or ""."""
    line = text.partition(b"\n")[0].decode(errors="replace")
    if line.endswith("\r"):
        return "its first line ends in CRLF"
    words = line.removeprefix("#!").split()
    if not words:
        return "its first line names no interpreter"
    if posixpath.dirname(words[0]) not in _SYSTEM_FOLDERS:
        return f"its interpreter is {words[0]}, which users do not have"
    if posixpath.basename(words[0]) == "env" and len(words) > 2 and not words[1].startswith(("-S", "--split-string")):
        return f"Linux passes '{' '.join(words[1:])}' to env as one word"
    return ""


def _possible_scripts(wheel: Wheel) -> list[Member]:
    """Return the commands, and the other files that are executable or in a folder for programs, apart from code."""
    scripts = []
    for member in wheel.members:
        name = member.name
        if member.is_folder or name in wheel.binaries or name.lower().endswith(_FOR_WINDOWS):
            continue
        may_be_run = has_execute_bit(member) or Path(name).parent.name in ("bin", "libexec")
        if is_command(name) or (may_be_run and not name.endswith(".py") and not is_test_code(name)):
            scripts.append(member)
    return scripts


def _check_command(wheel: Wheel, member: Member, text: bytes) -> Iterator[Finding]:
    name = member.name
    imported = {(plain or origin).partition(b".")[0] for plain, origin in _IMPORT.findall(text)}
    if text.startswith(codecs.BOM_UTF8 + b"#!"):
        yield SHEBANG.at(name, f"{name} cannot be started: it has a byte order mark before its #!")
        return
    if not text.startswith(b"#!"):
        is_helper_module = name.endswith(".py") and b"__main__" not in text
        if imported and not is_helper_module:
            yield SHEBANG.at(name, f"{name} is Python code without a #! line, so the shell would run it")
        elif not Path(name).suffix:  # others may be read by `source`, or be data
            yield SHEBANG.at(name, f"{name} has no #! line, so only a shell can start it", severity="warning")
        return
    if not has_execute_bit(member):
        yield NOT_EXECUTABLE.at(name, f"the script {name} has no execute bit")
    if text.startswith(b"#!python") and ".data/scripts/" in name:
        return  # the installer replaces this line
    if fault := shebang_fault(text):
        yield SHEBANG.at(name, f"{name} cannot be started: {fault}")
        return
    interpreter = _interpreter(text)
    if interpreter in _names_of_own_python(wheel):
        return
    if re.fullmatch(r"python[\d.]*", posixpath.basename(interpreter)):
        message = f"{name} is run by {interpreter}, not by the Python that the wheel is installed for"
        packages = {root.partition("/")[0].encode() for root in import_roots(wheel)}
        yield SHEBANG.at(name, message, severity="error" if imported & packages else "warning")
    elif not shutil.which(interpreter):
        yield SHEBANG.at(name, f"{name} is run by {interpreter}, which this machine does not have", severity="warning")


def _interpreter(text: bytes) -> str:
    """Return the program that a valid #! line starts, directly or through `env`."""
    words = text.partition(b"\n")[0].decode(errors="replace").removeprefix("#!").split()
    if posixpath.basename(words[0]) != "env":
        return words[0]
    return next((word for word in words[1:] if not word.startswith("-") and "=" not in word), words[0])


def _names_of_own_python(wheel: Wheel) -> list[str]:
    """Return the names that the environment's Python has on the PATH, wherever the wheel is installed."""
    names = ["python", "python3"]
    if wheel.abis[0].startswith("cp"):  # it is for one version only
        names += [f"python3.{minor}" for minor in tagged_minor_versions(wheel)]
    return names


def _read(wheel: Wheel, members: list[Member]) -> Iterator[tuple[Member, bytes]]:
    """Yield the start of each member. It comes from the wheel, because installers rewrite the first line."""
    if not members:
        return
    with Archive(wheel.path) as archive:
        for member in members:
            yield member, next(archive.chunks(member), b"")
