"""The messages between run/image.py and the worker in the container."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec

from wheel_check.config.schema import Config
from wheel_check.host.build_source import BuildSource
from wheel_check.run.findings import Finding
from wheel_check.run.options import Options
from wheel_check.run.record import Record
from wheel_check.util.errors import Error, FormatError, LimitError, RunnerError, UsageError

_ERRORS = {kind.__name__: kind for kind in (UsageError, RunnerError, Error, LimitError, FormatError)}  # narrow first


@dataclass(frozen=True)
class Request:
    """One stage to run. It is sent as a pickle: both ends are the same program, on the same Python."""

    stage: str
    options: Options
    config: Config
    folder: Path
    record: Record
    replay: Record | None
    source: BuildSource | None  # for the build


class Shown(msgspec.Struct, tag=True):
    """A call of a method of `Progress`."""

    method: Literal["doing", "say", "set_counts"]
    text: str


class Found(msgspec.Struct, tag=True):
    """A finding of the stage."""

    finding: Finding


class Expected(msgspec.Struct, tag=True):
    """The metadata that the wheel will probably have, and the build's torch."""

    metadata: bytes
    torch: str


class Ended(msgspec.Struct, tag=True):
    """The record after the stage, and the class and texts of the error that ended it, if one did."""

    record: Record
    kind: str = ""
    texts: list[str] = []

    @classmethod
    def by(cls, error: Error | FormatError, record: Record) -> Self:
        """Return the message for a stage that ended with this error."""
        kind = next(name for name, each in _ERRORS.items() if isinstance(error, each))
        return cls(record, kind, [str(error), error.hint] if isinstance(error, Error) else [str(error)])

    def raise_error(self) -> None:
        """Raise the error that ended the stage, if there was one."""
        if self.kind:
            raise _ERRORS[self.kind](*self.texts)


Reply = Shown | Found | Expected | Ended


def encode(reply: Reply) -> bytes:
    """Return a reply as one line of JSON. Unlike msgspec, `json` keeps file names that are not UTF-8."""
    return json.dumps(msgspec.to_builtins(reply)).encode() + b"\n"


def decode(line: bytes) -> Reply:
    """Return the reply in a line of the worker's output."""
    reply: Reply = msgspec.convert(json.loads(line), Reply)
    return reply
