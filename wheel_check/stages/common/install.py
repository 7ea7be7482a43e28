"""What smoke and test both start from: a working GPU, a copy of the project, and the wheel in a clean environment."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.formats.archs import Vendor
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.wheel import Wheel
from wheel_check.host import snapshot
from wheel_check.host.environments import Request
from wheel_check.host.gpus import check_toolkits
from wheel_check.host.pythons import Python, python_for
from wheel_check.host.requirements import dependencies, torch_constraints
from wheel_check.host.runner import Runner
from wheel_check.host.venv import Environment
from wheel_check.run.context import Run
from wheel_check.run.findings import has_errors, with_wheel
from wheel_check.run.record import Record
from wheel_check.stages.common import archive
from wheel_check.stages.common.runner_libraries import RUNNER_LIBRARY, RunnerLibraries
from wheel_check.stages.common.source_changes import describe_change
from wheel_check.util.errors import Error
from wheel_check.util.progress import if_slow


def copy_project(run: Run, *, reuse: bool = False) -> Path:
    """Return a clean copy of the project. If it differs from what was built, the stage is not a full pass.

    With `reuse`, it is made from the files of the build's copy or the previous such copy, and lasts until the next.
    """
    target = Path(mkdtemp(dir=run.scratch), "tree")
    avoid, spare = [run.folder.path, run.scratch], run.spare_copy if reuse else None
    with if_slow(run.progress, "copying the source tree"):
        copy = snapshot.take(run.project.path, target, include=run.config.build.include, avoid=avoid, spare=spare)
    if spare:
        spare.offer(target)
    if run.record.stage("build").status == "passed":
        change = describe_change(run.record.source, copy.source, run.project.path, run.options.config, run.config)
        if change:
            run.stage.gaps.append(f"the {run.stage.name} stage ran with {change}")
    return copy.project


def check_gpu(
    record: Record, runner: Runner, vendor: Vendor, environment: Environment | None = None, needed: Sequence[str] = ()
) -> None:
    """Record the runner's GPUs, and raise an error if they do not work or do not suit the environment."""
    record.gpus = runner.gpus.devices(vendor, environment)
    if environment:
        check_toolkits(vendor, record.gpus[0], environment, needed)


def request_for(purpose: str, python: Python, metadata: Metadata, record: Record, more: Iterable[str] = ()) -> Request:
    """Return the request for an environment with the wheel's dependencies and `more`, on the run's torch."""
    own_names = [metadata.name, record.project]
    requirements = dependencies(metadata, python, more, own_names)
    return Request(purpose, python, requirements, torch_constraints(record.torch), own_names, metadata=metadata)


@contextmanager
def installed(
    run: Run, runner: Runner, purpose: str, wheel: Wheel, more: Iterable[str] = (), *, keeps_nothing: bool = False
) -> Iterator[Environment]:
    """Return an environment with the wheel, its dependencies and `more`, and record what it holds.

    Its variables have only the allowed part of the runner's LD_LIBRARY_PATH and LD_PRELOAD. At the end of the block,
    the withheld libraries that the wheel or the stage's failures name are added to the record.
    """
    record = run.record
    for fault in archive.check_safety(wheel):
        raise Error(f"{wheel.path.name} is not safe to install: {fault.where}: {fault.message}", fault.hint)
    if run.options.no_gpu:
        run.stage.gaps.append("--no-gpu")
    if vendor := run.gpu_to_use(wheel):
        check_gpu(record, runner, vendor)
    python = python_for(wheel, run.options.python, record.python if len(record.wheels) == 1 else "")
    run.progress.doing(f"installing {wheel.path.name}")
    request = request_for(purpose, python, wheel.metadata, record, more)
    with runner.environments.open(replace(request, keeps_nothing=keeps_nothing)) as environment:
        record.add_environment(purpose, environment.pins, python.version, environment.version_of("torch"))
        environment = runner.environments.install_wheel(environment, wheel)
        if vendor:
            needed = [library for elf in wheel.binaries.values() for library in elf.needed]
            check_gpu(record, runner, vendor, environment, needed)
        libraries = RunnerLibraries(wheel, environment, run.config.repair.exclude, run.config.allow)
        try:
            yield replace(environment, loader_variables=libraries.variables(Path(mkdtemp(dir=run.scratch))))
        except Error as error:
            _record_runner_libraries(run, wheel, libraries, str(error))
            raise
        _record_runner_libraries(run, wheel, libraries)


def _record_runner_libraries(run: Run, wheel: Wheel, libraries: RunnerLibraries, error: str = "") -> None:
    """Add the findings about the runner's libraries. `error` is the text of an error that ends the stage."""
    record, stage = run.record, run.stage.name
    about_wheel = [finding for finding in record.findings if finding.wheel == wheel.path.name]
    found_now = [finding for finding in about_wheel if finding.stage == stage]
    texts = [error, *(f"{finding.message}\n{finding.detail}" for finding in found_now if not finding.waived)]
    if stage == "test":
        texts += (f"{test.message}\n{test.detail}" for test in record.tests if test.outcome != "passed")
    has_failed = bool(error) or has_errors(found_now)
    already_named = {finding.where for finding in about_wheel if finding.rule == RUNNER_LIBRARY.id}
    for finding in with_wheel(wheel.path.name, libraries.findings("\n".join(texts), has_failed=has_failed)):
        if has_failed or finding.where not in already_named:
            record.add_finding(stage, finding, run.config.allow)
