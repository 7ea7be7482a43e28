"""Finds the tests that may depend on each other, so that jobs and shards keep them in one process, in their order."""

from __future__ import annotations

import ast
import inspect
import warnings
from collections.abc import Iterator
from pathlib import Path

import pytest

_ORDER_MARKS = {"order", "run", "dependency", "depends", "incremental"}
_CHANGING_METHODS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}
_FRAMEWORKS = ("_pytest", "pytest_", "unittest", "torch.", "absl.", "anyio.")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def find(items: list[pytest.Item]) -> list[list[str]]:
    """Return some names for each test. Tests that have a name in common stay together."""
    files_with_state = {path for path in {item.path for item in items} if _file_keeps_state(path)}
    files_with_state |= {item.path for item in items if any(mark.name in _ORDER_MARKS for mark in item.iter_markers())}
    fixtures = [set(_shared_fixtures(item)) for item in items]
    # The cases of parametrized functions are no sequence of steps, so a fixture that only they use ties nothing.
    tying = {name for item, names in zip(items, fixtures) if not hasattr(item, "callspec") for name in names}
    ties = []
    for item, names in zip(items, fixtures):
        own = names & tying
        for mark in item.iter_markers("xdist_group"):
            own.add(f"group {mark.args[0] if mark.args else mark.kwargs.get('name', 'default')}")
        if item.path in files_with_state:
            own.add(item.nodeid.partition("::")[0])
        ties.append(sorted(own))
    return ties


def _shared_fixtures(item: pytest.Item) -> Iterator[str]:
    """Yield a name for each fixture or setup function of the project that lasts for the test's class or module."""
    module, class_ = item.getparent(pytest.Module), item.getparent(pytest.Class)
    if not module or not isinstance(item, pytest.Function):
        return
    owners = {"module": module, "class": class_}
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        if definitions and (owner := owners.get(definitions[-1].scope)) and _is_projects(definitions[-1].func):
            yield f"{owner.nodeid} {name}"
    for owner, names in ((module, ("setup_module", "setUpModule")), (class_, ("setup_class", "setUpClass"))):
        if owner and any(_is_projects(getattr(owner.obj, name, None)) for name in names):
            yield f"{owner.nodeid} setup"


def _is_projects(function: object) -> bool:
    """Return whether a function is from the project or its tests, and not from Python or a test framework."""
    module = getattr(function, "__module__", None) or ""
    return inspect.isroutine(function) and not module.startswith(_FRAMEWORKS)


def _file_keeps_state(path: Path) -> bool:
    """Return whether a function in a test file changes a variable of a module or a class."""
    if path.suffix != ".py":
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return True
    return _keeps_state(tree, set())


def _keeps_state(scope: ast.Module | ast.ClassDef, outer: set[str]) -> bool:
    """Return that for the functions of a module or a class. `outer` has the variables of the module around it."""
    definitions = [node for node in scope.body if isinstance(node, (*_FUNCTIONS, ast.ClassDef))]
    variables = outer | {node.name for node in definitions if isinstance(node, ast.ClassDef)}
    for node in scope.body:
        if node not in definitions:
            variables |= _bound_names(node)
    return any(
        _keeps_state(node, variables) if isinstance(node, ast.ClassDef) else _changes_state(node, variables)
        for node in definitions
    )


def _bound_names(code: ast.AST) -> set[str]:
    names = {node.id for node in ast.walk(code) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return names | {node.arg for node in ast.walk(code) if isinstance(node, ast.arg)}


def _changes_state(function: ast.AST, variables: set[str]) -> bool:
    """Return whether a function assigns to something outside itself, or changes one of these containers."""
    local = _bound_names(function) | {getattr(node, "name", "") for node in ast.walk(function)}
    for node in ast.walk(function):
        if isinstance(node, ast.Global):
            return True
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            names, is_assignment = _names_in(node.value), True
        elif isinstance(node, ast.Attribute) and node.attr in _CHANGING_METHODS:
            names, is_assignment = _names_in(node.value), False
        else:
            continue
        first, second, *_ = *names, "", ""
        if first in ("cls", "type") or second in ("__class__", "cls") or (first == "self" and second in variables):
            return True
        if first and first not in local and (is_assignment or first in variables):
            return True
    return False


def _names_in(node: ast.AST) -> list[str]:
    """Return ["a", "b", "c"] for an expression such as `a.b[0].c`. The result of a call has no name, except `type`."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute):
        return [*(_names_in(node.value) or [""]), node.attr]
    if isinstance(node, ast.Subscript):
        return _names_in(node.value)
    return ["type"] if isinstance(node, ast.Call) and _names_in(node.func) == ["type"] else []
