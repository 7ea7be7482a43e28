"""Works out from the source whether a user of an old Python would import a module."""

import ast
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

from wheel_check.formats.modules import import_roots, module_name, module_path, with_packages
from wheel_check.formats.python_source import parse
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.guest.code_kinds import is_test_code
from wheel_check.stages.smoke.entry_points import entry_points_of
from wheel_check.stages.smoke.selection import is_named_like_project
from wheel_check.stages.smoke.sources import is_by_product

_VERSION_CHECK = re.compile(r"version_info|hexversion|python_?version|py_?version|py_?(ge_?|lt_?)?\d", re.IGNORECASE)
_CATCHES_SYNTAX_ERROR = re.compile(r"\b(SyntaxError|Exception|BaseException)\b")
_CATCHES_IMPORT_ERROR = re.compile(r"\b(ImportError|Exception|BaseException)\b")
_COMPARISONS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}


class Reach(IntEnum):
    """How surely a module is imported."""

    GUARDED = 0  # only on newer Pythons, or where a SyntaxError is caught
    POSSIBLE = 1  # under some other condition, or only if users import it themselves
    CERTAIN = 2


class _Rules(NamedTuple):
    """What decides how surely a statement runs. A guard matches the names of the exceptions that are caught."""

    minor: int
    in_functions: Reach
    for_binary: bool
    guard: re.Pattern[str] = _CATCHES_SYNTAX_ERROR


class ImportPaths:
    """Follows import statements backwards, from a module to the main package, an entry point or a script."""

    def __init__(self, wheel: Wheel, site_packages: Path, scripts: Sequence[str], minor: int) -> None:
        self._wheel, self._site_packages, self._scripts, self._minor = wheel, site_packages, scripts, minor
        self._imports: dict[tuple[str, bool], dict[str, Reach]] = {}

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
        """Return whether some Python file of the wheel imports this one under no condition, and with no fallback."""
        return Reach.CERTAIN in self._importers(member).values()

    def is_optional(self, member: str) -> bool:
        """Return whether the package may do without a binary. A public one needs a guard around each import."""
        if "._" in module_name(member):
            return not self.has_certain_importer(member)
        return set(self._importers(member).values()) == {Reach.GUARDED}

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
            if not is_inside and word in source:
                imports = self._imports_of(other, for_binary=not member.endswith(".py"))
                if module in imports:
                    importers[other] = imports[module]
        return importers

    def _imports_of(self, member: str, *, for_binary: bool) -> dict[str, Reach]:
        if (member, for_binary) not in self._imports:
            package = module_path(member).rpartition("/")[0].replace("/", ".")
            found = imports_in(self._sources[member], package, self._minor, for_binary=for_binary)
            self._imports[member, for_binary] = found
        return self._imports[member, for_binary]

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


def imports_in(source: bytes, package: str, minor: int, *, for_binary: bool = False) -> dict[str, Reach]:
    """Return each module that the source may import on Python 3.`minor`, and how sure that is.

    A binary fails with an ImportError. So with `for_binary`, a function that catches one guards its imports.
    """
    # The caller of a function may check the version, so an import in a function is sure only where nothing does.
    in_functions = Reach.POSSIBLE if _VERSION_CHECK.search(source.decode(errors="replace")) else Reach.CERTAIN
    found: dict[str, Reach] = {}
    rules = _Rules(minor, in_functions, for_binary)
    for statement, reach in _walk(parse(source).body, Reach.CERTAIN, rules):
        for name in _imported_names(statement, package):
            for module in with_packages(name):
                found[module] = max(reach, found.get(module, reach))
    return found


def _walk(body: Sequence[ast.AST], reach: Reach, rules: _Rules) -> Iterator[tuple[ast.AST, Reach]]:
    """Yield each statement, and how surely it runs."""
    for node in body:
        yield node, reach
        if isinstance(node, ast.If):
            if_true, if_false = _branches(node.test, rules)
            yield from _walk(node.body, min(reach, if_true), rules)
            yield from _walk(node.orelse, min(reach, if_false), rules)
            if isinstance(node.body[-1], ast.Raise | ast.Return) and if_false is Reach.GUARDED:
                reach = Reach.GUARDED
        elif isinstance(node, ast.Try):
            caught = [ast.unparse(handler.type) if handler.type else "BaseException" for handler in node.handlers]
            tried = Reach.GUARDED if rules.guard.search(" ".join(caught)) else reach
            yield from _walk([*node.body, *node.orelse], tried, rules)
            yield from _walk(node.handlers, min(reach, Reach.POSSIBLE), rules)
            yield from _walk(node.finalbody, reach, rules)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            inner = rules._replace(guard=_CATCHES_IMPORT_ERROR) if rules.for_binary else rules
            yield from _walk(node.body, min(reach, rules.in_functions), inner)
        elif isinstance(node, ast.With) and rules.guard.search(ast.unparse(node.items[0])):
            yield from _walk(node.body, Reach.GUARDED, rules)  # contextlib.suppress
        elif not isinstance(node, ast.expr):
            yield from _walk(list(ast.iter_child_nodes(node)), reach, rules)


def _branches(test: ast.expr, rules: _Rules) -> tuple[Reach, Reach]:
    """Return how surely the two branches of an `if` run."""
    text, minor = ast.unparse(test), rules.minor
    if text == "__name__ == '__main__'":
        return Reach.POSSIBLE, Reach.CERTAIN
    if text.endswith("TYPE_CHECKING") and not text.startswith("not "):
        return Reach.POSSIBLE if rules.for_binary else Reach.GUARDED, Reach.CERTAIN  # a binary may be imported lazily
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
    with suppress(ImportError):  # a relative import that leaves the package
        if isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            return [f"{module}.{alias.name}" for alias in statement.names]
        match getattr(statement, "value", None):
            case ast.Call(function, [ast.Constant(str(name)), *_]) if ast.unparse(function).endswith("import_module"):
                return [resolve_name(name, package)]
    return []
