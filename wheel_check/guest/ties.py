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
    """Return for each test the reasons that tie it to others. Tests that have a reason in common stay together."""
    reasons: dict[str, set[str]] = {}  # by the id of the file or class whose tests they tie
    for path, file in {item.path: _file_of(item) for item in items}.items():
        if line := _line_that_keeps_state(path):
            reasons[file] = {f"the change of shared state in {file}:{line}"}
    for item in items:
        file = _file_of(item)
        for name in _ORDER_MARKS.intersection(mark.name for mark in item.iter_markers()):
            reasons.setdefault(file, set()).add(f"the mark `{name}` in {file}")
        # The cases of parametrized functions are no sequence of steps, so a fixture that only they use ties nothing.
        if not hasattr(item, "callspec"):
            for owner, name in _shared_fixtures(item):
                reasons.setdefault(owner, set()).add(f"the shared fixture `{name}` in {owner}")
    ties = []
    for item in items:
        own = {reason for node in item.listchain() for reason in reasons.get(node.nodeid, ())}
        for mark in item.iter_markers("xdist_group"):
            own.add(f"the xdist_group `{mark.args[0] if mark.args else mark.kwargs.get('name', 'default')}`")
        ties.append(sorted(own))
    return ties


def _file_of(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[0]


def _shared_fixtures(item: pytest.Item) -> Iterator[tuple[str, str]]:
    """Yield the owner and the name of the project's fixtures and setup functions for the test's class or module."""
    module, class_ = item.getparent(pytest.Module), item.getparent(pytest.Class)
    if not module or not isinstance(item, pytest.Function):
        return
    owners = {"module": module, "class": class_}
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        if definitions and (owner := owners.get(definitions[-1].scope)) and _is_projects(definitions[-1].func):
            yield owner.nodeid, name
    for owner, names in ((module, ("setup_module", "setUpModule")), (class_, ("setup_class", "setUpClass"))):
        if owner:
            yield from ((owner.nodeid, name) for name in names if _is_projects(getattr(owner.obj, name, None)))


def _is_projects(function: object) -> bool:
    """Return whether a function is from the project or its tests, and not from Python or a test framework."""
    module = getattr(function, "__module__", None) or ""
    return inspect.isroutine(function) and not module.startswith(_FRAMEWORKS)


def _line_that_keeps_state(path: Path) -> int:
    """Return a line on which a function in a test file changes a variable of a module or a class, or 0."""
    if path.suffix != ".py":
        return 0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return 1
    return _keeps_state(tree, set())


def _keeps_state(scope: ast.Module | ast.ClassDef, outer: set[str]) -> int:
    """Return that for the functions of a module or a class. `outer` has the variables of the module around it."""
    definitions = [node for node in scope.body if isinstance(node, (*_FUNCTIONS, ast.ClassDef))]
    variables = outer | {node.name for node in definitions if isinstance(node, ast.ClassDef)}
    for node in scope.body:
        if node not in definitions:
            variables |= _bound_names(node)
    lines = (
        _keeps_state(node, variables) if isinstance(node, ast.ClassDef) else _changes_state(node, variables)
        for node in definitions
    )
    return next(filter(None, lines), 0)


def _bound_names(code: ast.AST) -> set[str]:
    names = {node.id for node in ast.walk(code) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return names | {node.arg for node in ast.walk(code) if isinstance(node, ast.arg)}


def _changes_state(function: ast.AST, variables: set[str]) -> int:
    """Return a line on which a function assigns to something outside itself or changes one of these, or 0."""
    local = _bound_names(function) | {getattr(node, "name", "") for node in ast.walk(function)}
    for node in ast.walk(function):
        if isinstance(node, ast.Global):
            return node.lineno
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            names, is_assignment = _names_in(node.value), True
        elif isinstance(node, ast.Attribute) and node.attr in _CHANGING_METHODS:
            names, is_assignment = _names_in(node.value), False
        else:
            continue
        first, second, *_ = *names, "", ""
        if first in ("cls", "type") or second in ("__class__", "cls") or (first == "self" and second in variables):
            return node.lineno
        if first and first not in local and (is_assignment or first in variables):
            return node.lineno
    return 0


def _names_in(node: ast.AST) -> list[str]:
    """Return ["a", "b", "c"] for an expression such as `a.b[0].c`. The result of a call has no name, except `type`."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute):
        return [*(_names_in(node.value) or [""]), node.attr]
    if isinstance(node, ast.Subscript):
        return _names_in(node.value)
    return ["type"] if isinstance(node, ast.Call) and _names_in(node.func) == ["type"] else []
