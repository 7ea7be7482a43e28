"""Gives each failure its log, and a command to paste that repeats it."""

import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from wheel_check.run.findings import Finding
from wheel_check.run.options import AGAIN, Options
from wheel_check.run.record import STAGES, Record, safe_text
from wheel_check.util.console import short_path
from wheel_check.util.text import command_line

_PROGRAM = "wheel-check"
_OTHER_COMMANDS = ("verify", "reproduce")  # these choose their own run folders
_INSTALL_ERRORS = ("cannot resolve", "cannot install", "cannot make an environment")


def in_shell(command: Sequence[str], wheel: str = "") -> str:
    """Return a finding's `repeat` for a command of the test environment. `wheel` chooses one of several."""
    words = [_PROGRAM, "shell", *([wheel] if wheel else []), *(["--", *command] if command else [])]
    return command_line(map(safe_text, words))


def add_commands(record: Record, folder: Path, options: Options, command: Sequence[str] = ()) -> None:
    """Complete `repeat`, `folder` and `log` of each failure, for the place where the run folder is now.

    `command` is for new failures that no stage's own command would repeat: a name such as "verify", and its arguments.
    """
    if record.cells:  # a merged report, whose commands name the cells' own folders
        return
    name = _as_argument(folder)
    shown_name, project_options = safe_text(name), _project_options(options)

    @cache  # thousands of findings can share one command
    def repeat_of(stage: str, repeat: str, is_complete: bool) -> str:
        words = _words_of(repeat) or [_PROGRAM, *(command or _stage_command(stage, record, options))]
        end = words.index("--") if "--" in words else len(words)
        own = words[2:end] if is_complete else [*project_options, *words[2:end]]
        words[2:end] = [*_folder_options(words[1], name), *_without_folders(own)]
        return command_line(map(safe_text, words))

    has_file = cache(lambda path: (folder / path).is_file())
    for finding in record.findings:
        if finding.stage in STAGES and (finding.repeat or finding.severity == "error"):
            finding.repeat, finding.folder = repeat_of(finding.stage, finding.repeat, bool(finding.folder)), shown_name
            finding.log = next(filter(has_file, _logs_of(finding)), "")


def _words_of(repeat: str) -> list[str]:
    """Return the words of a finding's command, or [] if it has none that is ours."""
    try:
        words = shlex.split(repeat)
    except ValueError:
        return []
    if len(words) < 2 or words[0] != _PROGRAM:
        return []
    is_dry_release = words[1] == "release" and "--dry-run" in words
    return words if is_dry_release or words[1] in ("shell", *_OTHER_COMMANDS, *STAGES) else []


def _stage_command(stage: str, record: Record, options: Options) -> list[str]:
    if stage == "build" and options.ends_in_upload and record.source.obstacle_to_upload:
        return ["release", "--dry-run"]  # `build` would accept this source
    words = [stage]
    if stage == "build":
        words.append("-v")
    if stage in ("smoke", "test") and "--no-gpu" in record.stage(stage).gaps:
        words.append("--no-gpu")
    if stage == "test" and record.shard:
        words.append(f"--shard={record.shard}")
    if stage == "test" and options.pytest_args:
        words += ["--", *options.pytest_args]
    return words


def _project_options(options: Options) -> list[str]:
    words = [] if options.project == Path.cwd() else ["-C", _as_argument(options.project)]
    if options.config:
        words += ["--config", _as_argument(options.config)]
    return words + [f"--force-python={python}" for python in options.forced_pythons]


def _folder_options(command: str, folder: str) -> list[str]:
    """Return the options that make a command use this run folder's files and versions, and keep its results."""
    if command in _OTHER_COMMANDS:
        return []
    if command in ("build", "release"):
        return ["--replay", folder, "--out", f"{folder}/{AGAIN}"]
    return ["--out" if command == "shell" else "--repeat", folder]


def _without_folders(words: list[str]) -> list[str]:
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if not {before, word} & {"--out", "--replay", "--repeat"}]


def _as_argument(path: Path) -> str:
    text = short_path(path)
    return f"./{text}" if text.startswith(("-", "=")) else text


def _logs_of(finding: Finding) -> list[str]:
    """Return the logs that could explain a finding: its own, and then its stage's."""
    names = (
        ["install"] if finding.message.startswith(_INSTALL_ERRORS) else [finding.stage, f"{finding.stage}-1", "verify"]
    )
    return [finding.log, *(f"logs/{name}.log" for name in names)]
