"""The record of a run, which is stored as `report.json`. Every other report is made from it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from wheel_check import __version__
from wheel_check.config.schema import CHANNELS, Allow
from wheel_check.host.facts import Gpu, Image, Source
from wheel_check.run.coverage import Coverage
from wheel_check.run.findings import Finding, has_errors, waiver_reason
from wheel_check.run.options import Shard
from wheel_check.util.errors import UsageError
from wheel_check.util.secrets import redact
from wheel_check.util.text import count, printable, scopes_of

FORMAT = 1
STAGES = ("build", "repair", "audit", "smoke", "test", "publish")
UPLOAD = "upload"  # stands for the stage in findings of the upload, which follows the stages
Verdict = Literal["passed", "failed", "incomplete"]
Status = Literal["passed", "failed", "not-run"]
Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "flaky", "crashed", "timeout", "not-run"]
FAILURES: tuple[Outcome, ...] = ("failed", "error", "crashed", "timeout")
CHECK_PREFIX = "check::"  # a [[check]] is listed among the tests, with this before its name


class Artifact(Struct):
    """A wheel or an sdist in the run folder, known by its hash."""

    path: str
    sha256: str
    size: int = 0
    contents: dict[str, int] = {}  # packed bytes of the largest members, and of the rest
    gpu_support: dict[str, dict[str, str]] = {}  # library -> architecture -> support

    @property
    def name(self) -> str:
        """The file name."""
        return self.path.rpartition("/")[2]


class Stage(Struct):
    """The result of one stage."""

    name: str
    status: Status = "not-run"
    seconds: float = 0.0
    summary: str = ""
    gaps: list[str] = []  # why a pass is less than a full one
    settings: str = ""  # digest of the settings that this result depends on


class TestResult(Struct, omit_defaults=True):
    """The result of one test, or of a file that gave no tests."""

    id: str
    outcome: Outcome
    seconds: float = 0.0
    message: str = ""
    detail: str = ""
    wheel: str = ""  # set where a run tests several
    cell: str = ""  # set in a report of several cells
    output: str = ""  # the end of what pytest captured, if it failed

    @property
    def is_check(self) -> bool:
        """Whether this is a `[[check]]`, and not one of pytest's tests."""
        return self.id.startswith(CHECK_PREFIX)

    @property
    def was_executed(self) -> bool:
        """Whether the test's code ran. pytest marks an `xfail(run=False)` with [NOTRUN]."""
        return self.outcome not in ("skipped", "not-run") and not self.message.startswith("[NOTRUN]")


class Suite(Struct):
    """The facts and settings that are needed to judge one wheel's tests, also after its shards are merged."""

    wheel: str = ""
    python: str = ""
    deselected: list[str] = []
    collection: str = ""  # digest of all that was collected, before sharding
    needs_gpu: bool = False
    used_gpu: bool = False
    min_passed: int = 0
    require_run: list[str] = []
    allow: list[Allow] = []
    checks: list[str] = []  # the names of all checks, including those of other shards
    coverage: Coverage | None = None  # of a shard, if there is a threshold


class CellResult(Struct):
    """One cell's row in a report of several. A cell with no results has the verdict "missing"."""

    name: str
    verdict: Verdict | Literal["missing"]
    stages: dict[str, Status] = {}
    summary: str = ""


class Record(Struct):
    """Everything that is known about one run. docs/commands.md describes the fields."""

    format: int = FORMAT
    verdict: Verdict = "incomplete"
    variant: str = ""
    channel: str = "nightly"
    project: str = ""  # its own name, before a channel renames it
    config: str = ""
    settings: dict[str, str] | None = None  # the keys that are set, with their values as JSON
    date: str = ""
    run_time: str = ""  # the value of {run_time}
    tags: list[str] = []  # the git tags that the build was made from
    source: Source = field(default_factory=Source)
    wheels: list[Artifact] = []
    sdists: list[Artifact] = []
    stages: list[Stage] = field(default_factory=lambda: [Stage(name) for name in STAGES])
    findings: list[Finding] = []
    tests: list[TestResult] = []
    earlier_failures: list[str] = []  # the ids that had failed before the test stage last started
    durations: dict[str, float] = {}  # seconds by test id, from an earlier run; fixed when the record is made
    suites: list[Suite] = []
    shard: Shard | None = None
    hash_seed: str = ""
    python: str = ""
    torch: str = ""
    tools: dict[str, str] = field(default_factory=lambda: {"wheel-check": __version__})
    image: Image | None = None  # where the wheel was built and repaired
    environments: dict[str, list[str]] = {}
    gpus: list[Gpu] = []
    uploaded: list[str] = []
    would_upload: list[str] = []  # for --dry-run, which saves no record
    already_published: list[str] = []  # not sent, because the destination has the same bytes
    unchanged_since: list[str] = []  # the published files of which this nightly is a copy, so that it was not sent
    installed_from: str = ""  # the destination, in the record that `verify` makes
    started: str = ""  # when the command that made this record began
    cell: str = ""  # these three are set only where there is a [matrix]
    axes: dict[str, str] = {}
    matrix: list[str] = []  # the names of all its cells
    cells: list[CellResult] = []  # set in a report of several cells

    def __post_init__(self) -> None:
        if self.shard:
            self.shard = Shard.unless_whole(*self.shard)

    @property
    def files(self) -> list[Artifact]:
        """The wheels, then the sdists."""
        return self.wheels + self.sdists

    @property
    def cell_name(self) -> str:
        """The cell's name, which without a matrix is the variant's."""
        return self.cell or self.variant

    def as_json(self) -> bytes:
        """Return the content of `report.json`."""
        return msgspec.json.format(msgspec.json.encode(self), indent=1)

    def stage(self, name: str) -> Stage:
        """Return the result of the stage with this name."""
        return self.stages[STAGES.index(name)]

    def add_finding(self, stage: str, finding: Finding, waivers: Sequence[Allow]) -> None:
        """Add a finding. This is the only way in, so that waivers always apply and secrets are always masked."""
        reason = waiver_reason(finding, waivers)
        if not reason:  # a waiver may name a symbol in either form
            finding = _with_readable_symbols(finding)
            reason = waiver_reason(finding, waivers)
        self.findings.append(
            Finding(
                rule=finding.rule,
                severity="note" if reason else finding.severity,
                stage=stage,
                where=safe_text(finding.where),
                message=safe_text(finding.message),
                hint=safe_text(finding.hint),
                detail=safe_text(finding.detail),
                wheel=safe_text(finding.wheel),
                cell=finding.cell,
                waived=safe_text(reason),
                output=safe_text(finding.output),
                repeat=finding.repeat,  # masked word by word, since a mask must not change its quoting
                log=safe_text(finding.log),
            )
        )

    def add_environment(self, purpose: str, pins: Iterable[str], python: str, torch: str) -> None:
        """Note what an environment holds. The first torch becomes the torch of all later environments."""
        self.environments[purpose] = sorted(map(redact, pins))
        self.python = self.python or python
        if len(self.wheels) < 2:  # several wheels may each need a torch of their own
            self.torch = self.torch or redact(torch)

    def has_errors_in(self, stage: str) -> bool:
        """Return whether this stage has an error among its findings."""
        return has_errors(finding for finding in self.findings if finding.stage == stage)

    def failed_tests(self) -> list[str]:
        """Return the ids for --last-failed: those that failed, and earlier failures that have not run again since."""
        tests = self.tests if self.earlier_failures else []
        repeated = {scope for test in tests if test.outcome != "not-run" for scope in scopes_of(test.id)}
        failed = {test.id for test in self.tests if test.outcome in FAILURES}
        return sorted(failed.union(set(self.earlier_failures) - repeated))

    def gaps(self) -> list[str]:
        """Return the reasons, apart from errors, why this is not a full pass."""
        gaps = []
        if not_run := [stage.name for stage in self.stages if stage.status == "not-run"]:
            gaps.append(f"not run: {', '.join(not_run)}")
        if self.shard:
            gaps.append(f"only shard {self.shard} of the tests")
        return gaps + list(dict.fromkeys(gap for stage in self.stages for gap in stage.gaps))

    def compute_verdict(self) -> Verdict:
        """Return the verdict that follows from the stages and findings. The stored verdict is never trusted."""
        if has_errors(self.findings) or any(stage.status == "failed" for stage in self.stages):
            return "failed"
        return "incomplete" if self.gaps() or not self.wheels else "passed"

    def start_stage(self, name: str) -> Stage:
        """Forget a stage's result, and return its empty entry. Running it again also voids the later stages.

        A check that runs for the first time, or after its settings have changed, leaves their results alone.
        """
        voids_later = name in ("build", "repair") or self.stage(name).status != "not-run"
        self.clear(STAGES[STAGES.index(name) :] if voids_later else [name])
        return self.stage(name)

    def clear(self, names: Sequence[str]) -> None:
        """Forget the results of these stages, and of any upload."""
        self.stages = [Stage(stage.name) if stage.name in names else stage for stage in self.stages]
        self.findings = [finding for finding in self.findings if finding.stage not in (*names, UPLOAD)]
        self.uploaded, self.already_published, self.unchanged_since = [], [], []
        if "test" in names:
            self.earlier_failures = self.failed_tests()
            self.tests, self.suites, self.shard = [], [], None


def _with_readable_symbols(finding: Finding) -> Finding:
    """Return the finding with C++ symbols demangled. The detail keeps the message's own, for nm and grep."""
    if "_Z" not in finding.message + finding.detail:
        return finding
    from wheel_check.host.symbols import demangle_text

    message, detail = demangle_text(finding.message), demangle_text(finding.detail)
    if message != finding.message:
        detail = f"{detail}\nAs in the binary: {finding.message}".strip("\n")
    return msgspec.structs.replace(finding, message=message, detail=detail)


def safe_text(text: str) -> str:
    """Return text that can go into the record: with secrets masked and control characters escaped."""
    return printable(redact(text)) if text else text


def count_outcomes(tests: list[TestResult]) -> str:
    """Return a summary such as "12 passed, 1 failed"."""
    counts = Counter(test.outcome for test in tests)
    return ", ".join(
        count(number, outcome) if outcome in ("error", "timeout") else f"{number} {outcome}"
        for outcome, number in counts.most_common()
    )


def load_record(folder: Path) -> Record:
    """Read and check the record in a run folder."""

    class Header(Struct):
        format: int

    path = folder / "report.json"
    try:
        data = path.read_bytes()
        if (found := msgspec.json.decode(data, type=Header).format) != FORMAT:
            raise UsageError(f"{path} has format {found}; this release reads {FORMAT}", "Upgrade wheel-check.")
        record = msgspec.json.decode(data, type=Record)
    except FileNotFoundError:
        reason = "it has no report.json" if folder.exists() else "it does not exist"
        raise UsageError(f"{folder} is not a run folder: {reason}") from None
    except OSError as error:
        raise UsageError(f"{folder} is not a run folder: report.json: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        hint = "Remove it, or choose another --out."
        raise UsageError(f"{path} is not a wheel-check record: {error}", hint) from None
    if tuple(stage.name for stage in record.stages) != STAGES:
        raise UsageError(f"{path} does not list the six stages")
    if record.channel not in CHANNELS:
        raise UsageError(f"{path} is of the unknown channel '{record.channel}'")
    if any(file.path != f"dist/{file.name}" or file.name in ("", ".", "..") for file in record.files):
        raise UsageError(f"{path} names a file outside dist/")
    return record
