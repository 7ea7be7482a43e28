"""The `init` command."""

import itertools
import json
import re
import shlex
import shutil
import sys
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from wheel_check.cli.first_config.proposal import propose
from wheel_check.config.declarations import read_declarations
from wheel_check.config.files import find_settings
from wheel_check.config.loading import Configuration
from wheel_check.config.project import Project
from wheel_check.host.pythons import find_executable
from wheel_check.host.snapshot import enclosing_repository
from wheel_check.run.options import Options
from wheel_check.util import console, process
from wheel_check.util.secrets import redact

_NOXFILE = "from wheel_check.nox import register\n\nregister()\n"
_TASKS = "from wheel_check.invoke import collection\n\n{}\n"
_WORKFLOW = Path(__file__).with_name("workflow.yml")


def init(options: Options) -> int:
    """Write a noxfile, a configuration and a workflow that suit the project. Overwrite nothing."""
    project = Project(options.project)
    project.require_buildable()
    top = enclosing_repository(project.path) or project.path
    configured_in, _ = find_settings(project.path)
    draft = propose(project, top) if configured_in == project.path else None
    has_sessions = _write_noxfile(project.path / "noxfile.py")
    _show_lines_for_tasks(project.path)
    if draft:
        _write(project.path / "wheel-check.toml", draft.as_toml())
        _explain(*draft.notes)
        if draft.not_carried:
            _explain("Not carried over from cibuildwheel:", *(f"- {' '.join(x.split())}" for x in draft.not_carried))
    else:
        console.write([("kept", f"  the settings in {console.short_path(configured_in)}")], sys.stdout)
    _write_workflow(project.path, top)
    _show_next_step(project, has_sessions)
    return 0


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        line = ("wrote", f" {console.short_path(path)}")
    except FileExistsError:
        line = ("kept", f"  {console.short_path(path)}, which exists")
    console.write([line], sys.stdout)


def _explain(*lines: str) -> None:
    console.write([("", f"      {line}") for line in lines], sys.stdout)


def _show_code(introduction: str, code: str) -> None:
    """Print lines for the user to paste. They are not indented, because Python would refuse that."""
    _explain(introduction)
    console.write([("", f"\n{code}")], sys.stdout)


def _code_of(path: Path) -> str:
    """Return a Python file's text without its comments, or "" if there is no such file."""
    return re.sub(r"#.*", "", path.read_text("utf-8-sig", "replace")) if path.is_file() else ""


def _write_noxfile(path: Path) -> bool:
    """Write a noxfile, or show what to add to the one that is there. Return whether nox has our sessions now."""
    _write(path, _NOXFILE)
    if re.search(r"\bwheel_check\b.*\bnox\b[\s\S]*\bregister\(", _code_of(path)):
        return True
    _show_code("The workflow calls nox sessions. To get them, add these lines to it:", _NOXFILE)
    return False


def _show_lines_for_tasks(project: Path) -> None:
    for path in (project / "tasks.py", project / "tasks/__init__.py"):
        code = _code_of(path)
        if re.search(r"\binvoke\b", code) and not re.search(r"\bwheel_check\b", code):
            own = re.search(r"(?m)^(ns|namespace)\b[^=\n]*=", code)
            line = f'{own[1]}.add_collection(collection(), name="wheel-check")' if own else "ns = collection()"
            console.write([("kept", f"  {console.short_path(path)}, which exists")], sys.stdout)
            _show_code("To get Invoke tasks too, add these lines at its end:", _TASKS.format(line))


def _first_run(project: Project) -> tuple[list[str], list[str]]:
    """Return the options that select one cell, with a Python that is here if any is, and what that run needs."""
    configuration, declared = Configuration(project.path), read_declarations(project)
    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    allowed = [own] if declared.allows(own) else declared.pythons or [own]
    runs = [(cell, python) for cell in configuration.cells for python in ([cell.python] if cell.python else allowed)]
    runs.sort(key=lambda run: run[1] != own)
    possible = next((run for run in runs if run[1] == own or find_executable(run[1])), None)
    cell, python = possible or runs[0]
    needs = [] if possible else [f"Python {python}"]
    if image := configuration.settings(cell).config.build.image:
        needs.append(f"podman or Docker, to build in {image}")
    flags = ["--cell", cell.name] if configuration.has_matrix and len(configuration.cells) > 1 else []
    return flags + ([] if python in (own, cell.python) else ["--python", python]), needs


def _show_next_step(project: Project, has_sessions: bool) -> None:
    """Print a command that works as things are, from the working folder."""
    flags, needs = _first_run(project)
    folder = console.short_path(project.path)
    if has_sessions:
        noxfile = [] if folder == "." else ["-f", f"{folder}/noxfile.py"]
        words = [*_program("nox"), *noxfile, "-s", "test_wheel_nightly", *(["--", *flags] if flags else [])]
    else:
        words = [*_program("wheel-check"), "run", *([] if folder == "." else ["-C", folder]), *flags]
    lines = [f"The first run needs {' and '.join(needs)}."] if needs else []
    console.write([("", line) for line in (*lines, f"Next: {shlex.join(words)}")], sys.stdout)


def _program(name: str) -> list[str]:
    """Return the words that start a program of our own environment. Another nox on PATH would not find wheel-check."""
    found = shutil.which(name)
    if found and Path(found).resolve() == Path(sysconfig.get_path("scripts"), name).resolve():
        return [name]
    return [sys.executable, "-m", name.replace("-", "_")]


def _write_workflow(project: Path, top: Path) -> None:
    source = _own_git_url()
    folder = _literal(str(project.relative_to(top)))
    text = _WORKFLOW.read_text(encoding="utf-8").replace('WHEEL_CHECK: ""', f"WHEEL_CHECK: {_literal(source)}")
    for key in ("PROJECT", "working-directory"):
        text = text.replace(f'{key}: "."', f"{key}: {folder}")
    if process.query(["git", "-C", top, "ls-files", ":(attr:filter=lfs)"]):
        text = text.replace("lfs: false", "lfs: true")
    path = _workflow_path(top / ".github/workflows")
    is_new = not path.exists()
    _write(path, text)
    if is_new and not source:
        _explain("Set WHEEL_CHECK in it to a git URL of wheel-check.")


def _workflow_path(folder: Path) -> Path:
    """Return the first name that is free, or whose file already runs wheel-check."""
    names = itertools.chain(["wheels.yml", "wheel-check.yml"], (f"wheel-check-{n}.yml" for n in itertools.count(2)))
    paths = (folder / name for name in names)
    return next(path for path in paths if not path.exists() or (path.is_file() and b"wheel-check" in path.read_bytes()))


def _literal(text: str) -> str:
    """Return the text as a YAML string in which GitHub finds no expression."""
    return json.dumps(text.replace("${{", "${{ '${{' }}"))


def _own_git_url() -> str:
    """Return the git URL that wheel-check was installed from, if a CI runner could use it too."""
    own = next(iter(distributions(name="wheel-check")), None)
    origin = json.loads((own and own.read_text("direct_url.json")) or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    return f"git+{url}@{commit}" if commit and url.startswith("https://") and redact(url) == url else ""
