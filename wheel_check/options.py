"""What was asked for on the command line, checked."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from wheel_check.errors import UsageError


@dataclass(frozen=True)
class Options:
    project: Path
    arguments: tuple[Path, ...]
    config: Path | None
    variant: str | None
    channel: str | None
    python: str | None
    out: Path | None
    shard: tuple[int, int] | None
    pytest_args: tuple[str, ...]
    no_gpu: bool
    keep_going: bool
    replay: Path | None
    json: bool

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        def path(name: str) -> Path | None:
            return Path(given[name]).expanduser().resolve() if given.get(name) else None

        project = path("project") or Path.cwd()
        if not project.is_dir():
            raise UsageError(f"the project {project} is no folder")
        if given.get("channel") not in (None, "nightly", "stable"):
            raise UsageError(f"unknown channel '{given['channel']}'", "Choose nightly or stable.")
        return cls(
            project=project,
            arguments=tuple(Path(word).absolute() for word in given.get("arguments") or ()),
            config=path("config"),
            variant=given.get("variant"),
            channel=given.get("channel"),
            python=given.get("python"),
            out=path("out"),
            shard=None if given.get("shard") is None else _shard(given["shard"]),
            pytest_args=split_words(given.get("pytest_args") or "", "--pytest-args"),
            no_gpu=given.get("no_gpu", False),
            keep_going=given.get("keep_going", False),
            replay=path("replay"),
            json=given.get("json", False),
        )


def split_words(text: str, origin: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise UsageError(f"cannot split {origin} into words: {error}") from None


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not '{text}'")
    return int(found[1]), int(found[2])
