"""The context that a stage's entry point gets. The parts of a stage get only the values that they need."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from wheel_check.config.project import Project
from wheel_check.config.schema import Config
from wheel_check.formats.archs import Vendor
from wheel_check.formats.repack import Content, Head, known_after, repack
from wheel_check.formats.wheel import Wheel, read_wheel
from wheel_check.host.spare_copy import SpareCopy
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
    at_end: ExitStack = field(default_factory=ExitStack)  # closed at the end of the run
    spare_copy: SpareCopy = field(default_factory=SpareCopy)  # of the source
    _wheels: dict[tuple[str, str], Wheel] = field(default_factory=dict)  # by path and hash
    _known: dict[str, Wheel] = field(default_factory=dict)  # by hash: what is known of a wheel before it is read
    _heads: dict[Path, Head] = field(default_factory=dict)  # of the wheels that this run has written

    def path(self, artifact: Artifact) -> Path:
        """Return the path of one of the run's files."""
        return self.folder.path / artifact.path

    def wheel(self, artifact: Artifact, meanwhile: Callable[[Wheel], object] = lambda _: None) -> Wheel:
        """Return the facts about one of the run's wheels. Each member is read only once, however many stages ask."""
        path, key = self.folder.verified(artifact), (artifact.path, artifact.sha256)
        if key not in self._wheels:
            known = self._known.pop(artifact.sha256, None)
            self._wheels[key] = read_wheel(
                path, every_export=self._every_export, hashed=self._needs_hashes, meanwhile=meanwhile, known=known
            )
        return self._wheels[key]

    def read_built_wheel(self, path: Path, keep_in: Path) -> Wheel:
        """Return the facts about a wheel that the backend wrote. Its large binaries stay unpacked in `keep_in`."""
        return read_wheel(path, every_export=self._every_export, hashed=self._needs_hashes, keep_in=keep_in)

    def repack(self, wheel: Wheel, target: Path, *, epoch: int, changes: Mapping[str, Content], stem: str = "") -> str:
        """Write a wheel again as `target`, and return its hash. If this run wrote the wheel, it may be gone then."""
        head = self._heads.pop(wheel.path, None)
        written = repack(wheel.path, target, epoch=epoch, changes=changes, stem=stem, hashes=wheel.hashes, head=head)
        self._heads[target] = written.head
        if self._needs_hashes:
            self._known[written.sha256] = known_after(wheel, changes, written, every_export=self._every_export)
        return written.sha256

    @property
    def _needs_hashes(self) -> bool:
        return not set(self.stages) <= {"build", "repair"}

    @property
    def _every_export(self) -> bool:
        return self.config.audit.checks_symbols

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
