"""Runs auditwheel on the binaries that need a library grafted, and returns what it changed."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from wheel_check.formats.elf import Elf, read_elf_file
from wheel_check.formats.loader import is_relative
from wheel_check.formats.policy import Platform, parse_platform
from wheel_check.formats.repack import extract, name_with_platforms
from wheel_check.formats.wheel import Wheel
from wheel_check.formats.wheel_file import WheelFile
from wheel_check.formats.zip import Archive
from wheel_check.formats.zip_writer import Writer
from wheel_check.host.patching import run_patchelf, set_search_path
from wheel_check.run.findings import Finding
from wheel_check.stages.common import archive, binary_rules
from wheel_check.stages.repair import rules
from wheel_check.util import process
from wheel_check.util.threads import pool


class RepairFailed(Exception):
    """A wheel needs a repair that cannot be made. The findings say why."""

    def __init__(self, *findings: Finding) -> None:
        self.findings = list(findings)


@dataclass(frozen=True)
class GraftRequest:
    """The input for auditwheel."""

    members: list[str]  # the binaries that need a library from this machine
    platform: Platform  # the tag that the wheel's own binaries allow
    is_platform_required: bool  # if not, a grafted library may make the tag newer
    exclude: list[str]
    library_path: list[str]


@dataclass(frozen=True)
class Grafted:
    """The result of auditwheel."""

    platform: Platform
    changes: dict[str, Path]  # the members that are new or changed
    libraries: dict[str, Elf]  # the members that were grafted


@dataclass(frozen=True)
class Graft:
    """One run of auditwheel, which works in the empty `folder`."""

    wheel: Wheel
    request: GraftRequest
    epoch: int
    folder: Path
    log: Path

    def run(self) -> Grafted:
        """Graft the libraries, or raise `RepairFailed`."""
        request = self.request
        for fault in archive.check_safety(self.wheel):
            if fault.where in request.members:  # the fault is waived, but auditwheel would unpack this member
                raise RepairFailed(rules.FAILED.at(fault.where, f"nothing can be grafted for it: {fault.message}"))
        variables = {name: value for name, value in process.tool_env().items() if not name.startswith("AUDITWHEEL_")}
        variables |= {
            "AUDITWHEEL_LD_LIBRARY_PATH": os.pathsep.join(request.library_path),
            "SOURCE_DATE_EPOCH": str(self.epoch),
            "PYTHONHASHSEED": "0",
            "TMPDIR": str(self.folder),
        }
        out = self.folder / "out"
        command = [*process.module("auditwheel"), "repair", "--zip-compression-level=0", f"--wheel-dir={out}"]
        if request.is_platform_required:
            command += [f"--plat={request.platform}", "--only-plat"]
        command += [f"--exclude={pattern}" for pattern in request.exclude]
        groups = _group_alike(self.wheel, request)
        command.append(str(self._write_input(list(groups))))
        result = process.run(command, self.log, variables=variables, cwd=self.folder)
        repaired = next(out.glob("*.whl"), None)
        if result.status or not repaired:
            raise RepairFailed(self._explain_failure(result.tail))

        tags = repaired.stem.rpartition("-")[2].split(".")
        platforms = [request.platform, *filter(None, map(parse_platform, tags))]
        changes = self._changes(repaired)
        for first in groups.keys() & changes.keys():
            changes |= self._repeat_changes(first, changes[first], groups[first])
        grafted = {}
        for name, file in changes.items():
            if ".libs/" in name and name not in self.wheel.binaries and (elf := read_elf_file(file)):
                grafted[name] = elf
        return Grafted(max(platforms, key=lambda platform: platform.version), changes, grafted)

    def _write_input(self, members: list[str]) -> Path:
        """Write a small, uncompressed wheel, because auditwheel unpacks its input twice and packs it again.

        The tag in its name tells auditwheel which C library is meant, even if no binary needs one.
        """
        platforms = [str(self.request.platform)]
        target = self.folder / name_with_platforms(self.wheel.path.name, platforms)
        texts = {
            "WHEEL": WheelFile(self.wheel.texts["WHEEL"]).with_platforms(platforms),
            "METADATA": self.wheel.texts["METADATA"],
            "RECORD": "".join(f'"{name}",,\n' for name in members).encode(),
        }
        with Archive(self.wheel.path) as source, target.open("wb") as file, pool(1) as threads:
            writer = Writer(file, self.epoch, threads)
            for member in source.members:
                if member.name in members:
                    writer.add(member.name, member.mode, member.size, source.chunks(member), compress=False)
            for name, text in texts.items():
                writer.add(f"{self.wheel.dist_info}/{name}", 0, len(text), [text], compress=False)
            writer.finish()
        return target

    def _explain_failure(self, output: str) -> Finding:
        last_line = output.rpartition("\n")[2].removeprefix("ValueError: ")
        cause = last_line.partition("error: ")[2] or last_line
        if absent := re.search(r'library "(.*)" could not be located', cause):
            for member in self.request.members:
                if absent[1] in self.wheel.binaries[member].needed:
                    message = f"it needs {absent[1]}, which is not on this machine to be grafted"
                    return binary_rules.MISSING_LIBRARY.at(member, message, hint=rules.FAILED.remedy)
        return rules.FAILED.at(self.wheel.path.name, cause, detail=output)

    def _changes(self, repaired: Path) -> dict[str, Path]:
        before = {member.name: (member.size, member.crc) for member in self.wheel.members}
        ours = {f"{self.wheel.dist_info}/{name}" for name in ("WHEEL", "METADATA", "RECORD")}
        changes = {}
        with Archive(repaired) as source:
            for number, member in enumerate(source.members):
                is_unchanged = before.get(member.name) == (member.size, member.crc)
                if member.is_folder or member.name in ours or is_unchanged:
                    continue
                changes[member.name] = extract(source, member, self.folder / f"member-{number}")
        return changes

    def _repeat_changes(self, first: str, repaired: Path, others: set[str]) -> dict[str, Path]:
        """Change the other binaries of a group as auditwheel has changed the first, and return them.

        All of them then get back the $ORIGIN entries that auditwheel drops, which can lead to a dependency like torch.
        """
        before, after = self.wheel.binaries[first], read_elf_file(repaired)
        if not after:  # a program that auditwheel has replaced with a script
            return {}
        files = {}
        if others:
            with Archive(self.wheel.path) as source:
                for number, member in enumerate(source.members):
                    if member.name in others:
                        files[member.name] = extract(source, member, self.folder / f"alike-{number}")
            run_patchelf(_patchelf_options(before, after), list(files.values()), self.log)
        if lost := [entry for entry in before.search_path if is_relative(entry) and entry not in after.search_path]:
            binaries = [repaired, *files.values()]
            set_search_path(binaries, after.search_path + lost, is_runpath=after.runpath is not None, log=self.log)
        return files


def _group_alike(wheel: Wheel, request: GraftRequest) -> dict[str, set[str]]:
    """Return the first of each group of modules that auditwheel would treat alike, with the others of its group.

    Only the first goes to auditwheel, which takes a tenth of a second for each file.
    """
    groups: dict[str, list[str]] = {}
    for name in request.members:
        elf = wheel.binaries[name]
        top = name.partition("/")[0]
        is_plain_module = name in wheel.extensions and not top.endswith(".data")
        place = (top, name.count("/")) if is_plain_module else name
        forbidden = {"PyFPE_jbuf"}.union(*map(request.platform.forbidden_symbols, elf.needed))
        demands = (elf.versions, elf.cpu, elf.cpu_level, elf.executable_stack, sorted(forbidden & set(elf.imports)))
        groups.setdefault(repr((place, elf.needed, elf.rpath, elf.runpath, demands)), []).append(name)
    return {first: set(others) for first, *others in groups.values()}


def _patchelf_options(before: Elf, after: Elf) -> list[str]:
    """Return the options with which auditwheel has turned one binary into the other."""
    removed = [name for name in before.needed if name.startswith("libpython") and name not in after.needed]
    kept = [name for name in before.needed if name not in removed]
    options = [word for name in removed for word in ("--remove-needed", name)]
    for old, new in zip(kept, after.needed, strict=True):
        if old != new:
            options += ["--replace-needed", old, new]
    return [*options, "--force-rpath", "--set-rpath", ":".join(after.search_path)]
