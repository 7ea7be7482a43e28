"""Reads cibuildwheel's settings as cibuildwheel does, for manylinux wheels on this machine's processor."""

import platform
import re
import shlex
from typing import Any, Self

from wheel_check.config.files import RawTable, read_toml
from wheel_check.config.project import Project

_PLATFORMS = ("linux", "macos", "windows", "pyodide", "android", "ios")
_SELECTOR_PART = re.compile(r"\{(\d{1,2})\.\.(\d{1,2})\}|\[[^\]]+\]|.")
_AS_EXPRESSION = {"*": ".*", "?": ".", "{": "(?:", ",": "|", "}": ")"}

# Each option's values, from the first that applies to the last. There are several where an override inherits.
Values = dict[str, list[Any]]


class Cibuildwheel:
    """The table `[tool.cibuildwheel]`. A setting that cibuildwheel would refuse raises `ValueError`."""

    def __init__(self, table: RawTable) -> None:
        linux, self._overrides = table.get("linux", {}), table.get("overrides", [])
        if not isinstance(self._overrides, list) or not all(isinstance(t, dict) for t in (linux, *self._overrides)):
            raise ValueError("`linux` must be a table, and `overrides` a list of tables")
        self._common = {key: value for key, value in table.items() if key not in (*_PLATFORMS, "overrides")} | linux
        self.other_platforms = [name for name in _PLATFORMS[1:] if name in table]

    @classmethod
    def find(cls, project: Project) -> Self | None:
        """Return the settings in pyproject.toml, or in a file of their own with a usual name."""
        table = project.setting("tool", "cibuildwheel")
        for path in (project.path / "cibuildwheel.toml", project.path / ".cibuildwheel.toml"):
            if table is None and path.is_file() and isinstance(tools := read_toml(path).get("tool"), dict):
                table = tools.get("cibuildwheel")
        return cls(table) if isinstance(table, dict) else None

    def pythons(self, allowed: list[str]) -> list[str]:
        """Return those of the allowed versions of CPython that it builds for."""
        # Older releases built 3.13t on request.
        has_313t = self._common.get("free-threaded-support") or {"cpython-freethreading", "all"} & set(self.enabled)
        return [python for python in allowed if self.builds(identifier(python)) and (python != "3.13t" or has_313t)]

    @property
    def enabled(self) -> list[str]:
        """The groups of builds that `enable` adds."""
        return words([self._common.get("enable", "")])

    def builds(self, name: str) -> bool:
        """Return whether `build` and `skip` select a build identifier."""
        return selects(self._common.get("build") or "*", name) and not selects(self._common.get("skip", ""), name)

    def values(self, python: str) -> Values:
        """Return the options for one Python, with the overrides that select it."""
        values = {key: [value] for key, value in self._common.items()}
        for override in self._overrides:
            if not selects(override.get("select", ""), identifier(python)):
                continue
            rules = override["inherit"] if isinstance(override.get("inherit"), dict) else {}
            for key, value in override.items():
                earlier = values.get(key, [])
                choices = {"append": [*earlier, value], "prepend": [value, *earlier]}
                values[key] = choices.get(str(rules.get(key)), [value])
        return {key: value for key, value in values.items() if key not in ("select", "inherit")}


def identifier(python: str, libc: str = "manylinux") -> str:
    """Return cibuildwheel's name for a build, such as cp312-manylinux_x86_64."""
    return f"cp{python.replace('.', '')}-{libc}_{platform.machine()}"


def selects(selector: Any, name: str) -> bool:
    """Return whether a selector, such as "cp3{11,12}-* pp*", matches a build identifier."""
    patterns = " ".join(map(str, selector if isinstance(selector, list) else [selector])).split()
    try:
        return any(re.fullmatch(_SELECTOR_PART.sub(_as_expression, pattern), name) for pattern in patterns)
    except re.error:
        raise ValueError(f"the brackets in '{' '.join(patterns)}' do not match") from None


def _as_expression(part: re.Match[str]) -> str:
    if part[1]:
        return f"(?:{'|'.join(map(str, range(int(part[1]), int(part[2]) + 1)))})"
    return part[0].replace("[!", "[^") if len(part[0]) > 1 else _AS_EXPRESSION.get(part[0], re.escape(part[0]))


def words(values: list[Any]) -> list[str]:
    """Return the items of an option that is a list, or one text that a shell would split."""
    return [str(word) for value in values for word in (value if isinstance(value, list) else shlex.split(str(value)))]


def script(values: list[Any]) -> str:
    """Return an option that is a command, or a list of them, as one shell script."""
    commands = (str(line).strip() for value in values for line in (value if isinstance(value, list) else [value]))
    return " && ".join(filter(None, commands))


def assignments(values: list[Any]) -> str:
    """Return an option that sets variables, as a shell would have it written."""
    return " ".join(
        " ".join(f'{name}="{text}"' for name, text in value.items()) if isinstance(value, dict) else str(value)
        for value in values
    )


def key_values(values: list[Any]) -> dict[str, list[str]]:
    """Return an option that is a table, or words of the form KEY=VALUE, in which a key can be repeated."""
    merged: dict[str, list[str]] = {}
    for value in values:
        own: dict[str, list[str]] = {}
        pairs = value.items() if isinstance(value, dict) else (word.partition("=")[::2] for word in words([value]))
        for key, item in pairs:
            own.setdefault(key, []).extend(map(str, item if isinstance(item, list) else [item]))
        merged |= own
    return merged
