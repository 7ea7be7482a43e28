"""Lists the imports of a Python file that fail with an error if their module is missing."""

import ast
import builtins
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

# The patterns for conditions apply to the text that `ast.unparse` gives.
_NEVER_TRUE = re.compile(r"False|0|(\w+\.)?(TYPE_CHECKING|MYPY)")
_COMPARES_SYSTEM = re.compile(
    r"(?:sys\.platform|os\.name|platform\.system\(\))( == | != | in | not in |\.startswith)"
    r"[(\[{]*((?:'\w+'(?:, ?)?)+)[)\]}]*"
)
# With one of these, a condition depends on the user's machine in a way that is not worked out here.
_ASKS_THE_MACHINE = re.compile(
    r"TYPE_CHECKING|sys\.platform|platform\.\w+\(|os\.name|version_info|find_spec"
    r"|\b_?(PY[23]|(IS_|ON_|is_|on_)?(WIN(DOWS|32)?|MACOS|windows|macos))\b"
)
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "Exception", "BaseException")
_IMPORT_FUNCTIONS = ("import_module", "__import__")
_UNKNOWN = "?"
# What stands between `from` and `import`, and what follows `import`: in brackets, or to the end of the line.
_IMPORTED_TEXT = (
    re.compile(rb"from\b([\w\x80-\xff.\s\\]{1,300}?)\bimport\b"),
    re.compile(rb"import(?:_module|__|\b)(?=([\s\\]*\((?:#.*|[^)]){0,5000}|(?:.*\\\r?\n)*.*))"),
)


class Import(NamedTuple):
    """One imported module, as a path such as pkg/sub."""

    module: str
    line: int
    may_be_attribute: bool  # as `b` may be in `from a import b`


def imported_words(source: bytes) -> set[bytes]:
    """Return at least every word in the file's imports. This is far quicker than parsing the file."""
    text = b" ".join(part for pattern in _IMPORTED_TEXT for part in pattern.findall(source))
    return set(re.findall(rb"[\w\x80-\xff]+", text))


def parse(source: bytes) -> ast.Module:
    """Return the syntax tree of a file. It is empty if this Python cannot parse the file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def required_imports(tree: ast.Module, path: str) -> Iterator[Import]:
    """Yield the imports of the file at this installed path, also those in functions, unless they are guarded."""
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]  # with whether an ImportError is caught there
    while pending:
        node, is_caught = pending.pop()
        if not is_caught and isinstance(node, ast.Import | ast.ImportFrom | ast.Call):
            yield from _imports_of(node, path)
        if isinstance(node, ast.If):
            pending += [(child, is_caught) for child in _branches_to_check(node, path)]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending += [(child, False) for child in ast.iter_child_nodes(node)]  # it is called from elsewhere
        else:
            guarded = _guarded_children(node)
            pending += [(child, is_caught or child in guarded) for child in ast.iter_child_nodes(node)]


def bound_names(tree: ast.Module, package: str) -> set[str]:
    """Return the names that a package's __init__.py may define, other than by importing its own submodules."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Import):
            names.update(alias.asname or alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            is_from_elsewhere = _absolute("." * node.level + (node.module or ""), package.split("/")) != package
            names.update(alias.asname or alias.name for alias in node.names if is_from_elsewhere or alias.asname)
    return names


def _branches_to_check(node: ast.If, path: str) -> list[ast.AST]:
    """Return the parts of an `if` that may run for any user who imports the file."""
    try:
        condition = ast.unparse(node.test)
    except RecursionError:
        return []
    if condition == "__name__ == '__main__'" and not path.endswith("__main__.py"):
        return [*node.orelse]
    if (is_true := _value_on_linux(condition)) is not None:
        return [*node.body] if is_true else [*node.orelse]
    if _ASKS_THE_MACHINE.search(condition):
        return []
    return [node.test, *node.body, *node.orelse]


def _value_on_linux(condition: str) -> bool | None:
    """Return the value that a condition always has at run time on Linux, or None if it is not known."""
    is_negated = condition.startswith("not ")
    condition = condition.removeprefix("not ")
    if _NEVER_TRUE.fullmatch(condition):
        return is_negated
    if found := _COMPARES_SYSTEM.fullmatch(condition):
        names_linux = "'linux'" in found[2].lower() or "'posix'" in found[2]
        is_true = not names_linux if found[1] in (" != ", " not in ") else names_linux
        return is_true != is_negated
    return None


def _guarded_children(node: ast.AST) -> set[ast.AST]:
    """Return the parts of a `try` or `with suppress()` where a missing module is expected."""
    if isinstance(node, ast.Try | ast.TryStar):
        if any(_catches_import_error(handler.type) for handler in node.handlers):
            return {*node.body, *node.handlers}
    elif isinstance(node, ast.With):
        for item in node.items:
            call = item.context_expr
            if isinstance(call, ast.Call) and any(map(_names_import_error, call.args)):
                return {*node.body}
    return set()


def _catches_import_error(caught: ast.expr | None) -> bool:
    """Return False only for built-in exceptions that have nothing to do with imports."""
    if isinstance(caught, ast.Tuple):
        return any(map(_catches_import_error, caught.elts))
    if isinstance(caught, ast.Name) and hasattr(builtins, caught.id):
        return _names_import_error(caught)
    return True


def _names_import_error(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id in _IMPORT_ERRORS


def _imports_of(node: ast.AST, path: str) -> Iterator[Import]:
    package = path.split("/")[:-1]
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield Import(_absolute(alias.name, package), node.lineno, may_be_attribute=False)
    elif isinstance(node, ast.ImportFrom):
        module = _absolute("." * node.level + (node.module or ""), package)
        yield Import(module, node.lineno, may_be_attribute=False)
        for alias in node.names:
            yield Import(f"{module}/{alias.name}", node.lineno, may_be_attribute=True)
    elif isinstance(node, ast.Call) and (name := _name_imported_by(node, path)):
        yield Import(_absolute(name, package), node.lineno, may_be_attribute=False)


def _name_imported_by(call: ast.Call, path: str) -> str:
    """Return the module that a call such as import_module("a.b") in this file imports, or "" if that is not known."""
    function = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    if function not in _IMPORT_FUNCTIONS or not call.args:
        return ""
    name, *others = (_text_of(each, path) for each in [*call.args, *(keyword.value for keyword in call.keywords)])
    if name.startswith("."):
        name = _absolute(name, others[0].split(".")) if others and _UNKNOWN not in others[0] else ""
    return "" if _UNKNOWN in name else name


def _text_of(node: ast.expr, path: str) -> str:
    """Return the value of a string that is made of constants, __name__ and __package__. Other parts are `_UNKNOWN`."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id="__package__"):
            return path.rpartition("/")[0].replace("/", ".")
        case ast.Name(id="__name__"):
            return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        case ast.FormattedValue(value=value):
            return _text_of(value, path)
        case ast.JoinedStr(values=parts):
            return "".join(_text_of(part, path) for part in parts)
        case ast.BinOp(left=ast.Name() as left, op=ast.Add(), right=right):
            return _text_of(left, path) + _text_of(right, path)
    return _UNKNOWN


def _absolute(name: str, package: list[str]) -> str:
    """Return the path of a dotted name, which may be relative to a package."""
    rest = name.lstrip(".")
    level = len(name) - len(rest)
    start = package[: max(0, len(package) - level + 1)] if level else []
    return "/".join(filter(None, [*start, *rest.split(".")]))
