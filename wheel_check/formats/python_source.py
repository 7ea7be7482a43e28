"""Facts about the text of a Python module."""

import ast
import sys
import warnings
from collections.abc import Collection


def parse(source: bytes) -> ast.Module:
    """Return the syntax tree of a module. It is empty if this Python cannot parse the source."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def starts_with_torch(source: bytes, own: Collection[str], harmless: Collection[str] = ()) -> bool:
    """Return whether a module imports torch before it does anything, so that torch may as well be imported already.

    Imports from the standard library or of `harmless` may come first, unless the project has its `own` of that name.
    """
    for node in parse(source).body if b"torch" in source else ():
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules = [node.module]
        elif _is_docstring_or_constant(node):
            modules = []
        else:
            break
        for package in (module.partition(".")[0] for module in modules):
            if package == "torch":
                return True
            if package in own or (package not in sys.stdlib_module_names and package not in harmless):
                return False
    return False


def _is_docstring_or_constant(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign) and all(isinstance(target, ast.Name) for target in node.targets):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
