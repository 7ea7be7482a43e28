"""The settings of one cell, and which of them each stage depends on."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from wheel_check.config.schema import CHANNELS, Channel, Config
from wheel_check.util.errors import UsageError

# The keys whose change makes a stage's result invalid.
_KEYS_OF_STAGE = {
    "build": r"environment\.(?!user-supplied).*|build\.(?!timeout).*|(nightly|rc|stable)\..*",
    "repair": r"repair\..*",
    "audit": r"audit\..*|gpu|repair\.exclude|environment\.user-supplied"
    r"|publish\.(rules|size-limit|repository.*|static-index|command)",
    "smoke": r"smoke\..*|gpu|min-gpus|environment\.user-supplied",
    "test": r"test\..*|check|gpu|min-gpus|environment\.user-supplied",
    "publish": r"publish\..*",
}
# The stages, or `matrix` for the command of that name, that read a table. Any stage may read the other tables.
_USERS_OF_TABLE = {
    "environment": ["build", "smoke", "test"],
    "build": ["build", "repair"],
    **{channel: ["build"] for channel in CHANNELS},
    "smoke": ["smoke"],
    "test": ["test"],
    "check": ["test"],
    "publish": ["publish"],
    "ci": ["matrix"],
}
# The first run folders have digests with these tables in them, even where they are empty. Never add to this list.
_TABLES_ALWAYS_HASHED = ("environment", "build", "repair", "audit", "smoke", "test", "nightly", "publish")


@dataclass(frozen=True)
class Settings:
    """A cell's settings with the placeholders filled in, and their digests for the record.

    The digests never depend on the value of an `{env:NAME}`, which may be a secret or differ from job to job.
    """

    config: Config
    constant: Config  # without the keys that have such placeholders
    templates: dict[str, Any]  # those keys, as they were written
    unset: dict[str, str]  # key -> an environment variable that it needs and is not set
    channel: str = "nightly"

    @property
    def naming(self) -> Channel:
        """The templates for the name and version in this channel."""
        return self.config.channel(self.channel)

    @property
    def digest(self) -> str:
        """A hash of all settings. Stored records are compared with it, so its value must never change.

        Keys that are not set are left out, and so are tables with none that is set. Adding a key or a table to the
        schema therefore changes no digest.
        """
        tables = msgspec.to_builtins(self.constant)
        kept = {key: value for key, value in tables.items() if value != {} or key in _TABLES_ALWAYS_HASHED}
        return _hash(kept | self.templates)

    def stage_digest(self, stage: str) -> str:
        """Return a hash of the settings that this stage's result depends on."""
        # Stored digests of the stable channel have [nightly] in them, though it has no effect there.
        channels = [self.channel, "nightly"] if self.channel == "stable" else [self.channel]
        values = _without_other_channels(_by_key(self.constant) | self.templates, channels)
        return _hash(_only_of(stage, values))[:16]

    @property
    def build_digest(self) -> str:
        """A hash of the settings that decide the wheel's bytes, with all placeholders filled in. It is never stored."""
        values = _without_other_channels(self.templates | _by_key(self.config), [self.channel])
        return _hash([_only_of("build", values), _only_of("repair", values), self.config.environment.user_supplied])

    def require_variables(self, stages: Iterable[str]) -> None:
        """Raise an error if the settings of these stages need an environment variable that is not set."""
        stages = list(stages)
        for key, variable in _without_other_channels(self.unset, [self.channel]).items():
            if set(_USERS_OF_TABLE.get(key.partition(".")[0], stages)).intersection(stages):
                raise UsageError(f"{key} uses {{env:{variable}}}, but that variable is not set")


def _by_key(config: Config) -> dict[str, Any]:
    """Return the values that are set, under keys such as `build.env`."""
    values: dict[str, Any] = {}
    for name, value in msgspec.to_builtins(config).items():
        if isinstance(value, dict):
            values |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            values[name] = value
    return values


def _without_other_channels(values: dict[str, Any], channels: list[str]) -> dict[str, Any]:
    others = set(CHANNELS).difference(channels)
    return {key: value for key, value in values.items() if key.partition(".")[0] not in others}


def _only_of(stage: str, values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if re.fullmatch(_KEYS_OF_STAGE[stage], key)}


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()
