"""Opens the test environment of a recorded run, for a shell or one command with the terminal attached."""

import os
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

from wheel_check.config.schema import env_as_text
from wheel_check.host import snapshot
from wheel_check.host.git import git
from wheel_check.host.runner import Runner
from wheel_check.host.venv import GUEST_PACKAGE
from wheel_check.run.context import Run
from wheel_check.run.record import CHECK_PREFIX, Record, Suite
from wheel_check.stages.common.install import installed
from wheel_check.stages.common.requirements import test_requirements
from wheel_check.stages.common.source_changes import describe_change
from wheel_check.stages.test.commands import check_command
from wheel_check.stages.test.results import Results
from wheel_check.stages.test.session import Session
from wheel_check.stages.test.stage import hash_seed, is_expired
from wheel_check.stages.test.state import State
from wheel_check.util.attached import run_attached
from wheel_check.util.errors import UsageError
from wheel_check.util.progress import if_slow
from wheel_check.util.shell import shell_command
from wheel_check.util.text import covers, join_truncated, suggestion

# A start-up file may put another Python in front of the environment's.
_WITHOUT_START_UP_FILES = {"bash": ["--norc"], "zsh": ["--no-rcs"], "fish": ["--no-config"]}

# With links, an edit to a package that the user installs with uv would change uv's cache.
_SHELL_VARIABLES = {"PS1": "(wheel-check) $ ", "UV_LINK_MODE": "copy"}


def open_shell(run: Run, runner: Runner) -> int:
    """Run the shell or the command, and return its exit status. `run` has a temporary folder with the one wheel."""
    wheel, settings, progress = run.wheel(run.record.wheels[0]), run.config.test, run.progress
    run.record.hash_seed = hash_seed(run)
    state = State(settings, None, Results([]), Suite(), progress, None)
    with ExitStack() as stack:
        with progress.step("shell", "started"):
            requirements = test_requirements(settings, run.project, wheel.metadata)
            environment = stack.enter_context(installed(run, runner, "test", wheel, requirements, keeps_nothing=True))
            session = Session(run, wheel, environment, state, _copy_project(run))
            with progress.streaming(run.folder.path / "logs", "test-before.log"):
                session.run_before()
            for finding in state.findings:
                progress.say("\n".join(filter(None, [f"{finding.where}: {finding.message}", finding.detail])))
        progress.close()
        command, folder = list(run.options.shell_command), session.tree.start
        variables = session.variables | _SHELL_VARIABLES
        if command and command[0].startswith(CHECK_PREFIX):
            command, folder = shell_command(_command_of_check(run, command[0], wheel.path)), session.tree.project
        else:
            variables |= _pytest_variables(run, session)
        if not command:
            progress.say(f"This is a copy of the project, with {wheel.path.name} installed. Nothing in it is kept.")
            program = shutil.which(os.environ.get("SHELL") or "bash") or "sh"
            command = [program, *_WITHOUT_START_UP_FILES.get(Path(program).name, [])]
        return run_attached(command, variables | {"PWD": str(folder)}, folder)


def _copy_project(run: Run) -> Path:
    """Return a copy of the project: at the tested commit, with the checkout's edits if it is at that commit."""
    top = run.scratch / "source"
    with if_slow(run.progress, "copying the source tree"):
        copy = snapshot.take(run.project.path, top, include=run.config.build.include, avoid=[run.scratch])
    if not run.replay or not (built := run.replay.source).commit:
        return copy.project
    change = describe_change(built, copy.source, run.project.path, run.options.config, run.config)
    if change != "another commit":
        if change:
            run.progress.say(f"note: unlike the run, this has {change}")
    elif _can_check_out(run.replay, top):
        git(top, "update-index", "-q", "--refresh", may_fail=True)  # so that only the files that differ are written
        git(top, "-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "--force", "--detach", built.commit, "--")
        lacking = f", without its uncommitted changes in {join_truncated(built.dirty)}" if built.dirty else ""
        run.progress.say(
            f"note: the files are those of the run's commit {built.commit[:7]}{lacking}, not the checkout's"
        )
    else:
        run.progress.say(f"warning: the files are the checkout's, but the wheel is of commit {built.commit[:7]}")
    return copy.project


def _can_check_out(record: Record, top: Path) -> bool:
    """Return whether the tests ran at the commit that was built, and the repository has that commit."""
    commit = record.source.commit
    if any("another commit" in gap for gap in record.stage("test").gaps) or not commit.isalnum():
        return False
    return (top / ".git").exists() and bool(git(top, "cat-file", "-t", commit, may_fail=True))


def _pytest_variables(run: Run, session: Session) -> dict[str, str]:
    """Return the variables that give pytest the configured arguments, and those of the named tests' overrides."""
    variables: dict[str, str] = {}
    directory = run.config.test.directory
    names = [
        name for word in run.options.shell_command for name in (word, os.path.normpath(f"{directory or '.'}/{word}"))
    ]
    for override in run.config.test.override:
        is_active = not is_expired(override) and run.record.variant in (override.variants or [run.record.variant])
        if is_active and any(covers(override.match, name) for name in names if "::" in name or name.endswith(".py")):
            variables |= env_as_text(override.env)
    arguments = shlex.join(["-p", f"{GUEST_PACKAGE}.shell_plugin", *session.configured_arguments])
    return variables | {"PYTEST_ADDOPTS": f"{session.variables.get('PYTEST_ADDOPTS', '')} {arguments}".strip()}


def _command_of_check(run: Run, name: str, wheel: Path) -> str:
    checks = {CHECK_PREFIX + check.name: check for check in run.config.check}
    if name not in checks:
        raise UsageError(f"there is no {name}{suggestion(name, checks)}")
    return check_command(checks[name], wheel)
