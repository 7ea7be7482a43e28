"""The pipeline: the six stages in their order, for one cell. A release runs the same pipeline, and then uploads."""

import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from wheel_check import reports
from wheel_check.config.settings import Settings
from wheel_check.run import rules
from wheel_check.run.cells import CellPlan
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding
from wheel_check.run.options import Options
from wheel_check.run.record import Record
from wheel_check.run.repeat import add_commands
from wheel_check.run.setup import open_run
from wheel_check.run.validity import check_torch_axis, start_stage
from wheel_check.stages.common import archive
from wheel_check.util.errors import (
    FIRST_SIGNAL_STATUS,
    DiskFull,
    Error,
    FormatError,
    Interrupted,
    as_own_error,
    mentions_full_disk,
)

if TYPE_CHECKING:
    from wheel_check.host.runner import Runner
    from wheel_check.run.image import ImageStages

_ALMOST_NO_SPACE = 1 << 20  # bytes


class Pipeline:
    """Runs the stages of one run, and records what they find.

    Each stage is imported only when it runs. Importing all six would take longer than a whole small audit.
    """

    def __init__(self, run: Run, settings: Settings, same_builds: Sequence[Path]) -> None:
        self._run, self._settings, self._same_builds = run, settings, same_builds
        self._at_end = ExitStack()
        self._imports: list[Future[object]] = []
        self._stages: dict[str, Callable[[], Iterable[Finding]]] = {
            "build": self._build,
            "repair": self._repair,
            "audit": self._audit,
            "smoke": self._smoke,
            "test": self._test,
            "publish": self._publish,
        }

    def run_stages(self) -> int:
        """Run the stages until one fails, and return the exit status."""
        run = self._run
        status = 0
        with self._at_end:
            for name in run.stages:
                status = max(status, self._run_stage(name))
                can_keep_going = status == Error.status and run.options.keep_going and run.record.wheels
                if status and not can_keep_going:
                    break
        return status

    def _build(self) -> Iterable[Finding]:
        from wheel_check.stages.build import reuse
        from wheel_check.stages.build.stage import execute

        later = [f"wheel_check.stages.{name}.stage" for name in self._run.stages[1:]]
        # The build mostly waits for other processes.
        self._imports.append(self._run.background.submit(lambda: list(map(import_module, later))))
        if built := reuse.find_usable_build(self._same_builds, self._run):
            return reuse.execute(self._run, built)
        if self._image:
            from wheel_check.stages.build import in_image

            return in_image.execute(self._run, self._runner, self._image, self._settings)
        return execute(self._run, self._runner)

    def _repair(self) -> Iterable[Finding]:
        if self._image:
            return self._image.execute()
        from wheel_check.stages.repair.stage import execute

        return execute(self._run)

    def _audit(self) -> Iterable[Finding]:
        from wheel_check.stages.audit.stage import execute

        return execute(self._run)

    def _smoke(self) -> Iterable[Finding]:
        from wheel_check.stages.smoke.stage import execute

        yield from execute(self._run, self._runner)
        self._verify_files()

    def _test(self) -> Iterable[Finding]:
        from wheel_check.stages.test.stage import execute

        yield from execute(self._run, self._runner)
        self._verify_files()

    def _publish(self) -> Iterable[Finding]:
        from wheel_check.stages.publish.stage import execute

        return execute(self._run)

    @cached_property
    def _runner(self) -> "Runner":
        from wheel_check.stages.common.install import copy_project
        from wheel_check.stages.common.runner import new_runner

        runner = new_runner(self._run, lambda: copy_project(self._run))
        self._at_end.callback(runner.environments.close)
        return runner

    @cached_property
    def _image(self) -> "ImageStages | None":
        """The container for build and repair. An image that a record names comes before the configured one."""
        run = self._run
        recorded = run.record.image or (run.replay.image if run.replay else None)
        if not recorded and not run.config.build.image:
            return None
        from wheel_check.run.image import ImageStages

        return self._at_end.enter_context(closing(ImageStages(run, recorded)))

    def _verify_files(self) -> None:
        """Check the files' hashes again, because the wheel's code has run and could have written anywhere."""
        for file in self._run.record.files:
            self._run.folder.verified(file)

    def _run_stage(self, name: str) -> int:
        run = self._run
        wait(self._imports)  # two threads that import the same package can deadlock
        run.stage = stage = start_stage(run.record, name, self._settings)
        run.folder.save(run.record)
        started = time.monotonic()
        logs = [f"{name}*.log", "check-*.log"]
        with run.progress.step(name, "started"), run.progress.streaming(run.folder.path / "logs", *logs):
            status = self._record_findings(name, self._stages[name])
            stage.seconds = round(time.monotonic() - started, 3)
            if status < FIRST_SIGNAL_STATUS:
                stage.status = "failed" if status else "passed"
            run.progress.show_logs(run.folder.path.glob(f"logs/{name}*.log"))
        run.progress.say(f"{stage.status} in {stage.seconds:.1f} s")
        return status

    def _record_findings(self, stage: str, work: Callable[[], Iterable[Finding]]) -> int:
        """Do the work and record its findings, including any error that ends it. Return the exit status."""
        record, waivers = self._run.record, self._run.config.allow
        try:
            for finding in work():
                record.add_finding(stage, finding, waivers)
            check_torch_axis(record)
            self._check_disk(stage)
        except FormatError as fault:
            record.add_finding(stage, archive.unreadable(stage, fault), waivers)
        except (Error, OSError, Interrupted) as problem:
            error = as_own_error(problem)
            record.add_finding(stage, rules.from_error(stage, error), waivers)
            return error.status
        return Error.status if record.has_errors_in(stage) else 0

    def _check_disk(self, stage: str) -> None:
        """Blame the runner if the project's code has failed in this stage, and a full disk explains that."""
        record, scratch = self._run.record, self._run.scratch
        if stage in ("smoke", "test") and record.has_errors_in(stage):
            messages = (finding.message for finding in record.findings if finding.stage == stage)
            disk = shutil.disk_usage(scratch)  # some file systems report a size of zero
            if any(map(mentions_full_disk, messages)) or (disk.total and disk.free < _ALMOST_NO_SPACE):
                raise DiskFull("the disk is full, which may be the cause of the other errors")


def run_pipeline(
    options: Options, plan: CellPlan, stages: tuple[str, ...], same_builds: Sequence[Path]
) -> tuple[int, Path, Record]:
    """Run these stages for one cell and save the reports. Return the exit status, the run folder and the record.

    `same_builds` are the folders of earlier cells whose wheel this one can use, if it suits this cell's Python.
    """
    with open_run(options, plan, stages) as run:
        status = Pipeline(run, plan.settings, same_builds).run_stages()
        add_commands(run.record, run.folder.path, options)
        reports.save(run.record, run.folder)
    return status, run.folder.path, run.record
