"""Reads the wheel's source at the place of an import, to tell whether the wheel can do without the module."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.python_imports import parse
from wheel_check.stages.test.observations import Stack

_IMPORT_ERRORS = re.compile(r"\b(ImportError|ModuleNotFoundError)\b")
_ANY_ERROR = re.compile(r"\b(Base)?Exception\b")
_AVAILABILITY_CHECK = re.compile(r"find_spec|sys\.modules|available|installed|(\b|_)ha(s|ve)_", re.IGNORECASE)
# This asks for a device, and says nothing about a package.
_DEVICE_CHECK = re.compile(r"\b(cuda|cudnn|mps|xpu|accelerator)\.is_available")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class ImportSites:
    """The installed Python files of the wheel."""

    def __init__(self, site: Path) -> None:
        self._site = site
        self._trees: dict[str, ast.Module] = {}

    def is_guarded(self, stack: Stack) -> bool:
        """Return whether some frame of the wheel expects that the module may be missing."""
        for depth, (file, line) in enumerate(stack):
            enclosing = list(self._enclosing(file, line))
            # A catch-all or a condition around some distant call says nothing about this import.
            is_at_import = depth == 0 or any(isinstance(node, ast.Import | ast.ImportFrom) for _, node in enclosing)
            for parent, child in enclosing:
                caught = _caught_around(parent, child)
                if _IMPORT_ERRORS.search(caught):
                    return True
                if is_at_import and (_ANY_ERROR.search(caught) or _checks_availability(parent, child)):
                    return True
        return False

    def modules_being_imported(self, stack: Stack) -> list[str]:
        """Return the files of the stack whose top-level code was running, the outermost one last."""
        files = []
        for file, line in stack:
            if not any(isinstance(parent, _FUNCTIONS) for parent, _ in self._enclosing(file, line)):
                files.append(file)
        return files

    def _enclosing(self, file: str, line: int) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Yield each (parent, child) on the way to a line, from the start of its function or module."""
        if file not in self._trees:
            path = self._site / file
            self._trees[file] = parse(path.read_bytes() if line and path.is_file() else b"")
        steps: list[tuple[ast.AST, ast.AST]] = []
        parent: ast.AST = self._trees[file]
        while child := _child_at(parent, line):
            if isinstance(parent, _FUNCTIONS):
                steps.clear()
            steps.append((parent, child))
            parent = child
        yield from steps


def _child_at(parent: ast.AST, line: int) -> ast.AST | None:
    for child in ast.iter_child_nodes(parent):
        if isinstance(child, ast.match_case):  # it has no position of its own
            if _child_at(child, line):
                return child
        elif getattr(child, "lineno", 0) <= line <= getattr(child, "end_lineno", -1):
            return child
    return None


def _caught_around(parent: ast.AST, child: ast.AST) -> str:
    """Return the source of the exception classes that `parent` catches if `child` raises."""
    if isinstance(parent, ast.Try | ast.TryStar) and child in parent.body:
        return " ".join(ast.unparse(handler.type) if handler.type else "BaseException" for handler in parent.handlers)
    if isinstance(parent, ast.With) and child in parent.body:
        return " ".join(ast.unparse(item) for item in parent.items)
    return ""


def _checks_availability(parent: ast.AST, child: ast.AST) -> bool:
    """Return whether `child` is under, or after, an `if` that asks whether a package is there."""
    conditions = [parent.test] if isinstance(parent, ast.If | ast.IfExp) else []
    if isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef) and child in parent.body:
        for statement in parent.body[: parent.body.index(child)]:
            if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return | ast.Raise):
                conditions.append(statement.test)
    return any(_AVAILABILITY_CHECK.search(_DEVICE_CHECK.sub("", ast.unparse(condition))) for condition in conditions)
