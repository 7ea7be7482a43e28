"""Says in plain words which values of the settings do not fit the schema, and what their keys take."""

import datetime
import json
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from wheel_check.config.schema import Table
from wheel_check.util.text import suggestion

_NOUNS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    datetime.date: "a date such as 2030-06-30",
    tuple: "a list in square brackets",
    dict: "a table",
}
_LONGEST_SHOWN = 60


def value_faults(written: Any, value: Any, kind: Any, key: str = "") -> Iterator[str]:
    """Yield a sentence for each part of `value` that is not of this kind. `written` is the value as the user has it."""
    for choice in _choices(kind):
        if isinstance(value, dict) and _is_table(choice):
            yield from _table_faults(written, value, choice, key)
            return
        if isinstance(value, dict) and get_origin(choice) is dict:
            name_kind, item_kind = get_args(choice)
            for name, item in value.items():
                yield from value_faults(name, name, name_kind, f"each name in {key}")
                yield from value_faults(written[name], item, item_kind, f"{key}.{name}")
            return
        if isinstance(value, list) and get_origin(choice) in (tuple, list):
            for number, pair in enumerate(zip(written, value, strict=True), 1):
                yield from value_faults(*pair, get_args(choice)[0], f"entry {number} of {key}")
            return
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        yield f"{key} must be {_describe(kind)}, not {_show(written)}{_advice(written, kind, key)}"


def _table_faults(written: dict[str, Any], table: dict[str, Any], struct: type[Table], key: str) -> Iterator[str]:
    for field in msgspec.structs.fields(struct):
        name = field.encode_name
        if name in table:
            inner = f"'{name}' in {key}" if key.startswith("entry ") else f"{key}.{name}".lstrip(".")
            yield from value_faults(written[name], table[name], field.type, inner)
        elif field.required:
            yield f"{key} needs the key '{name}'"


def _choices(kind: Any) -> list[Any]:
    """Return the kinds that a union allows. TOML cannot write None."""
    if get_origin(kind) in (Union, UnionType):
        return [choice for choice in get_args(kind) if choice is not NoneType]
    return [kind]


def _is_table(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Table)


def _describe(kind: Any) -> str:
    *others, last = dict.fromkeys(phrase for choice in _choices(kind) for phrase in _phrases(choice))
    return f"{', '.join(others)} or {last}" if others else last


def _phrases(kind: Any) -> list[str]:
    origin = get_origin(kind)
    if origin is Literal:
        return [json.dumps(word) for word in get_args(kind) if word != ""]
    if origin is Annotated:
        base, limits = get_args(kind)
        return [limits.description or _with_limits(_describe(base), limits)]
    if origin in (tuple, list):
        return ["a list of tables" if _is_table(get_args(kind)[0]) else _NOUNS[tuple]]
    return [_NOUNS[dict if _is_table(kind) else origin or kind]]


def _with_limits(noun: str, limits: msgspec.Meta) -> str:
    if limits.ge is None:
        return f"{noun}, in the form that the manual gives"
    return f"{noun} from {limits.ge}" + (" up" if limits.le is None else f" to {limits.le}")


def _show(value: Any) -> str:
    """Return a value as TOML writes it, or its kind if it is long or may hold a password."""
    if isinstance(value, (list, dict)):
        return "a list" if isinstance(value, list) else "a table"
    if isinstance(value, str) and ("@" in value or len(value) > _LONGEST_SHOWN):
        return "the text that it has"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (str, bool)) else str(value)


def _advice(value: Any, kind: Any, key: str) -> str:
    for choice in _choices(kind):
        if get_origin(choice) is Literal and isinstance(value, str):
            return suggestion(value.lower(), filter(None, get_args(choice)), cutoff=0.7)
        if get_origin(choice) is tuple and _is_table(get_args(choice)[0]):
            return f" (start each with [[{key}]], in double brackets)"
    return ""
