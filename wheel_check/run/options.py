"""The options that were given on the command line."""

import datetime
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from wheel_check.config.schema import CHANNELS
from wheel_check.run import pytest_args
from wheel_check.util.errors import UsageError

if TYPE_CHECKING:
    from wheel_check.formats.early_read import EarlyRead

RUN_TIME_VARIABLE = "WHEEL_CHECK_RUN_TIME"
AGAIN = "again"  # the folder inside a run folder in which one of its stages is repeated
_FIRST_YEAR = 1970


class Shard(NamedTuple):
    """One part of the tests, counted from 1. A run of all tests has no shard, so `total` is never 1."""

    number: int
    total: int

    @classmethod
    def unless_whole(cls, number: int, total: int) -> Self | None:
        """Return the shard, or None for 1/1."""
        return cls(number, total) if total > 1 else None

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


class NoxSession(NamedTuple):
    """The one cell that a nox session runs, and the cells of all sessions that nox has selected with it.

    The command removes from `queued` the cells that its own options do not select.
    """

    cell: str
    queued: set[str]
    later: frozenset[str]  # the cells whose sessions have yet to run


@dataclass(frozen=True)
class Options:
    """The options of one command. docs/commands.md describes them."""

    project: Path
    arguments: tuple[Path, ...]
    config: Path | None
    variant: str | None
    channel: str | None
    cells: tuple[str, ...]  # patterns
    pythons: tuple[str, ...]
    out: Path | None
    shard: Shard | None
    pytest_args: tuple[str, ...]
    last_failed: bool
    verbose: bool
    shell_command: tuple[str, ...]
    no_gpu: bool
    keep_going: bool
    replay: Path | None
    repeat: Path | None  # the run folder that `out` starts as a copy of
    baseline: Path | None
    json: bool
    rule: str | None  # for `explain`
    partial: bool
    dry_run: bool
    started: str  # tells the results of this command from those of earlier ones
    run_time: str  # the value of {run_time}, which all jobs of a run share
    session: NoxSession | None
    forced_pythons: tuple[str, ...]
    early_read: "EarlyRead | None"  # of the first wheel that `audit` is given
    python: str | None = None  # the one for the cell that is running
    ends_in_upload: bool = False  # set by `release`

    @property
    def narrows_tests(self) -> bool:
        """Whether the tests that run may be other than the configured ones."""
        return bool(self.pytest_args) or self.last_failed

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        """Check the values that argparse gave, and make the paths absolute."""

        def path(name: str) -> Path | None:
            return Path(given[name]).expanduser().resolve() if given.get(name) else None

        project = path("project") or Path.cwd()
        if not project.is_dir():
            raise UsageError(f"the project {project} is not a folder")
        if given.get("channel") not in (None, *CHANNELS):
            raise UsageError(f"unknown channel '{given['channel']}'", "Choose nightly, rc or stable.")
        repeat = path("repeat")
        if repeat and any(map(given.get, ("out", "replay", "arguments"))):
            raise UsageError("--repeat cannot be combined with --out, --replay or a wheel")
        started = given.get("started") or start_time()
        words = [*split_words(given.get("pytest_args") or "", "--pytest-args"), *given.get("for_pytest", ())]
        for_pytest = pytest_args.interpret(words, given.get("repeat") or given.get("out"))
        return cls(
            project=project,
            arguments=tuple(Path(word).absolute() for word in given.get("arguments") or ()),
            config=path("config"),
            variant=given.get("variant"),
            channel=given.get("channel"),
            cells=tuple(given.get("cell") or ()),
            pythons=tuple(dict.fromkeys(filter(None, given.get("python") or ()))),
            out=repeat / AGAIN if repeat else path("out"),
            shard=None if given.get("shard") is None else _parse_shard(given["shard"]),
            pytest_args=for_pytest.words,
            last_failed=given.get("last_failed") or for_pytest.last_failed,
            verbose=given.get("verbose") or for_pytest.verbose,
            shell_command=tuple(given.get("shell_command", ())),
            no_gpu=given.get("no_gpu", False),
            keep_going=given.get("keep_going", False),
            replay=repeat or path("replay"),
            repeat=repeat,
            baseline=path("baseline"),
            json=given.get("json", False),
            rule=given.get("rule"),
            partial=given.get("partial", False),
            dry_run=given.get("dry_run", False),
            started=started,
            run_time=_parse_run_time(os.environ.get(RUN_TIME_VARIABLE) or started),
            session=given.get("session"),
            forced_pythons=tuple(given.get("force_python") or ()),
            early_read=given.get("early_read"),
        )


def start_time() -> str:
    """Return the current UTC time, to the microsecond, for `Options.started`."""
    return datetime.datetime.now(datetime.UTC).isoformat()


def split_words(text: str, origin: str) -> tuple[str, ...]:
    """Split text as a shell would. `origin` names the option or key for an error message."""
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise UsageError(f"cannot split {origin} into words: {error}") from None


def _parse_run_time(text: str) -> str:
    """Return a time as 20270102031700, in UTC. It is given in that form, or in ISO 8601."""
    try:
        moment = datetime.datetime.fromisoformat(re.sub(r"^(\d{8})(\d{6})$", r"\1T\2", text.strip()))
        # A date alone, or seconds since 1970, would parse too, but are not what was meant.
        if re.fullmatch(r"\d{14}|\d{4}-?\d\d-?\d\d[T ].+", text.strip()) and moment.year >= _FIRST_YEAR:
            in_utc = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
            return f"{in_utc:%Y%m%d%H%M%S}"
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{RUN_TIME_VARIABLE} is '{text}', which is not a time", "Set it to $(date -u +%Y%m%d%H%M%S).")


def _parse_shard(text: str) -> Shard | None:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not '{text}'")
    return Shard.unless_whole(int(found[1]), int(found[2]))
