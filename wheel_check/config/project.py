"""Reads what a project's pyproject.toml says about it."""

from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheel_check.config.files import read_toml
from wheel_check.util.errors import UsageError


class Project:
    """A project's folder and its pyproject.toml, if it has one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        file = path / "pyproject.toml"
        self._document = read_toml(file) if file.exists() else {}

    def setting(self, *keys: str) -> Any:
        """Return the value under these nested keys, or None."""
        value: Any = self._document
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def name(self) -> str:
        """The name under [project], or "" if only the build backend knows it."""
        return str(self.setting("project", "name") or "")

    @property
    def is_buildable(self) -> bool:
        """Whether the folder has a pyproject.toml or a setup.py."""
        return any((self.path / name).exists() for name in ("pyproject.toml", "setup.py"))

    def require_buildable(self) -> None:
        """Raise an error if the folder is not a Python project."""
        if not self.is_buildable:
            raise UsageError(f"{self.path} has no pyproject.toml or setup.py", "Name the project with -C.")

    def is_source_of(self, *names: str) -> bool:
        """Return whether a wheel under one of these names can have come from this folder."""
        if not self.name:
            return self.is_buildable
        return canonicalize_name(self.name) in map(canonicalize_name, names)

    @property
    def groups(self) -> set[str]:
        """The normalized names of the dependency groups."""
        groups = self.setting("dependency-groups") or {}
        if not isinstance(groups, dict):
            raise UsageError("pyproject.toml: dependency-groups must be a table")
        return set(map(canonicalize_name, groups))

    def group(self, name: str) -> list[str]:
        """Return the requirements of a dependency group, with those of the groups that it includes."""
        from packaging.dependency_groups import resolve_dependency_groups

        try:
            return list(resolve_dependency_groups(self.setting("dependency-groups"), name))
        except ExceptionGroup as errors:
            causes = "; ".join(map(str, errors.exceptions))
            raise UsageError(f"pyproject.toml: the dependency group '{name}' is invalid: {causes}") from None
