"""Compiles Python files without running them, and writes their syntax errors as JSON.

compile_check.py REQUEST.json

The request has `files`, `answer` and `minor`. If this Python is newer than 3.MINOR, syntax that 3.MINOR lacks is an
error too. `ast.parse(feature_version=...)` is not used for that: it misses some syntax, and rejects some valid code.

Unlike the other guest code, this file also runs on Python 3.6 to 3.8.
"""

import ast
import io
import json
import re
import sys
import tokenize
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Feature = tuple[int, int, str]  # its line, the minor version that added it, and its name

_NEW_NODES = {
    "NamedExpr": (8, "the := operator"),
    "Match": (10, "a match statement"),
    "TryStar": (11, "except*"),
    "TypeAlias": (12, "a type statement"),
    "TemplateStr": (14, "a t-string"),
}
# A field that was added to an older kind of node.
_NEW_FIELDS = {
    "posonlyargs": (8, "a positional-only parameter"),
    "type_params": (12, "a type parameter list"),
    "default_value": (13, "a default for a type parameter"),
}


def first_error(path: str, minor: int) -> "tuple[int, str] | None":
    """Return the line and the text of a file's first syntax error, or None if it has none."""
    with open(path, "rb") as file:
        source = file.read()
    try:
        compile(source, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        return error.lineno or 1, error.msg
    except ValueError as error:  # a null byte
        return 1, str(error)
    features = newer_features(source, minor) if minor < sys.version_info[1] else []
    if not features:
        return None
    line, needed, name = min(features)
    return line, f"{name} needs Python 3.{needed}"


def newer_features(source: bytes, minor: int) -> "list[Feature]":
    """Return the uses of syntax that Python 3.`minor` certainly lacks. The source must be valid for this Python."""
    text = source.decode(tokenize.detect_encoding(io.BytesIO(source).readline)[0])
    lines = text.encode().splitlines()  # the offsets in a syntax tree count UTF-8 bytes
    features = [feature for node in ast.walk(ast.parse(source)) for feature in _features_of(node, lines)]
    if minor < 12 <= sys.version_info[1]:
        features += _new_f_strings(text)
    return [feature for feature in features if feature[1] > minor]


def _features_of(node: "Any", lines: "list[bytes]") -> "Iterator[Feature]":
    kind = type(node).__name__
    if kind in _NEW_NODES:
        yield (node.lineno, *_NEW_NODES[kind])
    for field in node._fields:
        value = getattr(node, field, None) if field in _NEW_FIELDS else None
        if value:
            first = value[0] if isinstance(value, list) else value
            yield (first.lineno, *_NEW_FIELDS[field])
    for decorator in getattr(node, "decorator_list", ()):
        if not _is_dotted_name(decorator.func if isinstance(decorator, ast.Call) else decorator):
            yield decorator.lineno, 9, "an expression as a decorator"
    if kind == "ImportFrom" and node.module == "__future__" and "annotations" in [each.name for each in node.names]:
        yield node.lineno, 7, "from __future__ import annotations"
    elif kind in ("With", "AsyncWith") and _has_parenthesised_items(node, lines):
        yield node.lineno, 9, "a with statement with parentheses around 'as'"
    elif kind == "Subscript" and _is_bare_tuple(node.slice, lines):
        if any(isinstance(each, ast.Starred) for each in node.slice.elts):
            yield node.lineno, 11, "* in a subscript"
    elif kind == "arg" and isinstance(node.annotation, ast.Starred):
        yield node.lineno, 11, "* in an annotation"
    elif kind == "ExceptHandler" and _is_bare_tuple(node.type, lines):
        yield node.lineno, 14, "except without parentheses"
    elif kind == "JoinedStr" and _has_equals_field(node, lines):
        yield node.lineno, 8, "an f-string with = inside {}"


def _is_dotted_name(node: "Any") -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name)


def _is_bare_tuple(node: "Any", lines: "list[bytes]") -> bool:
    """Return whether the node is a tuple that does not start with a parenthesis."""
    return isinstance(node, ast.Tuple) and not lines[node.lineno - 1].startswith(b"(", node.col_offset)


def _has_equals_field(node: "Any", lines: "list[bytes]") -> bool:
    """Return whether an f-string has a field such as {x=}. In the tree, that is the text "x=" before a plain field."""
    values = [getattr(part, "value", None) for part in node.values[:-1]]
    texts = [text for text in values if isinstance(text, str) and text.rstrip().endswith("=")]
    if not texts:
        return False
    source = b"\n".join(lines[node.lineno - 1 : node.end_lineno]).decode()
    fields = re.findall(r"(?<!\{)\{([^{}]+=\s*)[!:}]", source)
    return any(text.endswith(field) for text in texts for field in fields)


def _has_parenthesised_items(node: "Any", lines: "list[bytes]") -> bool:
    """Return whether a name after `as` is followed by a closing parenthesis, as in `with (a as b, c as d):`."""
    target = node.items[-1].optional_vars
    if not isinstance(target, ast.Name) or target.end_lineno is None:
        return False
    before = lines[target.lineno - 1][: target.col_offset]
    after = b"\n".join(lines[target.end_lineno - 1 : node.body[0].lineno])[target.end_col_offset :]
    return before.rstrip().endswith(b"as") and re.match(rb"([\s,]|#.*\n)*\)", after) is not None


def _new_f_strings(text: str) -> "Iterator[Feature]":
    """Yield the f-strings that need PEP 701. This needs the tokens of Python 3.12 or later."""
    quotes: list[str] = []  # of the f-strings that are open
    for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
        kind, line = tokenize.tok_name[token.type], token.start[0]
        if kind == "FSTRING_END":
            quotes.pop()
        elif kind in ("STRING", "FSTRING_START") and any(quote in token.string for quote in quotes):
            yield line, 12, "an f-string with its own quotes inside {}"
        elif kind == "STRING" and quotes and "\\" in token.string:
            yield line, 12, "an f-string with a backslash inside {}"
        elif kind == "COMMENT" and quotes:
            yield line, 12, "an f-string with a comment inside {}"
        elif kind == "NL" and any(len(quote) == 1 for quote in quotes):
            yield line, 12, "a single-quoted f-string with a line break inside {}"
        if kind == "FSTRING_START":
            quotes.append(token.string.lstrip("fFrR"))


def main(request_file: str) -> None:
    """Write a JSON object with the first error of each file that has one."""
    warnings.simplefilter("ignore")
    with open(request_file, encoding="utf-8") as file:
        request = json.load(file)
    errors = {}
    for name, path in request["files"].items():
        try:
            error = first_error(path, request["minor"])
        except (RecursionError, MemoryError):  # generated code may be nested too deeply for a syntax tree
            continue
        if error:
            errors[name] = error
    with open(request["answer"], "w", encoding="utf-8") as file:
        json.dump(errors, file)


if __name__ == "__main__":
    main(sys.argv[1])
