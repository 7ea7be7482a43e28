"""Takes over the wheel that an earlier cell of the same command built, if this cell's Python can use it too."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from wheel_check.formats.python_tags import installs_on
from wheel_check.host.image_pythons import abi_of, portable_request
from wheel_check.host.pythons import find_python
from wheel_check.host.requirements import name_of
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.run.folder import Folder
from wheel_check.run.record import load_record


def find_usable_build(folders: Sequence[Path], run: Run) -> Folder | None:
    """Return the first of these run folders that this command has built, and whose wheels suit the cell's Python."""
    for folder in map(Folder, folders):
        if not folder.has_record:
            continue
        record = load_record(folder.path)
        is_built = record.started == run.options.started and record.stage("build").status == "passed" and record.wheels
        if is_built and all(installs_on(wheel.name, _python_of(run)[1]) for wheel in record.wheels):
            return folder
    return None


def execute(run: Run, source: Folder) -> list[Finding]:
    """Do the build stage by copying the files of another run folder. Return the findings of that build."""
    built, record = load_record(source.path), run.record
    record.wheels = [run.folder.copy_in(source.verified(file)) for file in built.wheels]
    record.sdists = [run.folder.copy_in(source.verified(file)) for file in built.sdists]
    if source.graft.is_dir():
        shutil.copytree(source.graft, run.folder.graft, dirs_exist_ok=True)
    record.source, record.project, record.tools = built.source, built.project, built.tools
    record.tags, record.image = built.tags, built.image
    record.python = _python_of(run)[0]
    pins = built.environments.get("build")
    if pins is not None:
        record.environments["build"] = pins
    if pins is None or "torch" in map(name_of, pins):  # a torch that only smoke chose need not exist for this Python
        record.torch = built.torch
    run.stage.summary = f"{', '.join(file.name for file in record.files)}, built once in {source.path.name}"
    return [finding for finding in built.findings if finding.stage == "build"]


def _python_of(run: Run) -> tuple[str, str]:
    """Return the version and the ABI of the cell's Python. If the cell is built in an image, we may not have it."""
    if run.config.build.image and (version := portable_request(run.options.python)):
        return version, abi_of(version)
    python = find_python(run.options.python)
    return python.version, python.abi
