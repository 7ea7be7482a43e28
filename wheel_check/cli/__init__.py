"""The command line. The nox and Invoke front ends call it too."""

import argparse
import sys
from collections.abc import Sequence

from wheel_check import __version__
from wheel_check.cli.commands import COMMANDS, OPTIONS


def main(arguments: Sequence[str] | None = None, **from_nox: object) -> int:
    """Run one command and return its exit status. `from_nox` has fields of `Options` that no flag sets."""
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
        parsed = _parser(words[0]).parse_intermixed_args(words[1:])
    except SystemExit as stop:
        return int(stop.code or 0) if words else 2

    from wheel_check.cli.dispatch import dispatch

    return dispatch(words[0], vars(parsed) | from_nox)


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


def _parser(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(f"wheel-check {name}", description=command.help, allow_abbrev=False)
    if command.arguments:
        kind, how_many = command.arguments
        parser.add_argument("rule" if kind == "rule" else "arguments", metavar=kind.upper(), nargs=how_many)
    for option in (OPTIONS[name] for name in command.options):
        flags = ["-C", "--project"] if option.name == "project" else [f"--{option.name}"]
        if option.value:
            parser.add_argument(
                *flags, action="append" if option.is_repeatable else "store", metavar=option.value, help=option.help
            )
        else:
            parser.add_argument(*flags, action="store_true", help=option.help)
    return parser
