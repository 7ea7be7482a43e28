"""Checks the imports of a Python program without running the program."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ast

_SETS_ANY_NAME = {"__getattr__", "globals", "locals", "vars", "exec", "setattr"}
_IS_MAIN = ("__name__ == '__main__'", "'__main__' == __name__")


class _WouldRunProgram(BaseException):
    """Stops an import that has reached a module which calls its `main` with no guard."""


def check_definition(path: str, name: str, is_called: bool) -> None:
    """Raise an error if the text of a module shows that it lacks a name, or that the function needs arguments."""
    import ast

    with open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
    has_star_import = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    names = compile(tree, path, "exec", dont_inherit=True).co_names
    may_have_any_name = has_star_import or path.endswith("__init__.py") or not _SETS_ANY_NAME.isdisjoint(names)
    if name not in names and not may_have_any_name:
        raise AttributeError(f"{path} does not define '{name}'")
    for node in tree.body:
        if is_called and isinstance(node, ast.FunctionDef) and node.name == name and not node.decorator_list:
            arguments = node.args
            if len(arguments.posonlyargs + arguments.args) > len(arguments.defaults) or None in arguments.kw_defaults:
                raise TypeError(f"{name} cannot be called without arguments")


class ProgramGuard:
    """Keeps imports from running the wheel's programs. It checks only the imports of such a module."""

    def __init__(self, programs: dict[str, str], own_packages: list[str]) -> None:
        self._programs = programs  # module -> its file
        self._own_packages = own_packages
        self._checked: set[str] = set()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Guard the imports of a block. The block ends early, with no error, if it reaches a program."""
        sys.meta_path.insert(0, self)
        try:
            yield
        except _WouldRunProgram:
            pass
        finally:
            if self in sys.meta_path:
                sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: Any) -> None:
        """Stop the import of a program, and leave all other modules to the other finders."""
        if name in self._programs:
            if name not in self._checked:
                self._checked.add(name)
                self.run_imports(self._programs[name], name.rpartition(".")[0])
            raise _WouldRunProgram

    def run_imports(self, path: str, package: str = "") -> None:
        """Run the import statements that the file runs in any case, and no other code of it."""
        import ast

        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        has_changed_path = False
        for statement, in_function in _certain_statements(tree.body, in_function=False):
            if not isinstance(statement, (ast.Import, ast.ImportFrom)):
                has_changed_path |= any(word in ast.unparse(statement) for word in ("sys.path", "addsitedir"))
                continue
            name = statement.names[0].name if isinstance(statement, ast.Import) else statement.module or ""
            # Another package may be optional in a function that is never called, or may be on the new search path.
            if name.partition(".")[0] in self._own_packages or not (in_function or has_changed_path):
                code = compile(ast.Module([statement], []), path, "exec", dont_inherit=True)
                exec(code, {"__name__": "__program__", "__package__": package})


def _certain_statements(body: list[ast.stmt], in_function: bool) -> Iterator[tuple[ast.stmt, bool]]:
    """Yield the statements that a program cannot do without, and whether each is in a function."""
    import ast

    for node in body:
        if isinstance(node, ast.FunctionDef):
            yield from _certain_statements(node.body, in_function=True)
        elif isinstance(node, (ast.If, ast.Try)) and _needs_its_body(node):
            yield from _certain_statements(node.body, in_function)
        else:
            yield node, in_function


def _needs_its_body(node: ast.If | ast.Try) -> bool:
    import ast

    if isinstance(node, ast.If):
        return ast.unparse(node.test) in _IS_MAIN
    return not any(map(_recovers_from_import_error, node.handlers))


def _recovers_from_import_error(handler: ast.ExceptHandler) -> bool:
    import ast

    caught = ast.unparse(handler.type) if handler.type else "Exception"
    gives_up = ast.unparse(handler.body[-1]).startswith(("raise", "exit(", "sys.exit("))
    return any(name in caught for name in ("ImportError", "ModuleNotFoundError", "Exception")) and not gives_up
