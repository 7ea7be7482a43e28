"""The `init` command."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

from wheel_check.config.project import Project
from wheel_check.host import host_packages
from wheel_check.host.pythons import find_python
from wheel_check.host.snapshot import enclosing_repository
from wheel_check.run.options import Options
from wheel_check.util import console, process
from wheel_check.util.secrets import redact

_NOXFILE = "from wheel_check.nox import register\n\nregister()\n"
_WORKFLOW = Path(__file__).with_name("workflow.yml")
_NIGHTLY = """\
# Every key is optional. `wheel-check run` builds, checks and rehearses; it never uploads.

[nightly]
# {run_time} keeps each night's version apart, and .dev keeps it from users who did not ask for it.
version = "{base}.dev{run_time}"

# `wheel-check release` needs a destination:
# [publish]
# repository = "testpypi"
"""


def init(options: Options) -> int:
    """Write a noxfile, a configuration and a workflow that suit the project. Overwrite nothing."""
    project = Project(options.project)
    project.require_buildable()
    top = enclosing_repository(project.path)
    _write(project.path / "noxfile.py", _NOXFILE, "add `from wheel_check.nox import register` and `register()` to it")
    if project.setting("tool", "wheel-check") is None:
        _write(project.path / "wheel-check.toml", _NIGHTLY + "".join(_torch_tables(project)))
    _write_workflow(project.path, top or project.path)
    console.write([("", "Next: nox -s test_wheel_nightly")], sys.stdout)
    return 0


def _write(path: Path, text: str, advice: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        line = ("wrote", f" {console.short_path(path)}")
    except FileExistsError:
        message = f"  {console.short_path(path)}, which exists"
        if advice and path.is_file() and b"wheel_check" not in path.read_bytes():
            message += f": {advice}"
        line = ("kept", message)
    console.write([line], sys.stdout)


def _torch_tables(project: Project) -> Iterator[str]:
    needs = [*(project.setting("build-system", "requires") or ()), *(project.setting("project", "dependencies") or ())]
    setup = project.path / "setup.py"
    uses_torch = any(re.match(r"torch\b(?![-_])", line) for line in needs)
    if not uses_torch and not (setup.exists() and re.search(rb"(import|from)\s+torch\b", setup.read_bytes())):
        return
    yield "\n[environment]\n"
    torch = host_packages.installed(find_python(None), "torch")
    yield '# Pin one torch for build and tests, or use a GPU image\'s own with host-packages = ["torch"].\n'
    yield f'# constraints = ["torch=={torch.version.partition("+")[0] if torch else "2.13.0"}"]\n'
    if not uses_torch:
        yield '\n[build]\nrequires = ["torch"]  # setup.py imports it\n'
    if _has_cuda_sources(project.path):
        yield '\n[variants.cpu]\ngpu = "none"\nnightly.name = "{name}-cpu"  # two files cannot have one name\n'
        yield 'rc.name = "{name}-cpu"\nstable.name = "{name}-cpu"\n'
        yield '\n[variants.cuda]\ngpu = "cuda"\naudit.gpu-archs = "8.0;9.0+PTX"\n'
        yield '# ci.runner = "gpu"  # the label of your GPU runners\n'
        yield 'build.env = { TORCH_CUDA_ARCH_LIST = "8.0;9.0+PTX", FORCE_CUDA = "1" }\n'


def _has_cuda_sources(project: Path) -> bool:
    for _, folders, files in os.walk(project):
        folders[:] = [name for name in folders if name[0] != "." and name not in ("build", "site-packages")]
        if any(name.endswith(".cu") for name in files):
            return True
    return False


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
        console.write([("", "       Set WHEEL_CHECK in it to a git URL of wheel-check.")], sys.stdout)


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
