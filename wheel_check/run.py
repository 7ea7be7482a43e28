"""What a stage is given: the settings, the run folder, the record, and what stages share."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from wheel_check.config import Config
from wheel_check.folder import Folder
from wheel_check.formats.archs import Vendor
from wheel_check.formats.wheel import Wheel, read_wheel
from wheel_check.options import Options
from wheel_check.project import Project
from wheel_check.record import Artifact, Record, Stage
from wheel_check.reports.progress import Progress
from wheel_check.reports.terminal import shown

if TYPE_CHECKING:
    from wheel_check.host.environments import Environments
    from wheel_check.host.gpus import Gpus


@dataclass
class Run:
    options: Options
    config: Config
    folder: Folder
    record: Record
    replay: Record | None
    stages: tuple[str, ...]
    progress: Progress
    scratch: Path
    background: Executor
    stage: Stage = field(default_factory=lambda: Stage(""))
    scans: dict[str, Wheel] = field(default_factory=dict)

    @cached_property
    def project(self) -> Project:
        return Project(self.options.project)

    @cached_property
    def environments(self) -> "Environments":
        from wheel_check.host.environments import Environments

        return Environments(self.config.environment, self.record, self.replay, self.scratch, self.log("install"))

    @cached_property
    def gpus(self) -> "Gpus":
        from wheel_check.host.gpus import Gpus

        return Gpus(self.config, self.record, self.scratch, self.log("gpu"))

    @property
    def has_nightly_identity(self) -> bool:
        return self.record.channel != "stable" and bool(self.config.nightly.name or self.config.nightly.version)

    def log(self, name: str) -> Path:
        return self.folder.log(name)

    def log_name(self, name: str) -> str:
        """For messages: short, and free of this machine's paths where it can be."""
        return shown(self.log(name))

    def path(self, artifact: Artifact) -> Path:
        return self.folder.path / artifact.path

    def wheel(self, artifact: Artifact, meanwhile: Callable[[Wheel], object] = lambda _: None) -> Wheel:
        """The wheel's facts. It is read once, however many stages ask."""
        if artifact.path not in self.scans:
            audit = self.config.audit
            every_export = bool(audit.require_symbols or audit.forbid_symbols)
            self.scans[artifact.path] = read_wheel(self.path(artifact), every_export=every_export, meanwhile=meanwhile)
        return self.scans[artifact.path]

    def gpu_needed_by(self, wheel: Wheel | None) -> Vendor | None:
        """The variant's word, or else what the wheel's device code needs."""
        if self.config.gpu:
            return None if self.config.gpu == "none" else self.config.gpu
        return min(wheel.vendors, default=None) if wheel else None

    def gpu_to_use(self, wheel: Wheel | None) -> Vendor | None:
        return None if self.options.no_gpu else self.gpu_needed_by(wheel)
