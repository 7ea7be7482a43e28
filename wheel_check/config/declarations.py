"""Reads what a project declares in pyproject.toml, setup.cfg or setup.py, without running any of it."""

import ast
import configparser
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

from wheel_check.config.project import Project

_PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15", "3.15t")


class Declarations(NamedTuple):
    """A project's name and requirements. `dependencies` is None if only a build can tell them."""

    name: str
    requires_python: str
    dependencies: list[str] | None

    @property
    def pythons(self) -> list[str]:
        """The released versions of CPython, from 3.9, that the project allows."""
        return [python for python in _PYTHONS if self.allows(python)]

    def allows(self, python: str) -> bool:
        """Return whether the project allows a version such as 3.12. The build reports a range that is malformed."""
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            return f"{python.rstrip('t')}.99" in SpecifierSet(self.requires_python)
        except InvalidSpecifier:
            return True


def read_declarations(project: Project) -> Declarations:
    """Return what the project states as plain values."""
    stated = _from_setup_cfg(project) | _from_setup_py(project)
    dependencies = stated.get("install_requires", [] if stated else None)
    if project.name and "dependencies" not in (project.setting("project", "dynamic") or ()):
        dependencies = project.setting("project", "dependencies") or []
    elif project.setting("tool", "setuptools", "dynamic", "dependencies"):
        dependencies = None
    if isinstance(dependencies, str):
        dependencies = None if dependencies.strip().startswith("file:") else dependencies.splitlines()
    return Declarations(
        project.name or str(stated.get("name") or ""),
        str(project.setting("project", "requires-python") or stated.get("python_requires") or ""),
        [str(line).strip() for line in dependencies] if isinstance(dependencies, (list, tuple)) else None,
    )


def _from_setup_cfg(project: Project) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error, UnicodeDecodeError):
        parser.read(project.path / "setup.cfg", encoding="utf-8-sig")
    return {key: value for name in ("metadata", "options") if name in parser for key, value in parser[name].items()}


def _from_setup_py(project: Project) -> dict[str, Any]:
    """Return the keywords of the call of `setup`. One that is computed has the value None."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse((project.path / "setup.py").read_bytes())))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return {}
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"))
    keywords = [keyword for call in calls for keyword in call.keywords]
    unknown = {"install_requires": None} if any(keyword.arg is None for keyword in keywords) else {}
    return unknown | {keyword.arg: _plain_value(keyword.value, nodes) for keyword in keywords if keyword.arg}


def _plain_value(node: ast.expr, module: list[ast.AST]) -> Any:
    """Return a literal, or the literal in a variable that is set once and used once. Otherwise return None."""
    if isinstance(node, ast.Name):
        uses = [other for other in module if isinstance(other, ast.Name) and other.id == node.id]
        values = [other.value for other in module if isinstance(other, ast.Assign) and other.targets[0] in uses]
        if len(values) != 1 or (len(uses) > 2 and not isinstance(values[0], ast.Constant)):
            return None
        node = values[0]
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return None
