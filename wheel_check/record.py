"""The record of a run: `report.json`, of which every other report is a view."""

from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from wheel_check import __version__
from wheel_check.config import Allow
from wheel_check.errors import UsageError
from wheel_check.findings import Finding, has_errors

FORMAT = 1
NO_COMMIT_TIME = 946684800  # 2000-01-01, for sources outside git
STAGES = ("build", "repair", "audit", "smoke", "test", "publish")
Verdict = Literal["passed", "failed", "incomplete"]
Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "flaky", "crashed", "timeout", "not-run"]
FAILURES: tuple[Outcome, ...] = ("failed", "error", "crashed", "timeout")


class Artifact(Struct):
    path: str
    sha256: str
    size: int = 0
    contents: dict[str, int] = {}  # packed bytes of the largest members, and of the rest
    gpu_support: dict[str, dict[str, str]] = {}  # library -> architecture -> support

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Stage(Struct):
    name: str
    status: Literal["passed", "failed", "not-run"] = "not-run"
    seconds: float = 0.0
    summary: str = ""
    gaps: list[str] = []  # why a pass is less than a full one


class TestResult(Struct, omit_defaults=True):
    id: str
    outcome: Outcome
    seconds: float = 0.0
    message: str = ""
    detail: str = ""
    wheel: str = ""  # set where a run tests several

    @property
    def was_executed(self) -> bool:
        return self.outcome not in ("skipped", "not-run") and not self.message.startswith("[NOTRUN]")


class Suite(Struct):
    """What it takes to judge one wheel's tests, possibly after its shards have been merged."""

    wheel: str = ""
    python: str = ""
    deselected: list[str] = []
    collection: str = ""  # digest of all that was collected, before sharding
    needs_gpu: bool = False
    used_gpu: bool = False
    min_passed: int = 0
    require_run: list[str] = []
    allow: list[Allow] = []


class Source(Struct):
    commit: str = ""
    time: int = 0
    dirty: list[str] = []


class Gpu(Struct):
    model: str
    architecture: str
    driver: str
    free_memory: int
    total_memory: int
    shared: list[str] = []
    uuid: str = ""


class Record(Struct):
    format: int = FORMAT
    verdict: Verdict = "incomplete"
    variant: str = ""
    channel: str = "nightly"
    project: str = ""  # its own name, before any nightly renaming
    config: str = ""
    date: str = ""
    source: Source = field(default_factory=Source)
    wheels: list[Artifact] = []
    sdists: list[Artifact] = []
    stages: list[Stage] = field(default_factory=lambda: [Stage(name) for name in STAGES])
    findings: list[Finding] = []
    tests: list[TestResult] = []
    suites: list[Suite] = []
    shard: tuple[int, int] | None = None
    hash_seed: str = ""
    python: str = ""
    torch: str = ""
    tools: dict[str, str] = field(default_factory=lambda: {"wheel-check": __version__})
    environments: dict[str, list[str]] = {}
    gpus: list[Gpu] = []
    uploaded: list[str] = []

    @property
    def files(self) -> list[Artifact]:
        return self.wheels + self.sdists

    def as_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1)

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)

    def gaps(self) -> list[str]:
        """What stands between this record and a full pass, apart from errors."""
        absent = [stage.name for stage in self.stages if stage.status == "not-run"]
        gaps = [f"not run: {', '.join(absent)}"] if absent else []
        if self.shard and self.shard[1] > 1:
            gaps.append("only shard {}/{} of the tests".format(*self.shard))
        return gaps + list(dict.fromkeys(gap for stage in self.stages for gap in stage.gaps))

    def judge(self) -> Verdict:
        if has_errors(self.findings) or any(stage.status == "failed" for stage in self.stages):
            return "failed"
        return "incomplete" if self.gaps() or not self.wheels else "passed"

    def void_from(self, name: str) -> None:
        """Forget a stage and the later ones, whose evidence rested on it."""
        void = STAGES[STAGES.index(name) :]
        self.stages = [Stage(stage.name) if stage.name in void else stage for stage in self.stages]
        self.findings = [found for found in self.findings if found.stage not in (*void, "upload")]
        self.uploaded = []
        if "test" in void:
            self.tests, self.suites, self.shard = [], [], None


def tally(tests: list[TestResult]) -> str:
    return ", ".join(f"{number} {outcome}" for outcome, number in Counter(t.outcome for t in tests).most_common())


def load(folder: Path) -> Record:
    class Header(Struct):
        format: int

    path = folder / "report.json"
    try:
        data = path.read_bytes()
        if (found := msgspec.json.decode(data, type=Header).format) != FORMAT:
            raise UsageError(f"{path} has format {found}; this release reads {FORMAT}", "Upgrade wheel-check.")
        record = msgspec.json.decode(data, type=Record)
    except OSError as error:
        raise UsageError(f"{folder} is no run folder: report.json: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is no wheel-check record: {error}", "Remove it, or choose another --out.") from None
    if tuple(stage.name for stage in record.stages) != STAGES:
        raise UsageError(f"{path} does not list the six stages")
    if any(file.path != f"dist/{file.name}" or file.name in ("", ".", "..") for file in record.files):
        raise UsageError(f"{path} names a file outside dist/")
    return record
