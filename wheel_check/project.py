"""What a project's pyproject.toml says about it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wheel_check.config_file import read_toml
from wheel_check.errors import UsageError


class Project:
    def __init__(self, path: Path) -> None:
        self.path = path
        file = path / "pyproject.toml"
        self._document = read_toml(file) if file.exists() else {}

    def setting(self, *keys: str) -> Any:
        value: Any = self._document
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def name(self) -> str:
        return str(self.setting("project", "name") or "")

    @property
    def is_buildable(self) -> bool:
        return any((self.path / name).exists() for name in ("pyproject.toml", "setup.py"))

    def is_source_of(self, *names: str) -> bool:
        """Whether a wheel under one of these names can have come from this folder."""
        from packaging.utils import canonicalize_name

        if not self.name:
            return self.is_buildable
        return canonicalize_name(self.name) in map(canonicalize_name, names)

    @property
    def groups(self) -> list[str]:
        return list(self.setting("dependency-groups") or ())

    def group(self, name: str, within: tuple[str, ...] = ()) -> Iterator[str]:
        from packaging.utils import canonicalize_name

        spelt = {canonicalize_name(group): group for group in self.groups}.get(canonicalize_name(name))
        if spelt is None or spelt in within:
            raise UsageError(f"pyproject.toml: the dependency group '{name}' is missing or includes itself")
        for entry in self.setting("dependency-groups", spelt):
            if isinstance(entry, dict):
                yield from self.group(entry.get("include-group", ""), (*within, spelt))
            else:
                yield str(entry)
