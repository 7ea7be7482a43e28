"""Projects with a large wheel or with many files. Their build only copies a prepared wheel."""

import json
import random
import sys
import tempfile
from pathlib import Path

from .binaries import compile_c, extension, hip_bundle
from .sources import project
from .wheels import make_wheel

KINDS = {
    "data": "a file of weights",
    "library": "a shared library that needs no change, with its bytes in .rodata",
    "gpu": "a library with its bytes in a section of their own, as device code is, in which nvcc's process id is blanked",
    "rpath": "the same, with an RPATH into the build folder, which patchelf removes",
}
FILE_SIZE = 4000
_FILES = {
    "pyproject.toml": '[project]\nname = "large"\nversion = "1.0"\n',
    "tests/test_large.py": "def test_import():\n    import large._c\n",
}
_CONFIG = """
gpu = "none"
build.command = "cp %s {out}"
allow = [{ rule = "gpu-unexpected-kernels", reason = "the device code is never loaded" }]
test.requires = ["pytest"]
publish.rules = "none"
"""
_PAYLOAD = r'__asm__(".section %s\n.incbin \"%s\"\n.previous");'
_DEVICE_CODE = """
__attribute__((section(".hip_fatbin"))) const char code[] = {%s};
__attribute__((section(".hipFatBinSegment"))) struct { int magic, version; const char *code, *unused; }
    record = {0x48495046, 1, code, 0};
__attribute__((used)) static int tmpxft_00001a2b_00000000;
"""


def large_project(folder, kind, size, config=""):
    """Make the project in `folder`/project, and return that path. The large member has about `size` bytes."""
    folder = Path(folder).absolute()
    numbers = random.Random(0)
    data = b"".join(numbers.randbytes(min(1 << 20, size - start)) for start in range(0, size, 1 << 20))
    files = {"large/__init__.py": "", "large/_c.so": extension()}
    if kind == "data":
        files["large/weights.bin"] = data
    else:
        files["large/libbig.so"] = _library(data, kind)
    wheel = make_wheel(files, name="large", folder=folder)
    return project(_FILES, _CONFIG % wheel + config, folder / "project")


def many_files_project(folder, number):
    """Make a project with this many files of FILE_SIZE bytes in `folder`/project, and return that path."""
    folder = Path(folder).absolute()
    wheel = make_wheel({"large/__init__.py": "", "large/_c.py": ""}, name="large", folder=folder)
    files = {f"third_party/{n // 1000}/{n // 20}/{n}.h": b"x" * FILE_SIZE for n in range(number)}
    config = (_CONFIG % wheel).replace('["pytest"]', '["-r tests/requirements.txt"]')
    return project(_FILES | files | {"tests/requirements.txt": "pytest"}, config, folder / "project")


def counting_command(file):
    """The start of a command line that runs wheel-check, and writes the counts of passes.py to `file`."""
    return [sys.executable, "-P", str(Path(__file__).with_name("passes.py")), str(file)]


def passes(small, large, size):
    """Each part's reads and writes of `size` bytes, from the counts of two runs whose wheels differ by that size."""
    before, after = (json.loads(Path(file).read_text()) for file in (small, large))
    return {part: [(after[part][kind] - before[part][kind]) / size for kind in (0, 1)] for part in after}


def _library(data, kind):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        source = _PAYLOAD % (".rodata" if kind == "library" else r".kernels,\"a\"", file.name)
        if kind != "library":
            source += _DEVICE_CODE % ",".join(map(str, hip_bundle("gfx942")))
        flags = ["-Wl,-rpath,/tmp/wheel-check-large-default/w/lib"] if kind == "rpath" else []
        return compile_c(source, *flags, soname="libbig.so")
