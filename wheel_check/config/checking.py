"""Turns TOML tables into checked settings, with messages that name the key and say what it takes."""

import re
from collections.abc import Iterator
from typing import Any, get_args

import msgspec

from wheel_check.config.files import RawTable
from wheel_check.config.schema import Config, Table
from wheel_check.util.text import suggestion

_TIME_KEYS = ("timeout", "session-timeout", "verify-wait")
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"^\s*(?:\d+(?:\.\d+)?|(?:\d+(?:\.\d+)?\s*(?:s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)\s*)+)$"
# Keys that mean one thing wherever a user writes them. `jobs`, `exclude`, `command` or `index-url` in the wrong table
# mean something that the key of that name does not do, so they are not here.
_KEYS_WITH_ONE_MEANING = {
    *("gpu", "min-gpus", "constraints", "host-packages", "torch-index", "user-supplied", "config-settings", "sdist"),
    *("pin-torch", "max-size", "gpu-archs", "require-files", "require-symbols", "forbid-symbols", "imports"),
    *("skip-imports", "ops", "check-bounds", "min-passed", "require-run", "protect-env", "repository"),
    *("repository-url", "static-index", "first-upload", "build-runner", "shards"),
}
# Outside any table, these only lack the table that says what they are for.
_KEYS_OF_ANY_STAGE = {"timeout", "env", "requires", "before", "image", "runner", "name", "version"}


def convert(table: RawTable) -> Config:
    """Return checked settings, or raise a `ValueError` with a line for each mistake."""
    try:
        return msgspec.convert(_with_seconds(table), Config)
    except msgspec.ValidationError as error:
        from wheel_check.config.value_faults import value_faults

        # What is not the fault of one value was found by a table's own check, which gives a plain sentence.
        message, _, key = str(error).partition(" - at `$.")
        own = f"{key.rstrip('`')}: {message}" if key else message
        raise ValueError("\n".join(value_faults(table, _with_seconds(table), Config)) or own) from None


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
        definition["properties"] = {key: _allowing_placeholders(each) for key, each in properties.items()}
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


def _allowing_placeholders(schema: Any) -> Any:
    """Return a JSON Schema that also takes text with a placeholder, since only the filled-in text has a fixed form."""
    if isinstance(schema, list):
        return [_allowing_placeholders(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.keys() & {"pattern", "enum"}:
        return {"anyOf": [schema, {"type": "string", "pattern": r"\{[\w:-]+\}"}]}
    return {key: _allowing_placeholders(value) for key, value in schema.items()}


def _with_seconds(value: Any, key: str = "") -> Any:
    """Return the settings with times such as "10m" or "1h30m" as numbers of seconds."""
    if isinstance(value, list):
        return [_with_seconds(item) for item in value]
    if isinstance(value, dict) and key not in ("env", "config-settings"):
        return {name: _with_seconds(item, name) for name, item in value.items()}
    if isinstance(value, str) and key in _TIME_KEYS and re.fullmatch(_DURATION, value):
        return sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(r"([\d.]+)\s*([a-z]?)", value))
    return value


def _unknown_keys(table: RawTable, struct: type[Table], prefix: str, also: tuple[str, ...] = ()) -> Iterator[str]:
    types = {field.encode_name: field.type for field in msgspec.structs.fields(struct)}
    for key, value in table.items():
        if key in also:
            continue
        if key not in types:
            yield f"unknown key '{prefix}{key}'{_advice(key, [*types, *also], is_top=struct is Config)}"
            continue
        entries = value if isinstance(value, list) else [value]
        for inner in (types[key], *get_args(types[key])):
            if isinstance(inner, type) and issubclass(inner, Table):
                for entry in entries:
                    if isinstance(entry, dict):
                        yield from _unknown_keys(entry, inner, f"{prefix}{key}.")


def _advice(key: str, known: list[str], *, is_top: bool) -> str:
    """Return, in brackets, where an unknown key belongs, or how it is spelt, or else which keys there are."""
    spelt = key.lower().replace("_", "-")
    if spelt not in known and (place := _place_of(spelt, is_top=is_top)):
        return f" (it belongs {place})" if spelt == key else f" ('{spelt}' belongs {place})"
    return suggestion(spelt, known, cutoff=0.7) or f" (the keys here are {', '.join(known)})"


def _place_of(key: str, *, is_top: bool) -> str:
    if is_top and key == "inherit":
        return "in a variant"
    if is_top and key == "python":
        return "under [matrix]"
    if key not in _KEYS_WITH_ONE_MEANING and not (is_top and key in _KEYS_OF_ANY_STAGE):
        return ""
    if key in Config.__struct_encode_fields__:
        return "above the first table, or directly in a variant"
    tables = [
        f"[{field.encode_name}]"
        for field in msgspec.structs.fields(Config)
        if key in getattr(field.type, "__struct_encode_fields__", ())
    ]
    return f"under {' or '.join(tables)}" if tables else ""
