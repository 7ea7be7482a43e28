"""Says how far a running build has come."""

import os
import re
from pathlib import Path

from wheel_check.formats.compile_command import parse_command
from wheel_check.host.compilers import Launcher
from wheel_check.util.log import read_tail
from wheel_check.util.text import count, join_truncated

_STEP = re.compile(r"(?m)^\[(\d+)/(\d+)\] ")  # ninja's count
_PROBES = re.compile(r"/(CMakeScratch|CMakeTmp|CompilerId\w+|meson-private|Modules/CMake\w+\.\w+)(/|$)")


class CompileProgress:
    """Reads the commands that the launcher records, without those that only try out the compiler."""

    def __init__(self, launcher: Launcher, build_dir: Path, log: Path) -> None:
        self._commands, self._build_dir, self._log = launcher.folder / "commands", build_dir, log
        self._read: set[str] = set()
        self._compilers: dict[Path, str] = {}  # source -> the id of the process that last worked on it

    def describe(self) -> str:
        """Return a text such as "12 files compiled, now compiling csrc/add.cu", or "" before the first file."""
        self._read_new_commands()
        current = [source for source, pid in self._compilers.items() if Path("/proc", pid).exists()]
        parts = [f"{count(len(self._compilers) - len(current), 'file')} compiled"] if self._compilers else []
        if steps := _STEP.findall(read_tail(self._log)):
            parts.append("step {} of {}".format(*steps[-1]))
        if current:
            parts.append(f"now compiling {join_truncated(map(self._name_of, current), 3)}")
        return ", ".join(parts)

    def _read_new_commands(self) -> None:
        for record in sorted(self._commands.iterdir()):
            if record.name in self._read or not (data := record.read_bytes()):
                continue
            self._read.add(record.name)
            cwd, *words = os.fsdecode(data).split("\0")
            for source in parse_command(words, Path(cwd)).sources if words else []:
                if not source.is_relative_to(self._build_dir / "tmp") and not _PROBES.search(str(source)):
                    self._compilers[source] = record.name.rpartition("-")[2]

    def _name_of(self, source: Path) -> str:
        """Return a source's path in the project's copy, which is a folder of the build folder."""
        if not source.is_relative_to(self._build_dir):
            return source.name
        return "/".join(source.relative_to(self._build_dir).parts[1:])
