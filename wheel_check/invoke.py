"""The Invoke front end: `ns = collection()` in tasks.py gives the tasks."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from wheel_check.cli.commands import COMMANDS, OPTIONS, Command, Option

__all__ = ["collection"]


def collection(project: str | os.PathLike[str] = ".") -> Collection:
    """Return the tasks. `project` is the folder to validate, relative to the one that holds the tasks.

    If the result is the module's `ns`, it also has the tasks that the module defines itself.
    """
    tasks = [_CommandTask(command, Path(project)) for command in COMMANDS.values() if command.session]
    return _Namespace(tasks, sys._getframe(1).f_globals)


class _Namespace(Collection):
    """Our tasks plus the user's. Once a module has `ns`, Invoke no longer looks for the module's own tasks."""

    def __init__(self, tasks: list["_CommandTask"], module_globals: Mapping[str, Any]) -> None:
        super().__init__(*tasks)
        # A function, because Invoke deep-copies collections, and modules cannot be copied.
        self._module_values: Callable[[], list[object]] = lambda: list(module_globals.values())

    @property
    def tasks(self) -> Any:
        """The tasks by name. The user's may be defined below `ns`, so they are added only when Invoke loads `ns`."""
        if sys._getframe(1).f_code.co_name == "from_module":
            self._add_users_tasks()
        return self._tasks

    @tasks.setter
    def tasks(self, tasks: Any) -> None:
        self._tasks = tasks

    def _add_users_tasks(self) -> None:
        known = {id(task) for task in _all_tasks(self)}
        for value in self._module_values():
            if isinstance(value, Task) and id(value) not in known:
                known.add(id(value))
                self.add_task(value)


def _all_tasks(namespace: Collection) -> Iterator[Task[Any]]:
    yield from namespace.tasks.values()
    for inner in namespace.collections.values():
        yield from _all_tasks(inner)


class _CommandTask(Task[Any]):
    def __init__(self, command: Command, project: Path) -> None:
        def body(context: Context, **given: Any) -> None:
            from wheel_check.cli import main

            # Invoke finds its tasks in another folder without going there, and notes that folder only here.
            home = Path(context.config._project_prefix or ".")
            paths = given.pop(command.arguments[0], []) if command.arguments else []
            words = [command.name, f"--project={home / project}", *_flags(given), *paths]
            if command.rest and "--" in sys.argv:  # Invoke's own copy of these words has lost their quoting
                words += sys.argv[sys.argv.index("--") :]
            if context.config.run.dry:
                print(shlex.join(["wheel-check", *words]))
            elif status := main(words):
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
        arguments = [_argument(OPTIONS[name]) for name in self.command.options]
        if self.command.arguments:
            arguments.append(Argument(names=(self.command.arguments[0],), kind=list, help="repeatable"))
        return arguments


def _argument(option: Option) -> Argument:
    kind: type = str if option.value else bool
    return Argument(
        names=(option.name, option.letter) if option.letter else (option.name,),
        kind=list if option.is_repeatable else kind,
        help=option.help,
        attr_name=option.name.replace("-", "_") if "-" in option.name else None,
    )


def _flags(given: Mapping[str, Any]) -> Iterator[str]:
    """Yield the command-line flags for the values that Invoke parsed."""
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            yield flag
        elif isinstance(value, list):
            yield from (f"{flag}={item}" for item in value)
        elif value not in (None, False):
            yield f"{flag}={value}"
