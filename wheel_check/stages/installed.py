"""What smoke and test both start from: a fit runner, and the wheel in a clean environment."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from wheel_check.errors import Error
from wheel_check.formats.wheel import Wheel
from wheel_check.host.environments import Environment
from wheel_check.host.pythons import python_for
from wheel_check.rules import archive
from wheel_check.run import Run


@contextmanager
def installed(run: Run, purpose: str, wheel: Wheel, more: Iterable[str] = ()) -> Iterator[Environment]:
    for fault in archive.check_integrity(wheel):
        if fault.rule != archive.IRREGULAR.id:
            raise Error(f"{wheel.path.name} is not safe to install: {fault.where}: {fault.message}", fault.hint)
    if run.options.no_gpu:
        run.stage.gaps = ["--no-gpu"]
    if vendor := run.gpu_to_use(wheel):
        run.gpus.check_early(vendor)
    python = python_for(wheel, run.options.python, run.record.python if len(run.record.wheels) == 1 else "")
    run.progress.doing(f"installing {wheel.path.name}")
    with run.environments.with_wheel(purpose, python, wheel, more) as environment:
        if vendor:
            run.gpus.check(vendor, environment, [name for elf in wheel.binaries.values() for name in elf.needed])
        yield environment
