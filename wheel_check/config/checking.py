"""Turns TOML tables into checked settings, with messages that name the key and suggest the right one."""

import re
from collections.abc import Iterator
from typing import Any, get_args

import msgspec

from wheel_check.config.files import RawTable
from wheel_check.config.schema import Config, Table
from wheel_check.util.text import suggestion

_TIME_KEYS = ("timeout", "session-timeout")
_DURATION = r"^\s*(\d+(?:\.\d+)?)\s*([smh])\s*$"


def convert(table: RawTable) -> Config:
    """Return checked settings, or raise a `ValueError` that names the key."""
    try:
        return msgspec.convert(_with_seconds(table), Config)
    except msgspec.ValidationError as error:
        message, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        if message.startswith("Invalid enum value"):
            message += f"; choose from {', '.join(filter(None, _choices(key)))}"
        raise ValueError(f"{key}: {message}" if key else message) from None


def unknown_keys(settings: RawTable) -> Iterator[str]:
    """Yield a message for each key of the file that the schema does not have."""
    yield from _unknown_keys(settings, Config, "", also=("variants", "matrix"))
    for name, own in (settings.get("variants") or {}).items():
        yield from _unknown_keys(own, Config, f"variants.{name}.", also=("inherit", "matrix"))


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of wheel-check.toml, which is also that of the table in pyproject.toml."""
    definitions = msgspec.json.schema(Config)["$defs"]
    for definition in definitions.values():
        properties = definition["properties"]
        for key in properties.keys() & _TIME_KEYS:
            properties[key] = {"anyOf": [properties[key], {"type": "string", "pattern": _DURATION}]}
    value = {"type": ["string", "integer"]}
    matrix = {
        "type": "object",
        "properties": {"exclude": {"type": "array", "items": {"type": "object", "additionalProperties": value}}},
        "additionalProperties": {"type": "array", "items": value},
    }
    common = definitions["Config"]["properties"] | {"matrix": matrix}
    definitions["Config"]["properties"] = common | {"inherit": {"type": "string"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "wheel-check",
        "type": "object",
        "properties": common | {"variants": {"type": "object", "additionalProperties": {"$ref": "#/$defs/Config"}}},
        "additionalProperties": False,
        "$defs": definitions,
    }


def _with_seconds(value: Any, key: str = "") -> Any:
    """Return the settings with times such as "10m" as numbers of seconds."""
    if isinstance(value, list):
        return [_with_seconds(item) for item in value]
    if isinstance(value, dict) and key not in ("env", "config-settings"):
        return {name: _with_seconds(item, name) for name, item in value.items()}
    if isinstance(value, str) and key in _TIME_KEYS:
        if not (found := re.fullmatch(_DURATION, value)):
            raise ValueError(f"{key}: '{value}' is not a time; write seconds, or text such as 90s, 10m or 2h")
        return float(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]]
    return value


def _choices(key: str) -> list[str]:
    kind: Any = Config
    for part in key.split("."):
        kind = next(field.type for field in msgspec.structs.fields(kind) if field.encode_name == part)
    return re.findall(r"'(\w*)'", str(kind))


def _unknown_keys(table: RawTable, struct: type[Table], prefix: str, also: tuple[str, ...] = ()) -> Iterator[str]:
    for key, value in table.items():
        if key in also:
            continue
        types = {field.encode_name: field.type for field in msgspec.structs.fields(struct)}
        if key not in types:
            yield f"unknown key '{prefix}{key}'{_tables_with(key) or suggestion(key, [*types, *also])}"
            continue
        entries = value if isinstance(value, list) else [value]
        for inner in (types[key], *get_args(types[key])):
            if isinstance(inner, type) and issubclass(inner, Table):
                for entry in entries:
                    if isinstance(entry, dict):
                        yield from _unknown_keys(entry, inner, f"{prefix}{key}.")


def _tables_with(key: str) -> str:
    tables = [
        f"[{field.encode_name}]"
        for field in msgspec.structs.fields(Config)
        if key in getattr(field.type, "__struct_encode_fields__", ())
    ]
    return f" (it belongs under {' or '.join(tables)})" if tables else ""
