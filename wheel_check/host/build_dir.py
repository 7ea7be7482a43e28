"""The folder where a build happens. Its path is the same on every machine and in every run.

Compilers write the paths of sources and headers into binaries, and nvcc hashes them into symbol names,
which no flag maps away. A fixed path therefore makes builds both reproducible and cacheable.
"""

import ast
import hashlib
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wheel_check.config.project import Project
from wheel_check.util.errors import RunnerError
from wheel_check.util.files import remove, try_lock


def project_label(project: Project) -> str:
    """Return a name that all checkouts of a project have in common, and unrelated projects do not."""
    if name := project.name or _name_in_setup_py(project.path / "setup.py"):
        return name
    files = [project.path / name for name in ("setup.py", "setup.cfg", "pyproject.toml")]
    digest = hashlib.sha256(b"\0".join(file.read_bytes() for file in files if file.is_file()))
    return f"project-{digest.hexdigest()[:12]}"


def _name_in_setup_py(file: Path) -> str:
    """Return the name that is passed to setup() as plain text or as a constant, or "" if it is computed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ""
    constants = {ast.unparse(node.targets[0]): node.value for node in module.body if isinstance(node, ast.Assign)}
    for call in ast.walk(module):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("setup"):
            for keyword in call.keywords:
                value = constants.get(ast.unparse(keyword.value), keyword.value)
                if keyword.arg == "name" and isinstance(value, ast.Constant):
                    return str(value.value)
    return ""


@contextmanager
def lock_build_dir(root: Path, name: str, on_wait: Callable[[], object]) -> Iterator[Path]:
    """Return an empty build folder, and remove it after the block. Wait while another build has this name."""
    outer = root / ("wheel-check-" + re.sub(r"[^\w.]+", "-", name))
    descriptor = _lock(outer, on_wait)
    try:
        # Other users must be able to open the outer folder, to wait for it, but not to look inside.
        inner = outer / "w"
        remove(inner, inside=outer)
        inner.mkdir(0o700)
        yield inner
    finally:
        try:
            remove(outer, inside=outer)
        finally:
            os.close(descriptor)


def _lock(folder: Path, on_wait: Callable[[], object]) -> int:
    """Create and lock the folder, and return the descriptor that holds the lock."""
    has_waited = False
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        if try_lock(descriptor) and (state := os.fstat(descriptor)).st_nlink:
            if state.st_uid == os.geteuid():
                os.fchmod(descriptor, 0o755)
                return descriptor
            if time.time() - state.st_ctime > 2:  # else its owner is just about to lock it
                os.close(descriptor)
                raise RunnerError(f"{folder} was left by another user", "Remove it, or set `build.root`.")
        os.close(descriptor)
        if not has_waited:
            on_wait()
            has_waited = True
        time.sleep(0.1)
