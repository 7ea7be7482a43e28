"""Runs auditwheel on a wheel's binaries, and brings back what it changed."""

import os
from dataclasses import dataclass
from pathlib import Path

from wheel_check.formats.elf import read_elf_file
from wheel_check.formats.loader import is_relative
from wheel_check.formats.policy import Platform
from wheel_check.formats.repack import Content, extract, name_with_platforms, with_platforms
from wheel_check.formats.wheel import Wheel
from wheel_check.formats.zip import Archive
from wheel_check.formats.zip_writer import Writer
from wheel_check.host.patching import set_search_path
from wheel_check.util import process
from wheel_check.util.threads import pool


class RepairFailed(Exception):
    """Its arguments are the cause and the tool's output."""


@dataclass(frozen=True)
class Graft:
    wheel: Wheel
    binaries: list[str]
    cpu: str
    floor: Platform | None
    exclude: list[str]
    library_path: list[str]
    epoch: int
    folder: Path
    log: Path

    def run(self) -> tuple[list[str], dict[str, Content]]:
        """The platform tags that were earned, and the members that are new or changed."""
        variables = {k: v for k, v in process.tool_env().items() if not k.startswith("AUDITWHEEL_")}
        variables |= {
            "AUDITWHEEL_LD_LIBRARY_PATH": os.pathsep.join(self.library_path),
            "SOURCE_DATE_EPOCH": str(self.epoch),
            "PYTHONHASHSEED": "0",
            "TMPDIR": str(self.folder),
        }
        command = [
            *process.module("auditwheel"),
            *("repair", "--zip-compression-level=0", f"--wheel-dir={self.folder / 'out'}"),
            *([f"--plat={self.floor}", "--only-plat"] if self.floor else []),
            *(f"--exclude={pattern}" for pattern in self.exclude),
            str(self._binaries_alone()),
        ]
        result = process.run(command, self.log, variables=variables, cwd=self.folder)
        repaired = next((self.folder / "out").glob("*.whl"), None)
        if result.status or not repaired:
            cause = result.tail.rpartition("\n")[2].removeprefix("ValueError: ").partition("error: ")
            raise RepairFailed(cause[2] or cause[0], result.tail)
        return repaired.stem.rpartition("-")[2].split("."), self._changes(repaired)

    def _binaries_alone(self) -> Path:
        """auditwheel unpacks its input twice and packs it again, so it gets no more than it needs, stored.

        It also gets a plain linux tag, since it would keep a manylinux tag that the build claimed wrongly.
        """
        plain = [f"linux_{self.cpu}"]
        target = self.folder / name_with_platforms(self.wheel.path.name, plain)
        texts = {"WHEEL": with_platforms(self.wheel.texts["WHEEL"], plain), "METADATA": self.wheel.texts["METADATA"]}
        texts["RECORD"] = "".join(f'"{name}",,\n' for name in self.binaries).encode()
        with Archive(self.wheel.path) as source, target.open("wb") as file, pool(1) as threads:
            writer = Writer(file, self.epoch, threads)
            for member in source.members:
                if member.name in self.binaries:
                    writer.add(member.name, member.mode, member.size, source.chunks(member), compress=False)
            for name, text in texts.items():
                writer.add(f"{self.wheel.dist_info}/{name}", 0, len(text), [text], compress=False)
            writer.finish()
        return target

    def _changes(self, repaired: Path) -> dict[str, Content]:
        before = {member.name: (member.size, member.crc) for member in self.wheel.members}
        ours = {f"{self.wheel.dist_info}/{name}" for name in ("WHEEL", "METADATA", "RECORD")}
        changes: dict[str, Content] = {}
        with Archive(repaired) as source:
            for number, member in enumerate(source.members):
                if (
                    not member.is_folder
                    and member.name not in ours
                    and before.get(member.name) != (member.size, member.crc)
                ):
                    changes[member.name] = file = extract(source, member, self.folder / f"member-{number}")
                    self._restore_search_path(member.name, file)
        return changes

    def _restore_search_path(self, name: str, file: Path) -> None:
        """auditwheel drops entries that leave the wheel, though they lead to a dependency such as torch."""
        if not (before := self.wheel.binaries.get(name)) or not (after := read_elf_file(file)):
            return
        if lost := [entry for entry in before.search_path if is_relative(entry) and entry not in after.search_path]:
            set_search_path(file, after.search_path + lost, is_runpath=after.runpath is not None, log=self.log)
