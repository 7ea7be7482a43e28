"""Works out from the source whether a user of an old Python would import a module."""

import ast
import operator
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from importlib.util import resolve_name
from pathlib import Path

from wheel_check.formats.modules import import_roots, module_name, module_path, with_packages
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.stages.smoke.entry_points import entry_points_of
from wheel_check.stages.smoke.selection import is_named_like_project
from wheel_check.stages.smoke.sources import is_by_product, parse

_VERSION_CHECK = re.compile(r"version_info|hexversion|python_?version|py_?version|py_?(ge_?|lt_?)?\d", re.IGNORECASE)
_CATCHES_SYNTAX_ERROR = re.compile(r"\b(SyntaxError|Exception|BaseException)\b")
_COMPARISONS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}


class Reach(IntEnum):
    """How surely a module is imported."""

    GUARDED = 0  # only on newer Pythons, or where a SyntaxError is caught
    POSSIBLE = 1  # under some other condition, or only if users import it themselves
    CERTAIN = 2


class ImportPaths:
    """Follows import statements backwards, from a module to the main package, an entry point or a script."""

    def __init__(self, wheel: Wheel, site_packages: Path, scripts: Sequence[str], minor: int) -> None:
        self._wheel, self._site_packages, self._scripts, self._minor = wheel, site_packages, scripts, minor
        self._imports: dict[str, dict[str, Reach]] = {}

    def reach(self, member: str) -> Reach:
        """Return how surely a user of Python 3.`minor` imports this file."""
        if self._ancestors(member, Reach.CERTAIN) & self._starts:
            return Reach.CERTAIN
        # It is guarded if a guard is on every path to it. A path may also begin at a module that nothing imports.
        ancestors = self._ancestors(member, Reach.POSSIBLE)
        if ancestors & self._starts or not all(map(self._importers, ancestors)):
            return Reach.POSSIBLE
        has_guard = any(Reach.GUARDED in self._importers(ancestor).values() for ancestor in ancestors)
        return Reach.GUARDED if has_guard else Reach.POSSIBLE

    def has_certain_importer(self, member: str) -> bool:
        """Return whether some Python file of the wheel imports this one under no condition."""
        return Reach.CERTAIN in self._importers(member).values()

    def _ancestors(self, member: str, at_least: Reach) -> set[str]:
        """Return the file, and all files that lead to it through imports that are at least this sure."""
        found, queue = {member}, [member]
        while queue and not found & self._starts:
            for importer, reach in self._importers(queue.pop()).items():
                if reach >= at_least and importer not in found:
                    found.add(importer)
                    queue.append(importer)
        return found

    def _importers(self, member: str) -> dict[str, Reach]:
        """Return the files that import this one. Only files that have its name in their text are parsed."""
        module = module_name(member)
        word = module.rpartition(".")[2].encode()
        importers = {}
        for other, source in self._sources.items():
            is_inside = f"{module_name(other)}.".startswith(f"{module}.")
            if not is_inside and word in source and module in self._imports_of(other):
                importers[other] = self._imports_of(other)[module]
        return importers

    def _imports_of(self, member: str) -> dict[str, Reach]:
        if member not in self._imports:
            package = module_path(member).rpartition("/")[0].replace("/", ".")
            self._imports[member] = imports_in(self._sources[member], package, self._minor)
        return self._imports[member]

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        members = [name for name in self._wheel.names if name.endswith(".py") and not is_test_code(name)]
        return {name: (self._site_packages / installed_path(name)).read_bytes() for name in [*members, *self._scripts]}

    @cached_property
    def _starts(self) -> set[str]:
        """The files that users start from: the main packages and their __main__, entry points, and scripts."""
        roots = [root.replace("/", ".") for root in import_roots(self._wheel)]
        main = [root for root in roots if is_named_like_project(root, self._wheel)]
        main = main or [root for root in roots if not root.startswith("_") and not is_by_product(root)]
        targets = [entry.module for entry in entry_points_of(self._wheel, self._site_packages)]
        modules = {f"{root}.__main__" for root in main}
        for module in [*main, *targets]:
            modules.update(with_packages(module))
        return {name for name in self._sources if module_name(name) in modules} | set(self._scripts)


def imports_in(source: bytes, package: str, minor: int) -> dict[str, Reach]:
    """Return each module that the source may import on Python 3.`minor`, and how sure that is."""
    # The caller of a function may check the version, so an import in a function is sure only where nothing does.
    in_functions = Reach.POSSIBLE if _VERSION_CHECK.search(source.decode(errors="replace")) else Reach.CERTAIN
    found: dict[str, Reach] = {}
    for statement, reach in _walk(parse(source).body, Reach.CERTAIN, in_functions, minor):
        for name in _imported_names(statement, package):
            for module in with_packages(name):
                found[module] = max(reach, found.get(module, reach))
    return found


def _walk(body: Sequence[ast.AST], reach: Reach, in_functions: Reach, minor: int) -> Iterator[tuple[ast.AST, Reach]]:
    """Yield each statement, and how surely it runs."""
    for node in body:
        yield node, reach
        if isinstance(node, ast.If):
            if_true, if_false = _branches(node.test, minor)
            yield from _walk(node.body, min(reach, if_true), in_functions, minor)
            yield from _walk(node.orelse, min(reach, if_false), in_functions, minor)
            if isinstance(node.body[-1], ast.Raise | ast.Return) and if_false is Reach.GUARDED:
                reach = Reach.GUARDED
        elif isinstance(node, ast.Try):
            caught = [ast.unparse(handler.type) if handler.type else "BaseException" for handler in node.handlers]
            tried = Reach.GUARDED if _CATCHES_SYNTAX_ERROR.search(" ".join(caught)) else reach
            yield from _walk([*node.body, *node.orelse], tried, in_functions, minor)
            yield from _walk(node.handlers, min(reach, Reach.POSSIBLE), in_functions, minor)
            yield from _walk(node.finalbody, reach, in_functions, minor)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _walk(node.body, min(reach, in_functions), in_functions, minor)
        elif isinstance(node, ast.With) and _CATCHES_SYNTAX_ERROR.search(ast.unparse(node.items[0])):
            yield from _walk(node.body, Reach.GUARDED, in_functions, minor)  # contextlib.suppress
        elif not isinstance(node, ast.expr):
            yield from _walk(list(ast.iter_child_nodes(node)), reach, in_functions, minor)


def _branches(test: ast.expr, minor: int) -> tuple[Reach, Reach]:
    """Return how surely the two branches of an `if` run on Python 3.`minor`."""
    text = ast.unparse(test)
    if text == "__name__ == '__main__'":
        return Reach.POSSIBLE, Reach.CERTAIN
    if text.endswith("TYPE_CHECKING") and not text.startswith("not "):
        return Reach.GUARDED, Reach.CERTAIN
    comparison = re.fullmatch(r"(?:sys\.)?version_info(\[:2\])? [<>]=? \(3, (\d+)\)", text)
    if comparison and isinstance(test, ast.Compare):
        version = (3, minor) if comparison[1] else (3, minor, 0)
        is_true = _COMPARISONS[type(test.ops[0])](version, (3, int(comparison[2])))
        return (Reach.CERTAIN, Reach.GUARDED) if is_true else (Reach.GUARDED, Reach.CERTAIN)
    if _VERSION_CHECK.search(text):
        return Reach.GUARDED, Reach.GUARDED
    return Reach.POSSIBLE, Reach.POSSIBLE


def _imported_names(statement: ast.AST, package: str) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if not isinstance(statement, ast.ImportFrom):
        return []
    try:
        module = resolve_name("." * statement.level + (statement.module or ""), package)
    except ImportError:  # a relative import that leaves the package
        return []
    return [f"{module}.{alias.name}" for alias in statement.names]
