"""The context that a stage's entry point gets. The parts of a stage get only the values that they need."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path

from wheel_check.config.project import Project
from wheel_check.config.schema import Config
from wheel_check.formats.archs import Vendor
from wheel_check.formats.wheel import Wheel, read_wheel
from wheel_check.run.folder import Folder
from wheel_check.run.options import Options
from wheel_check.run.record import Artifact, Record, Stage
from wheel_check.util.progress import Progress


@dataclass
class Run:
    """The inputs of one run, and the folder and record that it writes."""

    options: Options
    config: Config
    project: Project
    folder: Folder
    record: Record
    replay: Record | None  # the record that --replay names
    stages: tuple[str, ...]  # the stages that this command runs
    progress: Progress
    scratch: Path  # removed at the end of the run
    background: Executor  # for work that may be cancelled at the end of the run
    stage: Stage = field(default_factory=lambda: Stage(""))  # the current stage's entry in the record
    _wheels: dict[str, Wheel] = field(default_factory=dict)

    def path(self, artifact: Artifact) -> Path:
        """Return the path of one of the run's files."""
        return self.folder.path / artifact.path

    def wheel(self, artifact: Artifact, meanwhile: Callable[[Wheel], object] = lambda _: None) -> Wheel:
        """Return the facts about a repaired wheel. It is read only once, however many stages ask."""
        if artifact.path not in self._wheels:
            audit = self.config.audit
            every_export = bool(audit.require_symbols or audit.forbid_symbols)
            self._wheels[artifact.path] = read_wheel(
                self.path(artifact), every_export=every_export, meanwhile=meanwhile
            )
        return self._wheels[artifact.path]

    def gpu_needed_by(self, wheel: Wheel | None) -> Vendor | None:
        """Return the GPU vendor that this run needs: the configured one, or else the one the wheel has kernels for."""
        if self.config.gpu == "none":
            return None
        if self.config.gpu:
            return self.config.gpu
        return min(wheel.vendors, default=None) if wheel else None

    def gpu_to_use(self, wheel: Wheel | None) -> Vendor | None:
        """Return the GPU vendor that this run needs, or None under --no-gpu."""
        return None if self.options.no_gpu else self.gpu_needed_by(wheel)
