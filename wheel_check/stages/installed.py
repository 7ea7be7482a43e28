"""What smoke and test both start from: a fit runner, and the wheel in a clean environment."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.errors import Error
from wheel_check.formats.wheel import Wheel
from wheel_check.host import snapshot
from wheel_check.host.environments import Environment
from wheel_check.host.pythons import python_for
from wheel_check.rules import archive
from wheel_check.run import Run
from wheel_check.text import some


def checkout(run: Run) -> Path:
    """A copy of the project. Tests and scripts that are not the built commit's cannot vouch for a release."""
    target = Path(mkdtemp(dir=run.scratch), "tree")
    copy = snapshot.take(
        run.project.path, target, include=run.config.build.include, avoid=[run.folder.path, run.scratch]
    )
    built, now = run.record.source, copy.source
    if run.record.stage("build").status == "passed" and (now.commit, now.dirty) != (built.commit, built.dirty):
        difference = f"changed files ({some(now.dirty, 3)})" if now.commit == built.commit else "another commit"
        run.stage.gaps.append(f"the {run.stage.name} stage ran with {difference}")
    return copy.project


@contextmanager
def installed(run: Run, purpose: str, wheel: Wheel, more: Iterable[str] = ()) -> Iterator[Environment]:
    for fault in archive.check_safety(wheel):
        raise Error(f"{wheel.path.name} is not safe to install: {fault.where}: {fault.message}", fault.hint)
    if run.options.no_gpu:
        run.stage.gaps.append("--no-gpu")
    if vendor := run.gpu_to_use(wheel):
        run.gpus.check_early(vendor)
    python = python_for(wheel, run.options.python, run.record.python if len(run.record.wheels) == 1 else "")
    run.progress.doing(f"installing {wheel.path.name}")
    with run.environments.with_wheel(purpose, python, wheel, more) as environment:
        if vendor:
            run.gpus.check(vendor, environment, [name for elf in wheel.binaries.values() for name in elf.needed])
        yield environment
