"""The nox front end: `register()` in a noxfile adds the sessions."""

import os
import re
import sys

import nox

from wheel_check.cli.commands import COMMANDS, UPLOADING, Command

__all__ = ["register"]


def register(project: str | os.PathLike[str] = ".") -> None:
    """Add the sessions. `project` is the folder to validate, relative to the noxfile."""
    for command in COMMANDS.values():
        if command.session:
            _add(command, os.fspath(project))


def _add(command: Command, project: str) -> None:
    def session_function(session: nox.Session) -> None:
        from wheel_check.cli import main

        if command.name in UPLOADING and not _was_named_with_s(session):
            print(f"error: {session.name} uploads, so it runs only as `nox -s {session.name}`", file=sys.stderr)
            raise SystemExit(2)
        if session._runner.global_config.install_only:
            session.skip("--install-only, and there is nothing to install")
        # session.error would turn every status into 1.
        if status := main([command.name, f"--project={project}", *session.posargs]):
            raise SystemExit(status)

    session_function.__doc__ = command.help
    nox.session(name=command.session, python=False, default=command.name == "run")(session_function)


def _was_named_with_s(session: nox.Session) -> bool:
    """Return whether the user typed the session's name. Keywords, tags, NOXSESSION and `notify` select it too."""
    typed = sys.argv[1 : sys.argv.index("--") if "--" in sys.argv else None]
    selected = session._runner.global_config.sessions or ()
    spelling = re.compile(rf"(-[se]=?|--sessions?=)?{session.name}")
    return session.name in selected and any(map(spelling.fullmatch, typed))
