"""Makes this machine's own wheel-check runnable in a container, whatever the image has.

Its Python, uv, patchelf, git and ccache are mounted with their libraries, and started through this machine's dynamic
loader. So they need nothing from the image, not even a recent glibc. The programs that they start are the image's.
"""

import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from wheel_check.formats import elf
from wheel_check.host.container_engine import Mount
from wheel_check.util import process

# Paths in the container.
TOOLS = Path("/wheel-check/tools")  # a virtual environment whose programs are scripts
PYTHON = TOOLS / "bin/python"
FALLBACKS = TOOLS / "fallbacks"  # for the end of PATH, so that an image's own programs come first
HOST = Path("/wheel-check/host")  # has files of this machine under their full paths

_PACKAGE = Path(__file__).parents[1]


def write_tools(folder: Path) -> list[Mount]:
    """Fill the folder that the container has at `TOOLS`, and return the mounts that it needs."""
    tools = _Tools(folder)
    tools.add_python()
    for name in ("uv", "patchelf"):
        tools.add_program(TOOLS / "bin" / name, Path(process.tool(name)))
    for name in ("git", "ccache"):
        if (program := shutil.which(name)) and _is_elf(Path(program)):
            tools.add_program(FALLBACKS / name, Path(program))
    return [Mount(folder, TOOLS), *(Mount(path, HOST / path.relative_to("/")) for path in outermost(tools.used))]


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that are not inside another one of them."""
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))


class _Tools:
    """Writes the folder, and collects the paths of this machine that its files refer to."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.used: set[Path] = set()

    def add_python(self) -> None:
        executable, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
        entries = [Path(entry) for entry in sys.path]
        modules = [file for entry in entries if entry.name == "lib-dynload" for file in entry.glob("*.so")]
        for needed in (stdlib, *{file.parent for file in modules}):
            self._use(needed)
        # Other entries of sys.path, such as the project's folder, stay outside.
        installed = [self._use(entry) for entry in entries if any(entry.glob("*.dist-info"))]
        site_packages = TOOLS / "lib" / stdlib.name / "site-packages"
        self._write(site_packages / "host.pth", "\n".join(map(str, [self._use(_PACKAGE).parent, *installed])))
        home = self._use(executable).parent
        self._write(TOOLS / "pyvenv.cfg", f"home = {home}\ninclude-system-site-packages = false\n")
        # Python takes this variable for sys.executable and looks for pyvenv.cfg there. It does not pass it on.
        self.add_program(PYTHON, executable, modules, f"unset PYTHONHOME PYTHONPATH\n__PYVENV_LAUNCHER__={PYTHON} ")

    def add_program(self, script: Path, program: Path, modules: Iterable[Path] = (), before: str = "") -> None:
        """Write a script that starts a program of this machine, which may load these modules."""
        command = [str(self._use(program))]
        files = _loaded_files(program, modules)
        if loader := next((file for file in files if re.match(r"ld(-linux|64)", file.name)), None):
            files.sort(key=lambda file: file.resolve().parent == loader.resolve().parent)  # the system's come last
            folders = (str(self._use(each.parent)) for file in files for each in (file, file.resolve()))
            library_path = ":".join(dict.fromkeys(folders))
            command = [str(self._use(loader)), "--inhibit-cache", "--library-path", library_path, *command]
        self._write(script, f'#!/bin/sh\n{before}exec {shlex.join(command)} "$@"\n')

    def _use(self, path: Path) -> Path:
        """Have a path of this machine mounted, and return its path in the container."""
        real = path.resolve()
        self.used.add(real)
        return HOST / real.relative_to("/")

    def _write(self, path: Path, text: str) -> None:
        file = self._folder / path.relative_to(TOOLS)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        file.chmod(0o755)


def _loaded_files(program: Path, modules: Iterable[Path]) -> list[Path]:
    """Return the libraries and the loader that a program and its modules need. A static program has none."""
    preloaded = ":".join(map(str, modules))
    variables = process.tool_env() | {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": preloaded}  # as ldd does
    listing = process.query([program, "--version"], variables=variables)
    files = re.findall(r"(?m)^\t(?:.* => )?(/.*) \(0x\w+\)$", listing)
    return [Path(file) for file in files if file not in preloaded.split(":")]


def _is_elf(program: Path) -> bool:
    with program.open("rb") as file:
        return file.read(len(elf.MAGIC)) == elf.MAGIC
