"""The compilers: which they are, how a cache gets in front of them, and what they complained of."""

import re
import shlex
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from wheel_check.host import cache
from wheel_check.util.process import query

_NAMES = ("cc", "c++", "gcc", "g++", "clang", "clang++")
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
_SAYS_ABSENT = re.compile(r"No such file or directory: '|' failed: |not found|\['which', ")
# Left to itself, ccache hashes nvcc's preprocessed device pass alone, and misses edits to host-only code.
# Given -MD, it hashes the source and every header instead.
_NVCC_LAUNCHER = """\
compiles= lists=
for word; do
  shift
  case $word in --generate-dependencies-with-compile) word=-MD;; --dependency-output) word=-MF;; esac
  case $word in -c|-dc) compiles=1;; -MD|-MMD) lists=1;; esac
  set -- "$@" "$word"
done
[ "$compiles" ] || exec "$@"
[ "$lists" ] || set -- "$@" -MD -MF "$TMPDIR/nvcc-$$.d"
exec %s "$@"
"""


def _nvcc(variables: Mapping[str, str]) -> str:
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    return f"{home}/bin/nvcc" if home else "nvcc"


def versions(variables: Mapping[str, str]) -> dict[str, str]:
    commands = {
        "cc": variables.get("CC") or "cc",
        "c++": variables.get("CXX") or "c++",
        "ld": "ld",
        "nvcc": _nvcc(variables),
        "hipcc": "hipcc",
    }
    found = {}
    for name, command in commands.items():
        if lines := query([*command.split(), "--version"], variables=variables).splitlines():
            found[name] = next((line for line in lines if "release" in line), lines[0])
    return found


def find_cache(variables: Mapping[str, str]) -> str:
    found = (shutil.which(name, path=variables.get("PATH")) for name in ("ccache", "sccache"))
    return next(filter(None, found), "")


def without_cache() -> dict[str, str]:
    return {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1", "TORCH_NO_COMPILER_WRAPPER": "1"}


def with_cache(program: str, shims: Path, toolchain: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Put a cache in front of the compilers through PATH, CC and CXX, which every backend obeys and no flag shows."""
    is_ccache = Path(program).name == "ccache"
    path = variables.get("PATH", "")
    shims.mkdir()
    stated = {name: variables[name].partition(" ") for name in ("CC", "CXX") if _is_uncached(variables.get(name, ""))}
    for name in {*_NAMES, *_full_names(), *(compiler for compiler, _, _ in stated.values())}:
        if name and "/" not in name and (found := shutil.which(name, path=path)):
            if is_ccache:  # a link, which ccache knows to skip when meson puts another ccache in front
                (shims / name).symlink_to(program)
            else:
                _wrap(program, found, shims)
    by_path = {
        name: _wrap(program, compiler, shims / name) + space + flags
        for name, (compiler, space, flags) in stated.items()
        if compiler.startswith("/") and shutil.which(compiler)
    }
    (shims / "toolchain").write_text(repr(sorted(toolchain.items())))
    defaults = {
        "CCACHE_DIR": str(cache.root() / "ccache"),
        "SCCACHE_DIR": str(cache.root() / "sccache"),
        "CCACHE_MAXSIZE": "5G",
        "SCCACHE_CACHE_SIZE": "5G",
    }
    if is_ccache:  # sccache runs nvcc's steps by itself, and fails on CUDA releases that it does not know
        launcher = _script(shims / "cuda-launcher", _NVCC_LAUNCHER % shlex.quote(program))
        defaults["CMAKE_CUDA_COMPILER_LAUNCHER"] = launcher
        if "hipcc" not in toolchain and (nvcc := shutil.which(_nvcc(variables), path=path)):
            defaults["PYTORCH_NVCC"] = shlex.join([launcher, nvcc])
    return {name: value for name, value in defaults.items() if name not in variables} | {
        **by_path,
        "PATH": f"{shims}:{path}",
        "TORCH_NO_COMPILER_WRAPPER": "1",  # it would wrap the shims once more
        # No setting of the user's may let a hit differ from a compile.
        "CCACHE_SLOPPINESS": "",
        "CCACHE_BASEDIR": "",
        "CCACHE_HASHDIR": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_EXTRAFILES": str(shims / "toolchain"),  # the content check sees neither behind wrappers nor nvcc's gcc
        "CCACHE_DEPEND": "1",  # saves preprocessing torch's headers on a miss
    }


def _is_uncached(command: str) -> bool:
    return bool(command) and not re.search(r"(^|/)s?ccache\b", command)


def _wrap(program: str, compiler: str, folder: Path) -> str:
    return _script(folder / Path(compiler).name, f'exec {shlex.join([program, compiler])} "$@"\n')


def _script(path: Path, body: str) -> str:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}")
    path.chmod(0o755)
    return str(path)


def _full_names() -> list[str]:
    """Debian's Pythons call the compiler by its full name."""
    return [f"{sysconfig.get_config_var('MULTIARCH')}-{name}" for name in ("gcc", "g++")]


def missing(output: str, path: str) -> str:
    """The compiler that a build tried to use, though it is not installed."""
    if found := _NOT_FOUND.search(output):
        return found[0]
    # setuptools prints each command before it runs it, even if the project then swallows the failure.
    lines = (line[:300] for line in output.splitlines() if " -c " in line or _SAYS_ABSENT.search(line))
    called = dict.fromkeys(name for line in lines for name in _CALLED.findall(line))
    return next((name for name in called if not shutil.which(name, path=path)), "")


def first_error(output: str, *, of_any_tool: bool = True) -> tuple[str, str]:
    """The compiler's first error, or else another tool's, with the lines that follow it."""
    lines = output.splitlines()
    for pattern in (_ERROR, _TOOL_ERROR) if of_any_tool else (_ERROR,):
        for number, line in enumerate(lines):
            if len(line) < 2000 and pattern.match(line):
                return line.strip(), "\n".join(each[:300] for each in lines[number : number + 8])
    return "", ""
