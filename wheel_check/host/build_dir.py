"""The folder where a build happens. Its path is the same on every machine and in every run.

Compilers write the paths of sources and headers into binaries, and nvcc hashes them into symbol names,
which no flag maps away. A fixed path therefore makes builds both reproducible and cacheable.
"""

import hashlib
import itertools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wheel_check.config.declarations import read_declarations
from wheel_check.config.project import Project
from wheel_check.util.files import TEMPORARY_LOCK, remove_abandoned, temporary_folder
from wheel_check.util.locks import holder_of, is_foreign

_TIME_TO_LOCK = 2.0  # seconds that another user gets between making the folder and locking it


def project_label(project: Project) -> str:
    """Return a name that all checkouts of a project have in common, and unrelated projects do not."""
    if name := project.name or read_declarations(project).name:
        return name
    files = [project.path / name for name in ("setup.py", "setup.cfg", "pyproject.toml")]
    # Projects that are made from one template may differ only in the names of their packages.
    inits = (file for folder in ("", "src/", "python/") for file in project.path.glob(f"{folder}*/__init__.py"))
    packages = sorted(bytes(file.relative_to(project.path)) for file in inits if not file.match("test*/*"))
    digest = hashlib.sha256(b"\0".join([*(file.read_bytes() for file in files if file.is_file()), *packages]))
    return f"project-{digest.hexdigest()[:12]}"


@contextmanager
def lock_build_dir(root: Path, name: str, on_wait: Callable[[str], object]) -> Iterator[Path]:
    """Return an empty build folder, and remove it after the block. Wait while another build has this name.

    `on_wait` gets a text that says what is waited for. A folder that another user's killed run has left can be neither
    removed nor trusted, so the build then gets another one: see `is_substitute`.
    """
    remove_abandoned(root)
    usual = "wheel-check-" + re.sub(r"[^\w.]+", "-", name)
    candidates = (root / (f"{usual}+{number}" if number > 1 else usual) for number in itertools.count(1))
    outer, announced, last_in_use = next(candidates), "", time.monotonic()
    while True:
        with temporary_folder(outer, f"another build of {name}") as folder:
            if folder:
                yield folder
                return
        holder = holder_of(outer / TEMPORARY_LOCK)
        if holder and holder != announced:
            on_wait(f"waiting for {holder}, which uses {outer}")
            announced = holder
        if holder or not is_foreign(outer):
            last_in_use = time.monotonic()
        elif time.monotonic() - last_in_use > _TIME_TO_LOCK:
            outer, last_in_use = next(candidates), time.monotonic()
        time.sleep(0.1)


def is_substitute(build_dir: Path) -> bool:
    """Return whether this build folder stands in for the usual one, so that the binaries may get other bytes."""
    return "+" in build_dir.parent.name
