"""Finds the configuration, checks all of it, and gives each variant its settings."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import msgspec

from wheel_check.config.schema import Config, Table, env_as_text
from wheel_check.util import secrets
from wheel_check.util.errors import UsageError
from wheel_check.util.text import suggestion

Variants = dict[str, Config]  # by name, the default first
DEFAULT_VARIANT = "default"
LARGEST = 4 << 20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST:
            raise ValueError("it is larger than 4 MiB")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path} as TOML: {error}") from None


def load_variants(project: Path, file: Path | None = None) -> Variants:
    """Every variant's settings, the default first. A fault in any of them is an error."""
    path, table = _find(project, file)
    variants = table.pop("variants", None) or {DEFAULT_VARIANT: {}}
    if not isinstance(variants, dict) or not all(isinstance(own, dict) for own in variants.values()):
        raise UsageError(f"{path}: write each variant as a table, such as [variants.cuda]")
    faults = list(_unknown_keys(table, Config, ""))
    for name, own in variants.items():
        faults += _unknown_keys(own, Config, f"variants.{name}.")
        if not re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,63}", name):
            faults.append(f"the variant name '{name}' may hold only letters, digits and . _ + -")
    configs = {}
    for name, own in variants.items() if not faults else ():
        try:
            _convert(table)
            configs[name] = _convert(_merge(table, own), f"in variant {name}: ")
            faults += _unknown_names(configs[name], list(variants))
        except ValueError as error:
            faults.append(str(error))
    if faults:
        raise UsageError(f"{path}: " + "\n".join(dict.fromkeys(faults)))
    for config in configs.values():
        secrets.learn_urls(
            f"{config.publish.repository_url} {config.publish.index_url} {config.environment.torch_index}"
        )
        for variables in (config.build.env, *(override.env for override in config.test.override)):
            secrets.learn_variables(env_as_text(variables))
    return configs


def choose_variant(variants: Variants, name: str | None) -> str:
    if name is not None and name not in variants:
        raise UsageError(
            f"unknown variant '{name}'{suggestion(name, variants)}", f"The variants are: {', '.join(variants)}."
        )
    return name or next(iter(variants))


def schema() -> dict[str, Any]:
    """The JSON Schema of wheel-check.toml, and so of the table in pyproject.toml."""
    definitions = msgspec.json.schema(Config)["$defs"]
    variants = {"type": "object", "additionalProperties": {"$ref": "#/$defs/Config"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "wheel-check",
        "type": "object",
        "properties": definitions["Config"]["properties"] | {"variants": variants},
        "additionalProperties": False,
        "$defs": definitions,
    }


def _find(project: Path, file: Path | None) -> tuple[Path, dict[str, Any]]:
    candidates = [path for name in ("wheel-check.toml", "pyproject.toml") if (path := project / name).exists()]
    found = {}
    for path in [file] if file else candidates:
        document = read_toml(path)
        tools = document.get("tool", {})
        for name in tools if isinstance(tools, dict) else ():
            if re.fullmatch(r"wheel[-_ ]?checks?", name, re.IGNORECASE):
                if name != "wheel-check" or not isinstance(tools[name], dict):
                    raise UsageError(f"{path}: write the table 'tool.{name}' as [tool.wheel-check]")
                found[path] = tools[name]
        if path not in found and path.name != "pyproject.toml":
            found[path] = document
        elif path.name == "wheel-check.toml" and document.keys() != {"tool"}:
            raise UsageError(f"{path}: some keys are inside [tool.wheel-check] and some are not")
    if len(found) > 1:
        raise UsageError("both wheel-check.toml and pyproject.toml configure wheel-check", "Keep one of them.")
    return next(iter(found.items()), (project, {}))


def _convert(table: dict[str, Any], context: str = "") -> Config:
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        message, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        if message.startswith("Invalid enum value"):
            message += f"; choose from {', '.join(filter(None, _choices(key)))}"
        raise ValueError(f"{context}{key + ': ' if key else ''}{message}") from None


def _choices(key: str) -> list[str]:
    kind: Any = Config
    for part in key.split("."):
        kind = next(field.type for field in msgspec.structs.fields(kind) if field.encode_name == part)
    return re.findall(r"'(\w*)'", str(kind))


def _merge(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in own.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge(base[key], value)
        elif key in ("allow", "override") and isinstance(value, list):
            merged[key] = [*base.get(key, ()), *value]
        else:
            merged[key] = value
    for named, other in (("repository", "repository-url"), ("repository-url", "repository")):
        if named in own and other not in own:  # a variant's destination replaces the common one
            merged.pop(other, None)
    return merged


def _unknown_keys(table: dict[str, Any], struct: type[Table], prefix: str) -> Iterator[str]:
    fields = {field.encode_name: field.type for field in msgspec.structs.fields(struct)} if table else {}
    for key, value in table.items():
        if key not in fields:
            known = [*fields, "variants"] if not prefix else fields
            yield f"unknown key '{prefix}{key}'{_home_of(key) or suggestion(key, known)}"
            continue
        for inner in (fields[key], *get_args(fields[key])):
            if isinstance(inner, type) and issubclass(inner, Table):
                for entry in value if isinstance(value, list) else [value]:
                    if isinstance(entry, dict):
                        yield from _unknown_keys(entry, inner, f"{prefix}{key}.")


def _home_of(key: str) -> str:
    homes = [
        f"[{field.encode_name}]"
        for field in msgspec.structs.fields(Config)
        if key in getattr(field.type, "__struct_encode_fields__", ())
    ]
    return f" (it belongs under {' or '.join(homes)})" if homes else ""


def _unknown_names(config: Config, variants: list[str]) -> Iterator[str]:
    for override in config.test.override:
        for name in set(override.variants) - set(variants):
            yield f"test.override: unknown variant '{name}'{suggestion(name, variants)}"
