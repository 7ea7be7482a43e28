"""The nox front end: `register()` in a noxfile adds the sessions."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import nox

from wheel_check.cli.commands import COMMANDS, UPLOADING, Command
from wheel_check.config import files, matrix, variants
from wheel_check.util.errors import FIRST_SIGNAL_STATUS, Error, UsageError

__all__ = ["register"]


def register(project: str | os.PathLike[str] = ".") -> None:
    """Add the sessions, one for each cell of a matrix. `project` is the folder to validate, relative to the noxfile."""
    _share_run_time()
    sessions = _Sessions(os.fspath(project))
    for command in COMMANDS.values():
        if command.session:
            sessions.add(command)


class _Sessions:
    """Registers the sessions, and keeps what they share during one call of nox."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._cells = {cell.name: cell for cell in _matrix_cells(Path(project))}
        self._parameters = [nox.param(c.python, name, id=name, tags=_tags(c)) for name, c in self._cells.items()]
        self._started = ""
        self._statuses: dict[str, int] = {}  # of each cell's first failure; its later sessions fail as a consequence
        self._queued: dict[str, set[str]] = {}  # session name -> the cells that are selected for it

    def add(self, command: Command) -> None:
        def session_function(session: nox.Session, cell: str = "", **_python: Any) -> None:
            self._run(command, session, cell)

        session_function.__doc__ = command.help
        vars(session_function)["__signature__"] = inspect.signature(session_function)  # nox asks for it for each cell
        function: Callable[..., None] = session_function
        if self._cells and command.name != "upload":  # an upload needs all cells together
            function = nox.parametrize(["python", "cell"], self._parameters)(function)
        nox.session(name=command.session, venv_backend="none", default=command.name == "run")(function)

    def _run(self, command: Command, session: nox.Session, cell: str) -> None:
        from wheel_check import cli
        from wheel_check.run.options import start_time

        nox_options = session._runner.global_config
        if command.name in UPLOADING and not _was_named_with_s(session, command.session):
            message = f"{session.name} uploads, so it runs only as `nox -s {command.session}`, without --parallel"
            print(f"error: {message}", file=sys.stderr)
            self._fail(session.name, UsageError.status)
        if nox_options.install_only:
            session.skip("--install-only, and there is nothing to install")
        words = [command.name, f"--project={self._project}", *_arguments(command, session)]
        self._started = self._started or start_time()
        if cell:
            status = self._run_cell(words, session, command.session)
        else:
            forced = [session.python] if nox_options.force_pythons else []
            status = cli.main(words, beside=_selected_commands(session), started=self._started, force_python=forced)
        if status:
            self._fail(cell, status)

    def _run_cell(self, words: list[str], session: nox.Session, name: str) -> int:
        from wheel_check import cli
        from wheel_check.run.options import NoxSession

        runner = session._runner
        later = [other for other in runner.manifest._queue if other.name == name]
        own, later_cells = self._name_of(runner), frozenset(map(self._name_of, later))
        queued = self._queued.setdefault(name, {own, *later_cells})
        if _is_parallel_worker(session):  # the other sessions run in other processes
            queued.update(self._name_of(other) for other in runner.manifest._all_sessions if other.name == name)
        if runner.global_config.force_pythons:  # or nox's summary would name a Python that did not run
            for other in (runner, *later):
                other.signatures = list(dict.fromkeys([f"{name}({self._name_of(other)})", *other.signatures]))
        this = NoxSession(own, queued, later_cells - {own})
        forced, beside = runner.global_config.force_pythons, _selected_commands(session)
        status = cli.main(words, beside=beside, started=self._started, force_python=forced, session=this)
        # Drop the sessions that the options do not select, and those that --force-python has made the same as this one.
        for other in later:
            if self._name_of(other) == own or self._name_of(other) not in queued:
                runner.manifest._queue.remove(other)
        if status < 0:
            session.skip("the options select other cells")
        return status

    def _name_of(self, runner: Any) -> str:
        """Return the name of a session's cell, which has another Python under --force-python."""
        from wheel_check.run.cells import python_name

        python = runner.func.python
        with suppress(Error):  # the command reports a Python that is not there
            python = python and python_name(python)
        return self._cells[runner.func.call_spec["cell"]].with_python(python).name

    def _fail(self, cell: str, status: int) -> NoReturn:
        """Fail the session, and let nox go on to the others, its summary and its report."""
        if status >= FIRST_SIGNAL_STATUS:
            raise SystemExit(status)
        if not self._statuses:
            # nox ends with `sys.exit(1)` after any failure, and has no other way to set the status.
            real_exit = sys.exit
            statuses = self._statuses.values()
            vars(sys)["exit"] = lambda code=None: real_exit(max(statuses) if _is_nox_failure(code) else code)
        self._statuses.setdefault(cell, status)
        raise nox.command.CommandFailed(f"exit status {status}")


def _share_run_time() -> None:
    """Under --parallel, hand one {run_time} to the processes that nox starts for the sessions."""
    if os.environ.get("NOX_PARALLEL") or any(word.startswith(("--parallel", "-j")) for word in sys.argv[1:]):
        from wheel_check.run.options import RUN_TIME_VARIABLE, start_time

        os.environ.setdefault(RUN_TIME_VARIABLE, start_time())


def _matrix_cells(project: Path) -> list[matrix.Cell]:
    """Return the cells, or [] if there is no matrix. A mistake in the configuration is reported when a session runs."""
    words = sys.argv[sys.argv.index("--") :] if "--" in sys.argv else []
    options = dict(re.findall(r"\0(--config|--project|-C)[=\0]([^\0]+)", "\0".join(words)))
    project = Path(options.get("--project") or options.get("-C") or project)
    try:
        _, settings = files.find_settings(project, Path(options["--config"]) if "--config" in options else None)
        tables = variants.variant_tables(settings)
        return matrix.list_cells(tables) if matrix.has_matrix(tables) else []
    except (UsageError, ValueError):
        return []


def _selected_commands(session: nox.Session) -> list[str]:
    """Return the commands whose sessions nox has selected. A worker of --parallel cannot know, so it gets all."""
    manifest = session._runner.manifest
    runners = manifest._all_sessions if _is_parallel_worker(session) else [*manifest._consumed, *manifest._queue]
    names = {runner.name for runner in runners}
    return [command.name for command in COMMANDS.values() if command.session in names]


def _arguments(command: Command, session: nox.Session) -> list[str]:
    """Return the session's arguments as a command line. Those for another selected session's pytest are left out."""
    from wheel_check.cli.passed_on import split_for_nox

    can_share = command.name not in UPLOADING and not _is_parallel_worker(session)
    names = [command.name, *(_selected_commands(session) if can_share else [])]
    if taker := next((name for name in names if COMMANDS[name].rest), None):
        own, rest = split_for_nox(taker, session.posargs)
        return [*own, "--", *rest] if command.rest else own
    return session.posargs


def _tags(cell: matrix.Cell) -> list[str]:
    return [cell.variant, *(axis + value for axis, value in cell.axes.items())]


def _is_nox_failure(code: object) -> bool:
    return code == 1 and sys._getframe(2).f_globals.get("__package__") == "nox"


def _is_parallel_worker(session: nox.Session) -> bool:
    return getattr(session._runner.global_config, "parallel_worker", False)


def _was_named_with_s(session: nox.Session, name: str) -> bool:
    """Return whether the user typed the session's name. Keywords, tags, NOXSESSION and `notify` select it too."""
    if _is_parallel_worker(session):
        return False  # nox wrote this command line, and it names one cell, which would then be uploaded alone
    typed = sys.argv[1 : sys.argv.index("--") if "--" in sys.argv else None]
    names = {name, *session._runner.signatures}.intersection(session._runner.global_config.sessions or ())
    return any(re.sub(r"^(-[se]=?|--sessions?=)", "", word) in names for word in typed)
