"""Finds and reads the configuration file. `nox -l` loads this module, so it imports nothing heavy."""

import re
import tomllib
from pathlib import Path
from typing import Any

from wheel_check.util.errors import UsageError

RawTable = dict[str, Any]  # a table as TOML gives it, not yet checked
_LARGEST = 4 << 20


def read_toml(path: Path) -> RawTable:
    """Return the content of a TOML file, or raise an error that says what is wrong with it."""
    try:
        if path.stat().st_size > _LARGEST:
            raise ValueError("it is larger than 4 MiB")
        return tomllib.loads(text := path.read_text("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"cannot read {path} as TOML: {error}", _odd_character(text, str(error))) from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"cannot read {path} as TOML: it is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"cannot read {path} as TOML: {error}") from None


def _odd_character(text: str, error: str) -> str:
    """Return a hint if the error is at a character that only looks like a space or a quote, as pasted text has them."""
    import unicodedata

    if place := re.search(r"line (\d+), column (\d+)", error):
        character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not character.isascii():
            return f"The character there is {unicodedata.name(character, 'unusual')}. Type it again as plain ASCII."
    return ""


def find_settings(project: Path, file: Path | None = None) -> tuple[Path, RawTable]:
    """Return the file that configures wheel-check and its settings. Without one, return the project and no settings."""
    usual = [project / "wheel-check.toml", project / "pyproject.toml"]
    found = {}
    for path in [file] if file else filter(Path.exists, usual):
        if (table := _settings_in(path)) is not None:
            found[path] = table
    if len(found) > 1:
        raise UsageError("both wheel-check.toml and pyproject.toml configure wheel-check", "Keep one of them.")
    return next(iter(found.items()), (project, {}))


def _settings_in(path: Path) -> RawTable | None:
    document = read_toml(path)
    tools = document["tool"] if isinstance(document.get("tool"), dict) else {}
    for name, table in tools.items():
        is_ours = re.fullmatch(r"wheel[-_ ]?checks?", name, re.IGNORECASE)
        if is_ours and (name != "wheel-check" or not isinstance(table, dict)):
            raise UsageError(f"{path}: write the table 'tool.{name}' as [tool.wheel-check]")
    if "wheel-check" not in tools:
        return None if path.name == "pyproject.toml" else document
    if path.name == "wheel-check.toml" and document.keys() != {"tool"}:
        raise UsageError(f"{path}: some keys are inside [tool.wheel-check] and some are not")
    return dict(tools["wheel-check"])
