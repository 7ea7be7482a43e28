"""The Invoke front end: `ns = collection()` in tasks.py gives the tasks."""

import os
import shlex
from pathlib import Path
from typing import Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from wheel_check.cli.commands import COMMANDS, OPTIONS, Command

__all__ = ["collection"]


def collection(project: str | os.PathLike[str] = ".") -> Collection:
    """Return the tasks. `project` is the folder to validate, relative to the one that holds the tasks."""
    return Collection(*(_CommandTask(command, Path(project)) for command in COMMANDS.values() if command.session))


class _CommandTask(Task[Any]):
    def __init__(self, command: Command, project: Path) -> None:
        def body(context: Context, **given: Any) -> None:
            from wheel_check.cli import main

            # Invoke finds its tasks in another folder without going there, and notes that folder only here.
            home = Path(context.config._project_prefix or ".")
            words = [command.name, f"--project={home / project}"]
            paths = given.pop(command.arguments[0], []) if command.arguments else []
            for name, value in given.items():
                if value not in (None, False):
                    flag = f"--{name.replace('_', '-')}"
                    words.append(flag if value is True else f"{flag}={value}")
            if context.config.run.dry:
                print(shlex.join(["wheel-check", *words, *paths]))
            elif status := main([*words, *paths]):
                raise Exit(code=status)

        body.__doc__ = command.help
        body.__name__ = command.session
        super().__init__(body, name=command.session, positional=[])
        self.command = command

    def __eq__(self, other: object) -> bool:
        return self is other  # Invoke compares the code of the bodies, which all these tasks share

    def __hash__(self) -> int:
        return id(self)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        arguments = [
            Argument(
                names=(option.name, "C") if option.name == "project" else (option.name,),
                kind=str if option.value else bool,
                help=option.help,
                attr_name=option.name.replace("-", "_") if "-" in option.name else None,
            )
            for option in map(OPTIONS.__getitem__, self.command.options)
        ]
        if self.command.arguments:
            arguments.append(Argument(names=(self.command.arguments[0],), kind=list, help="repeatable"))
        return arguments
