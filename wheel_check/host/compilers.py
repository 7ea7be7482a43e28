"""The compilers: which they are, how a cache gets in front of them, and what they complained of."""

import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from wheel_check.host import cache
from wheel_check.process import ask

_NAMES = ("cc", "c++", "gcc", "g++", "clang", "clang++")
_ERROR = re.compile(
    r"^\S.*?[:(]\d+[:)].*\b(?:fatal )?error\b.*|^error(?:\[E\d+\]):.*|.*undefined reference to.*"
)
_TOOL_ERROR = re.compile(
    r"^(?:nvcc fatal|CMake Error|\S*ld: |\S*meson\.build:.*ERROR|\w*(?:Error|Exception): |error: ).*"
)
_COMPILER = (
    r"(?:\S*/)?((?:[\w.-]+-)?(?:cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc|hipcc|cargo|rustc)(?:-[\d.]+)?)"
)
_ABSENT = re.compile(
    rf"command '{_COMPILER}' failed: (?:No such file|Permission denied)"
    rf"|No such file or directory: '{_COMPILER}'"
    rf"|(?:^|[\s'\"]){_COMPILER}['\"]?: (?:command )?not found"
    rf"|Command '\['(?:which', ')?{_COMPILER}'[^\]]*\]' returned non-zero"
    r"|(No CMAKE_\w+_COMPILER could be found|CMAKE_\w+_COMPILER not set|Could not find (?:the )?compiler specified"
    r"|Unknown compiler\(s\)|(?:CUDA|ROCM)_HOME environment variable is not set|cannot execute .cc1\w*.)",
    re.MULTILINE,
)


def versions(variables: Mapping[str, str]) -> dict[str, str]:
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    commands = {
        "cc": variables.get("CC") or "cc",
        "c++": variables.get("CXX") or "c++",
        "ld": "ld",
        "nvcc": f"{home}/bin/nvcc" if home else "nvcc",
        "hipcc": "hipcc",
    }
    found = {}
    for name, command in commands.items():
        if lines := ask([*command.split(), "--version"]).splitlines():
            found[name] = next((line for line in lines if "release" in line), lines[0])
    return found


def find_cache(variables: Mapping[str, str]) -> str:
    found = (shutil.which(name, path=variables.get("PATH")) for name in ("ccache", "sccache"))
    return next(filter(None, found), "")


def without_cache() -> dict[str, str]:
    return {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1", "TORCH_NO_COMPILER_WRAPPER": "1"}


def with_cache(
    program: str, shims: Path, toolchain: Mapping[str, str], variables: Mapping[str, str]
) -> dict[str, str]:
    """Put a cache in front of the compilers through PATH, which every backend obeys and no flag shows."""
    is_ccache = Path(program).name == "ccache"
    path = variables.get("PATH", "")
    shims.mkdir()
    named = [variables.get(name, "") for name in ("CC", "CXX")]
    for name in {
        *_NAMES,
        *(f"{triplet}-{name}" for triplet in _triplets() for name in ("gcc", "g++")),
        *named,
    }:
        if name and "/" not in name and (compiler := shutil.which(name, path=path)):
            if is_ccache:
                (shims / name).symlink_to(program)
            else:
                (shims / name).write_text(f'#!/bin/sh\nexec {shlex.join([program, compiler])} "$@"\n')
                (shims / name).chmod(0o755)
    (shims / "toolchain").write_text(repr(sorted(toolchain.items())))
    defaults = {
        "CCACHE_DIR": str(cache.root() / "ccache"),
        "SCCACHE_DIR": str(cache.root() / "sccache"),
        "CCACHE_MAXSIZE": "5G",
        "SCCACHE_CACHE_SIZE": "5G",
        "CMAKE_CUDA_COMPILER_LAUNCHER": program,
    }
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    if "hipcc" not in toolchain and (nvcc := shutil.which(f"{home}/bin/nvcc" if home else "nvcc", path=path)):
        defaults["PYTORCH_NVCC"] = shlex.join([program, nvcc])
    return {name: value for name, value in defaults.items() if name not in variables} | {
        "PATH": f"{shims}:{path}",
        "TORCH_NO_COMPILER_WRAPPER": "1",  # it would wrap the shims once more
        # No setting of the user's may let a hit differ from a compile.
        "CCACHE_SLOPPINESS": "",
        "CCACHE_BASEDIR": "",
        "CCACHE_HASHDIR": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_EXTRAFILES": str(
            shims / "toolchain"
        ),  # the content check sees neither behind wrappers nor nvcc's gcc
        "CCACHE_DEPEND": "1",  # saves preprocessing torch's headers on a miss
    }


def _triplets() -> list[str]:
    """Debian's Pythons call the compiler by its full name."""
    import sysconfig

    return [triplet] if (triplet := sysconfig.get_config_var("MULTIARCH")) else []


def missing(output: str) -> str:
    """What a failed build's output says is not installed."""
    found = _ABSENT.search(output)
    return next(filter(None, found.groups())) if found else ""


def first_error(output: str) -> tuple[str, str]:
    """The compiler's first error, or else another tool's, with the lines that follow it."""
    lines = output.splitlines()
    for pattern in (_ERROR, _TOOL_ERROR):
        for number, line in enumerate(lines):
            if len(line) < 2000 and pattern.match(line):
                return line.strip(), "\n".join(each[:300] for each in lines[number : number + 8])
    return "", ""
