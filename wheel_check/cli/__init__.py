"""The command line. The nox and Invoke front ends call it too."""

import argparse
import sys
from collections.abc import Collection, Sequence
from typing import Any

from wheel_check import __version__
from wheel_check.cli.commands import COMMANDS, NO_FULL_PASS, OPTIONS, UPLOADING, Option

_FOREIGN = "foreign:"  # starts the parser's name for an option of another command


def main(arguments: Sequence[str] | None = None, *, beside: Collection[str] = (), **from_nox: object) -> int:
    """Run one command and return its exit status.

    nox gives the same arguments to all its sessions. So the options of the commands `beside` this one are passed over.
    `from_nox` has further values for `Options.parse`.
    """
    if sys.platform != "linux":
        print(f"wheel-check runs on Linux only, and this is {sys.platform}.", file=sys.stderr)
        return 3
    words = list(sys.argv[1:] if arguments is None else arguments)
    while "--pytest-args" in words[:-1]:  # its value starts with a dash, which argparse takes for an option
        at = words.index("--pytest-args")
        words[at : at + 2] = ["=".join(words[at : at + 2])]
    try:
        if not words or words[0] not in COMMANDS:
            _overview().parse_args(words or ["--help"])
        given = _parse(words[0], words[1:], beside)
    except SystemExit as stop:
        return int(stop.code or 0) if words else 2

    from wheel_check.cli.dispatch import dispatch

    return dispatch(words[0], given | from_nox)


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "wheel-check",
        description="Build, repair, audit, smoke-test, test and publish a wheel in one pipeline.",
        epilog="Exit status: 0 passed, 1 the wheel or its tests are at fault, 2 usage, 3 the runner is at fault.",
    )
    parser.add_argument("--version", action="version", version=f"wheel-check {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in COMMANDS.values():
        commands.add_parser(command.name, help=command.help)
    return parser


def _parse(name: str, words: list[str], beside: Collection[str]) -> dict[str, Any]:
    """Return the values of the command's own options, or exit with a message."""
    parser = _parser(name)
    end = words.index("--") if COMMANDS[name].rest and "--" in words else len(words)
    own, rest = words[:end], words[end + 1 :]
    values, unknown = parser.parse_known_intermixed_args(own)
    if unknown:
        rest_is = f" (after --: {COMMANDS[name].rest.partition(';')[0]})" if COMMANDS[name].rest else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{rest_is}")
    given = vars(values) | {"shell_command" if name == "shell" else "for_pytest": rest}
    passed_over = {option for other in beside for option in COMMANDS[other].options}
    if name in UPLOADING:  # an option that asks for less than a whole release must stop the upload
        passed_over.intersection_update(COMMANDS["release"].options)
    for option in OPTIONS:
        if given.pop(_FOREIGN + option, None) is not None and option not in passed_over:
            if name in UPLOADING and option in NO_FULL_PASS:
                parser.error(f"refusing to upload: --{option} gives no full pass")
            owners = ", ".join(command.name for command in COMMANDS.values() if option in command.options)
            parser.error(f"--{option} is not an option of {name}, only of: {owners}")
    return given


def _parser(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(f"wheel-check {name}", description=command.help, allow_abbrev=False)
    if command.rest:
        parser.epilog = f"After --: {command.rest}."
    if command.arguments:
        kind, how_many = command.arguments
        parser.add_argument("rule" if kind == "rule" else "arguments", metavar=kind.upper(), nargs=how_many)
    for option in OPTIONS.values():
        if option.name in command.options:
            _add_option(parser, option, help=option.help)
        else:
            _add_option(parser, option, help=argparse.SUPPRESS, dest=_FOREIGN + option.name, default=None)
    return parser


def _add_option(parser: argparse.ArgumentParser, option: Option, **settings: Any) -> None:
    flags = [f"-{option.letter}", f"--{option.name}"] if option.letter else [f"--{option.name}"]
    if option.value:
        action = "append" if option.is_repeatable else "store"
        parser.add_argument(*flags, action=action, metavar=option.value, **settings)
    else:
        parser.add_argument(*flags, action="store_true", **settings)
