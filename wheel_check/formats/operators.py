"""Finds the torch operators that a binary or a Python file defines, without running it."""

import re

from wheel_check.formats.elf_tables import Buffer

Operators = dict[str, str]  # a name such as `add.out` -> its definition, both without the namespace

_LONGEST_SCHEMA = 4096
_ARROW = re.compile(rb"\) ?-> ?")
_TEXT = re.compile(rb"[ -~\t\n]*")
_SCHEMA = re.compile(r"\s*(?:\w+::)?(([A-Za-z_]\w*(?:\.\w+)?)\s*\([^:]*\) ?->[^:]*)")
_REGISTERS_OPERATORS = (b"5torch7Library", b"17RegisterOperators", b"aoti_torch_library_def")
_IN_PYTHON = re.compile(rb"""(?:custom_op|triton_op|\.define)\(\s*["'](?:\w+::(\w+(?:\.\w+)?)|(\w+(?:\.\w+)?)\()""")


def operators_in_binary(data: Buffer, strings: range) -> Operators:
    """Return the operators whose schema, such as "add(Tensor a) -> Tensor", is a string in this part of a binary."""
    found = {}
    for arrow in _ARROW.finditer(data, strings.start, strings.stop):
        if schema := _SCHEMA.fullmatch(_text_around(data, arrow.start())):
            found[schema[2]] = schema[1]
    # Signatures in docstrings can look like schemas.
    if found and all(data.find(symbol, 0) < 0 for symbol in _REGISTERS_OPERATORS):
        return {name: schema for name, schema in found.items() if "Tensor" in schema}
    return found


def operators_in_python(source: bytes) -> Operators:
    """Return the operators that the code names in a call of torch.library."""
    names = ((qualified or plain).decode() for qualified, plain in _IN_PYTHON.findall(source))
    return {name: name for name in names}


def lacking(operators: Operators, others: Operators) -> list[str]:
    """Return the names of the operators that are not among the others.

    The linker stores "add(Tensor a) -> Tensor" inside "muladd(Tensor a) -> Tensor", so that counts as both.
    """
    absent = sorted(operators.keys() - others.keys())
    schemas = [schema for name, schema in others.items() if name not in operators and "(" in schema]
    return [name for name in absent if not any(schema.endswith(operators[name]) for schema in schemas)]


def _text_around(data: Buffer, position: int) -> str:
    before = _TEXT.match(data[max(0, position - _LONGEST_SCHEMA) : position][::-1])
    after = _TEXT.match(data[position : position + _LONGEST_SCHEMA])
    assert before and after
    return (before[0][::-1] + after[0]).decode()
