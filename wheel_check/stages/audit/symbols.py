"""The symbols that the configuration requires or forbids."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from wheel_check.config.schema import Audit
from wheel_check.formats.wheel import Wheel
from wheel_check.run.findings import Finding, Rule
from wheel_check.util.text import join_truncated

REQUIRED = Rule(
    "elf-required-symbol",
    "error",
    "No binary exports a symbol that `audit.require-symbols` asks for.",
    "Find out why its source was not compiled, or why it is hidden.",
)
FORBIDDEN = Rule(
    "elf-forbidden-symbol",
    "error",
    "A binary exports or needs a symbol that `audit.forbid-symbols` names, or a file pattern there matches nothing.",
    "Hide it with a version script, or remove its use.",
)


def check(wheel: Wheel, config: Audit) -> Iterator[Finding]:
    """Check the binaries against `audit.require-symbols` and `audit.forbid-symbols`."""
    for files, patterns in _by_file(config.require_symbols):
        exports = [s for name, elf in wheel.binaries.items() if fnmatchcase(name, files) for s in elf.exports]
        for pattern in patterns:
            if not _matching(exports, pattern):
                yield REQUIRED.at(wheel.path.name if files == "*" else files, f"nothing exports {pattern}")
    for files, patterns in _by_file(config.forbid_symbols):
        binaries = {name: elf for name, elf in wheel.binaries.items() if fnmatchcase(name, files)}
        if not binaries and files != "*":
            yield FORBIDDEN.at(files, f"no binary matches {files}, so nothing was checked", hint="Correct the pattern.")
        for name, elf in binaries.items():
            for pattern in patterns:
                if found := _matching(elf.exports + elf.imports, pattern):
                    yield FORBIDDEN.at(name, f"it has {join_truncated(found)}, which '{pattern}' forbids")


def _by_file(setting: tuple[str, ...] | dict[str, tuple[str, ...]]) -> list[tuple[str, tuple[str, ...]]]:
    """Return the setting as pairs of a file pattern and its symbol patterns."""
    if isinstance(setting, dict):
        return list(setting.items())
    return [("*", setting)] if setting else []


def _matching(symbols: Sequence[str], pattern: str) -> list[str]:
    spellings = _mangled(pattern) if "::" in pattern else [pattern]
    return [symbol for symbol in symbols if any(fnmatchcase(symbol, spelling) for spelling in spellings)]


def _mangled(name: str) -> list[str]:
    """Return patterns for the mangled forms of a C++ name: with any arguments, and with any member of it."""
    parts = [part for part in name.partition("(")[0].split("::") if part]
    words = [f"*{part}" if "*" in part else f"{len(part)}{part}" for part in parts]
    if parts[:1] == ["std"]:
        words[0] = "St"
    if len(parts) > 1 and parts[-1].removeprefix("~") == parts[-2]:
        words[-1] = "D[012]" if parts[-1].startswith("~") else "C[123]"
    return [f"_Z{qualifier}{''.join(words)}*" for qualifier in ("", "N", "NK")]
