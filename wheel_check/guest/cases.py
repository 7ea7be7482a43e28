"""Identifies a test case by its parameters, so that another process can find that very case again.

An id is not enough. pytest numbers the ids of objects (`case0`, `case1`), and objects from a set come in another order
in each process. So each case gets a key, which is a digest of its parameters. A key need not show everything: the
supervisor trusts it only if no other case of the function has the same one, in both processes.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import os
import re
import sys
import types
from collections import Counter
from typing import Any

import pytest

_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_NUMBERED_NAME = re.compile(r"(.*?)_?\d+(_\w*)?")
_MOST_PARTS = 300  # of one parameter
_DEEPEST = 6

Case = tuple[str, str, str, str, bool, list[str]]  # the fields of the supervisor's `Case`


def describe(items: list[pytest.Item], project: str, ties: list[list[str]]) -> list[Case]:
    """Return the id, file, function and key of each test, whether all its parameters are scalars, and its ties."""
    functions = [_function_of(item) for item in items]
    sizes = Counter(functions)
    described: dict[int, _Description] = {}  # by id(), since the cases of a product share their parameters
    stated_ids: dict[str, dict[int, str]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    cases = []
    for item, function, own_ties in zip(items, functions, ties):
        key, is_scalar = "", True
        if sizes[function] > 1:
            values = _parameters(item)
            if function not in stated_ids:
                stated_ids[function] = _stated_ids(item)
            for value in values:
                if id(value) not in described:
                    described[id(value)] = _Description(value, project, stated_ids[function].get(id(value), ""))
            parts = [described[id(value)] for value in values]
            key = " ".join(part.text for part in parts)
            is_scalar = all(type(value) in _SCALARS for value in values)
            if all(part.is_complete for part in parts):  # equal cases are interchangeable, so they are numbered
                seen[function, key] += 1
                key += f" #{seen[function, key]}"
        cases.append((item.nodeid, str(item.path), function, key, is_scalar, own_ties))
    return cases


def _function_of(item: pytest.Item) -> str:
    """Return the id that the cases of one function share. Generated tests such as `test_add_0` are cases too."""
    parent, separator, name = item.nodeid.partition("[")[0].rpartition("::")
    if (numbered := _NUMBERED_NAME.fullmatch(name)) and _generated_function(item):
        name = f"{numbered[1]}_*"
    return parent + separator + name


def _generated_function(item: pytest.Item) -> types.FunctionType | None:
    """Return the test's function if another function made it, under a name that is not in the source."""
    function = getattr(item, "function", None) if isinstance(item, pytest.Function) else None
    if not isinstance(function, types.FunctionType) or not (function.__closure__ or function.__defaults__):
        return None
    inner: Any = function
    while isinstance(inner, types.FunctionType):
        if inner.__code__.co_name == item.name.partition("[")[0]:
            return None
        inner = vars(inner).get("__wrapped__")
    return function


def _parameters(item: pytest.Item) -> list[object]:
    params = getattr(getattr(item, "callspec", None), "params", {})
    values = [params[name] for name in sorted(params)]
    if _NUMBERED_NAME.fullmatch(item.name.partition("[")[0]) and (function := _generated_function(item)):
        values.append(function)
    return values or [item.nodeid]


def _stated_ids(item: pytest.Item) -> dict[int, str]:
    """Return the names that `pytest.param(..., id=NAME)` gives to values, by id(). A number may be only a position."""
    names = {}
    for mark in item.iter_markers("parametrize"):
        parameter_sets = mark.args[1] if len(mark.args) > 1 else ()
        if isinstance(parameter_sets, (list, tuple)):
            for each in parameter_sets:
                if type(each).__name__ == "ParameterSet" and isinstance(each.id, str) and not re.search(r"\d", each.id):
                    names.update(dict.fromkeys(map(id, each.values), each.id))
    return names


class _Description:
    """A text for one value, which is the same in each process if the value is."""

    def __init__(self, value: object, project: str, stated_id: str) -> None:
        self._value = value  # keeps its id() from being used again
        self._parts_left = _MOST_PARTS
        self.is_complete = True  # equal texts then mean equal values
        try:
            text = self._describe(value, 0)
        except Exception:
            text, self.is_complete = "?", False
        if stated_id and not self.is_complete:  # the name also holds for a value that is random, such as a tensor
            text = f"id={stated_id}"
        # These two folders have another path in each run.
        text = text.replace(project, os.curdir).replace(sys.prefix, "")
        self.text = text if len(text) < 32 else hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]

    def _describe(self, value: Any, depth: int) -> str:
        kind = type(value)
        if kind in _SCALARS:
            return hex(value) if kind is int else repr(value)  # repr() refuses a very large integer
        self._parts_left -= 1
        if self._parts_left < 0 or depth > _DEEPEST:
            self.is_complete = False
            return "..."
        if kind in (list, tuple, dict, set, frozenset):
            return f"{kind.__name__}({self._describe_items(value, depth)})"
        self.is_complete = False
        return f"{kind.__name__}({self._describe_object(value, depth)})"

    def _describe_items(self, container: Any, depth: int) -> str:
        items = container.items() if isinstance(container, dict) else container
        texts = [self._describe(item, depth + 1) for item in items]
        return ",".join(sorted(texts) if isinstance(container, (set, frozenset)) else texts)

    def _describe_object(self, value: Any, depth: int) -> str:
        kind = type(value)  # unlike isinstance(), this does not make a lazy object load itself
        if issubclass(kind, (type, types.ModuleType)):
            return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', value.__name__)}"
        if issubclass(kind, (enum.Enum, os.PathLike)):
            return str(value)
        if issubclass(kind, (list, tuple, dict, set, frozenset)):
            return self._describe_items(value, depth)
        if kind is types.FunctionType:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            code = value.__code__
            state = [value.__qualname__, code.co_firstlineno, code.co_code, code.co_names, code.co_consts]
            state += [value.__defaults__, cells]
        elif kind is types.CodeType:
            state = [value.co_name]
        elif kind is types.MethodType:
            state = [value.__func__, value.__self__]
        elif kind is functools.partial:
            state = [value.func, value.args, value.keywords]
        else:
            state = _attributes(value)
        return self._describe_items(state, depth) if state else _ADDRESS.sub("", repr(value))


def _attributes(value: object) -> list[object]:
    """Return the values of an object's attributes, without running any of its code."""
    try:
        attributes = list(object.__getattribute__(value, "__dict__").values())
    except AttributeError:
        attributes = []
    for kind in type(value).__mro__:
        if "__slots__" in vars(kind):
            slots = [slot for slot in vars(kind).values() if isinstance(slot, types.MemberDescriptorType)]
            attributes += [_slot_value(slot, value) for slot in slots]
    return attributes


def _slot_value(slot: types.MemberDescriptorType, value: object) -> object:
    try:
        return slot.__get__(value)
    except AttributeError:
        return None
